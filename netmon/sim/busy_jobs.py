"""Draws a large fabric and the jobs that share it, before any fault."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from netmon.sim import traffic
from netmon.sim.draw import pick, require
from netmon.sim.fabric import Fabric, Shape
from netmon.sim.physics import GroupedPhysics, Physics
from netmon.sim.routing import Setup
from netmon.sim.traffic import Job
from netmon.sim.world import Rhythm

COLLECTIVES = ("all_to_all", "cross_rail_all_to_all", "ring", "tree", "pipeline")
# The solver's time grows with the flows, the paths that each is spread over, and the combinations of jobs.
_MOST_WORK = 1_500_000
_fabric = lru_cache(64)(Fabric)  # Redrawing meets the same few shapes again and again.


@dataclass(frozen=True)
class Tenants:
    physics: Physics
    non_blocking: Physics  # This has the same adapters, all on one switch.
    setup: Setup
    jobs: tuple[Job, ...]  # These are the setup's jobs without a checkpoint.
    collectives: dict[str, str]
    rhythms: dict[str, Rhythm]
    spare_nodes: list[int]
    storage_nodes: list[int]


def draw_fabric(rng: Generator, adapters: int, tiers: int, rail_optimised: bool, ratio: int) -> Fabric:
    rails, leaf_hosts, cables = pick(rng, (2, 4, 4, 8, 8)), pick(rng, (8, 16, 32)), pick(rng, (1, 1, 2))
    nodes, leaves, pods = adapters // rails, adapters // leaf_hosts, 1 if tiers == 2 else pick(rng, (2, 4))
    require(nodes >= 32 and leaves >= 2 * pods * (rails if rail_optimised and pods == 1 else 1))
    require(not rail_optimised or leaves >= pods * rails)
    spines, gbps = leaf_hosts // ratio // cables, pick(rng, (200, 400, 400))
    fabric = _fabric(Shape(nodes, rails, leaf_hosts, spines, cables, gbps, rail_optimised, pods))
    require(max(fabric.port) < fabric.radix and leaf_hosts <= fabric.radix // 2)
    return fabric


def _collective(rng: Generator, fabric: Fabric, name: str, nodes: list[int], kind: str) -> Job:
    gbps = fabric.shape.gbps * rng.uniform(0.85, 0.98)
    if kind == "ring":
        return traffic.ring(fabric, name, nodes, gbps)
    if kind == "tree":
        return traffic.two_way(fabric, name, [(nodes[(n - 1) // 2], nodes[n]) for n in range(1, len(nodes))], gbps)
    # A large job is several pipelines or groups of experts, which keep in step.
    crosses_rails = kind == "cross_rail_all_to_all"
    size = pick(rng, (4, 8) if crosses_rails else (4, 8, 16))
    groups = [group.tolist() for group in np.array_split(nodes, max(len(nodes) // size, 1))]
    if kind == "pipeline":
        return traffic.two_way(fabric, name, [pair for group in groups for pair in pairwise(group)], gbps)
    parts = [traffic.all_to_all(fabric, name, group, gbps, cross_rail=crosses_rails) for group in groups]
    job = traffic.in_step(parts)
    # Experts are never equally popular, so a healthy all-to-all has receivers that others wait for.
    popularity = (1 + pick(rng, (0.0, 0.1, 0.2)) * rng.uniform(-1, 1, fabric.adapters))[job.receivers]
    return replace(job, gbps=gbps * popularity / np.bincount(job.senders, popularity)[job.senders])


def checkpoint(rng: Generator, fabric: Fabric, name: str, job: Job, storage_nodes: list[int]) -> Job:
    """Returns the writes of up to 12 of the job's nodes, each to one storage node over its first adapter."""
    rails, writers = fabric.shape.rails, rng.permutation(job.nodes)[: rng.integers(4, 13)].tolist()
    flows = [(node * rails, storage_nodes[n % len(storage_nodes)] * rails) for n, node in enumerate(writers)]
    return traffic.from_flows(fabric, name, flows, 0.9 * fabric.shape.gbps, barrier=False)


def _fit(physics: Physics, setup: Setup, jobs: list[Job], overlap: float) -> list[Job]:
    """Slows the jobs until each fits the links between switches, and all together ask `overlap` of one at most."""
    trunks = slice(2 * physics.fabric.adapters, None)
    loads = np.array([physics.offered_gbps(setup, job) for job in jobs])[:, trunks] / physics.routes(setup).gbps[trunks]
    alone = np.maximum(loads.max(axis=1), 1)
    together = np.maximum(((loads / alone[:, None]).sum(axis=0) * (loads > 0)).max(axis=1) / overlap, 1)
    factors = 1 / alone / together
    require(factors.min() > 0.3 and factors.mean() > 0.6)
    return [job.scaled(factor) for job, factor in zip(jobs, factors, strict=True)]


def draw_tenants(rng: Generator, physics: Physics, setup: Setup, count: int, scattered: bool) -> Tenants:
    """Returns `count` jobs on separate nodes. A tenth of the nodes are spare, and the last two hold storage."""
    fabric, shape = physics.fabric, physics.fabric.shape
    order = rng.permutation(shape.nodes - 2).tolist()
    spare, free = order[: shape.nodes // 10 + 1], order[shape.nodes // 10 + 1 :]
    free = free if scattered else sorted(free)
    sizes = 4 + rng.multinomial(len(free) - 4 * count, rng.dirichlet(np.full(count, 1.5)))
    paths = shape.spines * shape.cables**2 if physics.adaptive else 2
    paths *= fabric.leaves // shape.pods if physics.adaptive and shape.pods > 1 else 1
    jobs, collectives, rhythms = [], {}, {}
    for number, nodes in enumerate(np.split(free, np.cumsum(sizes)[:-1])):
        name, kind = str(7301 + number), pick(rng, COLLECTIVES)
        jobs.append(_collective(rng, fabric, name, sorted(nodes.tolist()), kind))
        require(sum(len(job.gbps) for job in jobs) * paths * 2**count <= _MOST_WORK)
        period, duty = 10 ** rng.uniform(0, 0.8), rng.uniform(0.1, 0.6)
        collectives[name], rhythms[name] = kind, Rhythm(period * (1 - duty), period * duty)
    jobs, storage = _fit(physics, setup, jobs, rng.uniform(1, 1.4)), [shape.nodes - 2, shape.nodes - 1]
    ideal = GroupedPhysics(_fabric(Shape(shape.nodes, shape.rails, fabric.adapters, spines=1, gbps=shape.gbps)))
    # Checking each job alone, and then all at once, spares most of the trials that would fail.
    for together, most_loss in [*(((job,), 1.08) for job in jobs), (tuple(jobs), 1.4)]:
        best, real = ideal.load(Setup(together)), physics.load(replace(setup, jobs=together))
        require(all(best.pace(job.name) <= most_loss * real.pace(job.name) for job in together))
    writes = [checkpoint(rng, fabric, "short checkpoint", pick(rng, jobs), storage)] if rng.random() < 0.4 else []
    for job in writes:
        pace = physics.load(replace(setup, jobs=(job,))).pace(job.name)
        rhythms[job.name] = Rhythm(90.0, rng.uniform(2, 5) * pace)
    setup = replace(setup, jobs=(*jobs, *writes))
    return Tenants(physics, ideal, setup, tuple(jobs), collectives, rhythms, spare, storage)
