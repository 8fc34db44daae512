"""Times one pass of the diagnosis over a congested, rail-optimised fabric of three tiers. The counters are simulated.

The simulator's route search is too slow at this size, so routes follow a formula. Each job is solved alone.
"""

import argparse
import time
from dataclasses import replace
from functools import reduce
from itertools import cycle, pairwise
from typing import NamedTuple

import numpy as np

from netmon.engine.engine import Engine
from netmon.formats.topology import parse_topology
from netmon.model.thresholds import Thresholds
from netmon.sim import faults, traffic
from netmon.sim.fabric import Fabric, Shape, switch_guid
from netmon.sim.observer import Optics
from netmon.sim.physics import Load, Physics
from netmon.sim.routing import Routes, Setup
from netmon.sim.scenarios import record
from netmon.sim.tools import Printer
from netmon.sim.world import World
from netmon.topology.routes import Routes as ForwardingTables

RAILS, GBPS = 8, 400
WIDE = 32  # This is the number of a leaf's hosts and of its uplinks, and of a pod's leaves and of its spines.
POD_ADAPTERS = WIDE * WIDE
JOB_SLOTS = 8  # A job has this many of the hosts of each leaf that it is on.
HOST_READINGS, SWEEP_SECONDS = 10, 10


class Readings(NamedTuple):
    reports: list
    topology_text: str
    routes: ForwardingTables
    causes: list


def leaf_uplink(fabric, leaf, plane):
    return 2 * (fabric.adapters + leaf * WIDE + plane)


