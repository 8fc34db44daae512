"""A small cluster that the caller steps through time: 16 nodes of 8 GPUs, two nodes to a leaf, at 400G."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from netmon.model.report import Gpu, NvLinks, PcieLink, Report
from netmon.sim import faults, traffic
from netmon.sim.fabric import LEAF_UP, Fabric, Shape, Width
from netmon.sim.faults import KINDS, Cause, Fault
from netmon.sim.observer import Observer, Optics
from netmon.sim.physics import Physics
from netmon.sim.routing import Setup
from netmon.sim.tools import Printer
from netmon.sim.traffic import Job
from netmon.sim.world import Rhythm, World

JOB_ID = "4100"
_EP_GBPS, _PAIR_GBPS = 345.0, 388.0
_NVLINKS = 18
_NVLINK_BYTES_PER_WIRE_BYTE = 3.0  # Each token that arrives is forwarded to several GPUs.
_FLAP_PERIOD_SECONDS, _FLAP_DOWN_SECONDS = 6.0, 1.5


class Cluster:
    """The demo's cluster. Every fault affects a job on gpu[01-04], and none affects a job on gpu[01-02].

    Oversubscription depends on the cabling, so it needs `oversubscribed`, which gives each leaf 4 uplinks instead of
    16.
    """

    def __init__(self, *, oversubscribed: bool = False, seed: int = 0) -> None:
        self._fabric = Fabric(Shape(nodes=16, rails=8, leaf_hosts=16, spines=4, cables=1 if oversubscribed else 4))
        self.nodes = list(self._fabric.nodes)
        rng = np.random.default_rng(seed)
        self._physics = Physics(self._fabric)
        self._world = World(self._physics, Setup(), rng)
        self._world.rhythms[JOB_ID] = Rhythm(compute_seconds=0.1, burst_seconds=0.15)
        self._observer = Observer(self._fabric, Optics(host_wait="unwrapped"), rng, epoch=0.0)
        self._printer = Printer(self._fabric)
        self._job: Job | None = None
        self._planted: dict[str, Fault] = {}
        self._next_flap = 0.0

    def topology_text(self) -> str:
        return self._printer.topology(self._setup(None))

    def routes_text(self) -> str:
        return self._printer.routes(self._physics.routes(self._setup(None)))

    def start_job(self, nodes: Sequence[str]) -> None:
        """Starts an expert-parallel job, which replaces any running job."""
        self._job = self._ep(nodes)
        self._update()

    def stop_job(self) -> None:
        self._job = None
        self._update()

    def plant(self, kind: str) -> Cause:
        self._planted[kind] = self._fault(kind)
        self._next_flap = max(self._next_flap, self._world.time)
        self._update()
        return self._planted[kind].cause(self._fabric)

    def lift(self, kind: str) -> None:
        if kind == "oversubscription":
            raise ValueError("oversubscription lies in the cabling: stop or move the job instead")
        self._planted.pop(kind, None)
        self._update()

    def advance(self, seconds: float, now: float) -> list[Report]:
        """Advances by `seconds`. Returns a report from each node and one sweep, read at the end and stamped `now`."""
        if seconds <= 0:
            raise ValueError(f"cannot advance by {seconds} seconds")
        world, flapping = self._world, self._planted.get("link_flapping")
        while flapping and self._next_flap < world.time + seconds:
            faults.bounce(world, flapping.links, self._next_flap, _FLAP_DOWN_SECONDS)
            self._next_flap += _FLAP_PERIOD_SECONDS
        stretch = world.advance(seconds)
        self._observer.note(stretch)
        reports = self._observer.hosts(stretch, np.full(len(self.nodes), world.time), seconds)
        for node, report in enumerate(reports):
            report.gpus = self._gpus(node, report)
        reports += self._observer.sweep(stretch, world.time, seconds)
        for report in reports:
            report.time = now
        return reports

    def wire_gbytes_per_s(self, nodes: Sequence[str] | None = None) -> float:
        """Returns each GPU's wire rate while it communicates, for the running job or for an EP job alone on `nodes`."""
        job = self._job if nodes is None else self._ep(nodes)
        if job is None:
            raise ValueError("no job is running")
        return self._physics.load(self._setup(job)).pace(JOB_ID) * _EP_GBPS / 8

    def pair_gbytes_per_s(self, pairs: Sequence[tuple[str, str]]) -> list[list[float]]:
        """Returns the slower direction's rate for each pair and rail, when all pairs send at once and no job runs."""
        nodes = self._indices([node for pair in pairs for node in pair])
        job = traffic.pairs(self._fabric, "pairs", list(zip(nodes[::2], nodes[1::2], strict=True)), _PAIR_GBPS)
        rates = np.zeros(self._fabric.adapters)
        rates[np.unique(job.senders)] = self._physics.load(self._setup(job)).paces["pairs"] * _PAIR_GBPS / 8
        slower: list[list[float]] = (
            rates.reshape(len(self.nodes), -1)[nodes].reshape(len(pairs), 2, -1).min(axis=1).tolist()
        )
        return slower

    def _indices(self, nodes: Sequence[str]) -> list[int]:
        if len(set(nodes)) < max(len(nodes), 2) or not set(nodes) <= set(self.nodes):
            raise ValueError(f"needs two or more of gpu[01-16], each once, not {', '.join(nodes) or 'none'}")
        return [self.nodes.index(node) for node in nodes]

    def _ep(self, nodes: Sequence[str]) -> Job:
        return traffic.all_to_all(self._fabric, JOB_ID, self._indices(nodes), _EP_GBPS)

    def _setup(self, job: Job | None) -> Setup:
        """Returns the setup with the permanent faults applied. A flapping link counts as up."""
        setup = Setup((job,) if job else ())
        for kind, fault in self._planted.items():
            setup = setup if kind == "link_flapping" else fault.apply(setup)
        return setup

    def _update(self) -> None:
        setup = self._setup(self._job)
        self._world.at(self._world.time, lambda _: setup)

    def _fault(self, kind: str) -> Fault:
        fabric = self._fabric
        uplinks = np.flatnonzero((fabric.stage == LEAF_UP) & (fabric.tail == 0)).tolist()
        gpu03 = fabric.adapters_of(2)

        def heat(setup: Setup) -> Setup:
            jobs = (traffic.with_hot_receiver(job, gpu03[2], 0.9) if job.name == JOB_ID else job for job in setup.jobs)
            return replace(setup, jobs=tuple(jobs))

        if kind == "oversubscription":
            if fabric.shape.oversubscription == 1:
                raise ValueError("oversubscription needs a cluster built with oversubscribed=True")
            return faults.oversubscription(np.flatnonzero(fabric.stage == LEAF_UP).tolist())
        choices = {
            "route_imbalance": faults.route_imbalance(fabric, uplinks[0], [*gpu03[:3], *fabric.adapters_of(3)[:3]]),
            "incast": Fault("incast", (2 * gpu03[2] + 1,), heat),
            "slow_receiver": faults.slow_receiver([gpu03[5]], 100.0),
            "link_degraded": faults.link_degraded(uplinks[1], Width(1, 100)),
            "link_errors": faults.link_errors(uplinks[2], 40.0),
            "link_flapping": faults.link_flapping(uplinks[3]),
            "link_down": faults.link_down(uplinks[-2]),
        }
        if kind not in choices:
            raise ValueError(f"no fault is called {kind}: choose from {', '.join(KINDS)}")
        return choices[kind]

    def _gpus(self, node: int, report: Report) -> list[Gpu]:
        """Returns the node's GPUs. NVLink is not simulated, so its counters follow the node's network traffic."""
        words = sum(port.counters["port_rcv_data"] for port in report.ports) / len(report.ports)
        moved = int(4 * words * _NVLINK_BYTES_PER_WIRE_BYTE / _NVLINKS)
        return [
            Gpu(
                index=index,
                uuid=f"GPU-00000000-0000-0000-{node:04x}-{index:012x}",
                name="Simulated GPU",
                pcie=PcieLink(width=16, max_width=16, generation=5, max_generation=5),
                pcie_replays=0,
                clock_event_reasons=[] if report.jobs else ["idle"],
                busy=bool(report.jobs),
                nvlinks=NvLinks(
                    states=[1] * _NVLINKS,
                    tx_bytes=[moved] * _NVLINKS,
                    rx_bytes=[moved] * _NVLINKS,
                    errors={name: [0] * _NVLINKS for name in ("replay", "recovery", "crc")},
                ),
            )
            for index in range(len(report.ports))
        ]