class FormulaRoutes(Routes):
    """Goes up to the spine with the destination's slot on its leaf, and on by the uplink with that leaf's index."""

    def __init__(self, fabric, detours):
        self._fabric, self._spread, self._detours = fabric, None, detours
        self.gbps, self.table = np.full(fabric.links, float(GBPS)), self

    def __getitem__(self, index):
        fabric, (switch, adapter) = self._fabric, index
        leaves, cores, leaf = fabric.leaves, fabric.shape.cores, fabric.leaf_of[adapter]
        (pod, place), spine = np.divmod(leaf, WIDE), switch - leaves
        plane, core = np.divmod(spine - leaves, cores)
        exits = np.select(
            [switch == leaf, switch < leaves, spine // WIDE == pod, spine < leaves],
            [
                2 * adapter + 1,
                leaf_uplink(fabric, switch, fabric.position[adapter] % WIDE),
                leaf_uplink(fabric, leaf, spine % WIDE) + 1,
                leaf_uplink(fabric, switch, place),  # The spines' uplinks are numbered on from the leaves'.
            ],
            leaf_uplink(fabric, leaves + pod * WIDE + plane, place - place % cores + core) + 1,
        )
        for link, adapters in self._detours:
            exits[(switch == fabric.tail[link]) & (switch != leaf) & np.isin(adapter, adapters)] = link
        return exits

    def forwarding_tables(self):
        fabric = self._fabric
        ports, adapters = np.array(fabric.port, dtype=np.uint8), np.arange(fabric.adapters)
        no_route = b"\xff" * (len(fabric.switches) + 1)  # The switches have the lowest LIDs.
        switches = range(len(fabric.switches))
        return ForwardingTables(
            {f"{switch_guid(s):#018x}": no_route + ports[self[s, adapters]].tobytes() for s in switches}
        )


class AveragePhysics(Physics):
    """Gives the same load at all times: the sum of each job's, for the share of the time that it communicates."""

    def __init__(self, fabric, setup, rng):
        super().__init__(fabric)
        self._formula = FormulaRoutes(fabric, setup.detours)
        totals, paces = np.zeros((3, fabric.links)), {}
        for job in setup.jobs:
            load = self._build(replace(setup, jobs=(job,))).load(frozenset([job.name]), passes=1)
            burst = rng.uniform(0.2, 0.6) / load.pace(job.name)
            totals, paces = totals + np.array(load[:3]) * burst / (burst + 0.6), paces | load.paces
        self._average = Load(*totals, paces)

    def routes(self, setup):
        return self._formula

    def load(self, setup, active=None):
        return self._average


def jobs_on(fabric):
    """Returns jobs of 24 to 128 nodes. Each communicates among the nodes that have the same slot on their leaves."""
    jobs, kinds, sizes = [], cycle(("all_to_all", "all_to_all", "pipeline", "all_to_all", "ring")), cycle((5, 3, 8, 16))
    for columns in np.arange(fabric.shape.nodes).reshape(-1, WIDE // JOB_SLOTS, JOB_SLOTS).transpose(1, 0, 2):
        while len(columns) >= 3:
            nodes, columns = np.split(columns, [next(sizes)])
            name, kind, groups = str(5000 + len(jobs)), next(kinds), nodes.T.tolist()
            if kind == "pipeline":
                job = traffic.two_way(fabric, name, [pair for g in groups for pair in pairwise(g)], 0.9 * GBPS)
            else:
                collective = traffic.ring if kind == "ring" else traffic.all_to_all
                job = traffic.in_step([collective(fabric, name, group, 0.9 * GBPS) for group in groups])
            jobs.append((kind, job))
    return jobs


def fault_in(fabric, job, number, rng):
    adapter = int(rng.choice(job.receivers))
    if number % 3 == 0:
        return faults.slow_receiver([adapter], 0.3 * GBPS)
    if number % 3 == 1:
        share = min(3 / (job.receivers == adapter).sum(), 0.9)
        return faults.incast([adapter], traffic.with_hot_receiver(job, adapter, share))
    link = int(leaf_uplink(fabric, fabric.leaf_of[adapter], fabric.position[adapter] % WIDE))
    return faults.route_imbalance(fabric, link, np.unique(job.receivers).tolist())


def readings(adapters, roots):
    """Returns 50 s of reports with stuck host wait counters, and a fault in each of up to `roots` jobs."""
    rng, pods = np.random.default_rng(0), adapters // POD_ADAPTERS
    cores = 1 << (pods - 1).bit_length() >> 1
    fabric = Fabric(Shape(adapters // RAILS, RAILS, WIDE, WIDE, rail_optimised=True, pods=pods, cores=cores))
    fabric.radix += 1  # The simulator reports one more port, with no cable.
    jobs = jobs_on(fabric)
    victims = [job for kind, job in jobs if kind == "all_to_all"][:roots]
    planted = [fault_in(fabric, job, number, rng) for number, job in enumerate(victims)]
    setup = reduce(lambda so_far, fault: fault.apply(so_far), planted, Setup(tuple(job for _, job in jobs)))
    physics = AveragePhysics(fabric, setup, rng)
    optics = Optics(host_wait="32_sticks", sweep_parts=pods, sweep_seconds=1.0, jitter_seconds=0.002)
    reports = record(rng, World(physics, setup, rng), optics, HOST_READINGS, SWEEP_SECONDS, ("none", -1))
    routes = physics.routes(setup).forwarding_tables()
    return Readings(reports, Printer(fabric).topology(setup), routes, [fault.cause(fabric) for fault in planted])


def watch(read, with_routes=True):
    """Returns an engine that has taken in the readings and traced nothing, and the time of the last one."""
    engine = Engine(Thresholds(), read.reports[0].time)
    engine.set_topology(parse_topology(read.topology_text))
    if with_routes:
        engine.add_routes(read.routes)
    for report in read.reports:
        engine.ingest(report, report.time)
    now = read.reports[-1].time
    while engine.step(now):
        pass
    return engine, now


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--adapters", type=int, default=32768, help="a multiple of 1024, from 2048 to 32768")
    parser.add_argument("--roots", type=int, default=6, help="the most faults to plant, one for each all-to-all job")
    parser.add_argument("--no-routes", action="store_true", help="give netmon no forwarding tables")
    options = parser.parse_args()
    if options.adapters not in range(2048, 32769, POD_ADAPTERS) or options.roots < 0:
        parser.error("--adapters must be a multiple of 1024 from 2048 to 32768, and --roots at least 0")
    read = readings(options.adapters, options.roots)
    causes, (engine, now) = read.causes, watch(read, not options.no_routes)
    del read  # A collector keeps no report as an object, so the garbage collector must not be timed on them.
    print(f"{options.adapters} adapters, {len(causes)} roots; the counters are simulated", flush=True)
    started = time.process_time()
    engine.assess(now)
    seconds = time.process_time() - started
    warnings = [finding for finding in engine.findings if finding.severity != "info"]
    found = sum(any(cause.names(link.from_, link.to) for f in warnings for link in f.links) for cause in causes)
    print(f"One pass: {seconds:.3f} CPU seconds, {found} roots found, {len(warnings)} warnings")


if __name__ == "__main__":
    main()
