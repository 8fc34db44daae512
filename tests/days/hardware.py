"""Plays a script on the simulator, and reads it as the agents and the sweeper would."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

import numpy as np

from netmon.model.report import Gpu, HostPort, Report, SourceStatus
from netmon.sim.fabric import adapter_guid, switch_guid
from netmon.sim.observer import Observer
from netmon.sim.routing import Setup
from netmon.sim.tools import Printer
from netmon.sim.world import Stretch, World
from tests.days.script import NEVER, AgentStart, Script, during

EPOCH = 1766630000.0
_SPARE_GUIDS, _VIRTUAL_GUIDS = 0x10000, 0x20000


def pci_address(adapter: int) -> str:
    return f"0000:{adapter + 16:02x}:00.0"


@dataclass
class _Host:
    name: str
    adapters: list[int]  # The kernel numbered them in this order.
    booted_at: float = -86400.0
    agent_started_at: float = 0.0
    sequence: int = 0


class Hardware:
    def __init__(self, script: Script) -> None:
        self._script, self._fabric = script, script.fabric
        rng = np.random.default_rng(script.seed)
        self._world = World(script.physics, Setup(), rng)
        self._world.rhythms.update(script.rhythms)
        self._observer = Observer(self._fabric, script.optics, rng, EPOCH)
        self._hosts = [_Host(name, list(self._fabric.adapters_of(n))) for n, name in enumerate(self._fabric.nodes)]
        self._guids = [adapter_guid(adapter) for adapter in range(self._fabric.adapters)]
        self._counts = deque(sorted(script.counts))
        spans = [*script.jobs, *script.down, *script.changes]
        for time in {time for span in spans for time in span[:2]} - {NEVER}:
            self._world.at(time, lambda _, time=time: self._setup_at(time))

    def _setup_at(self, time: float) -> Setup:
        script = self._script
        down = frozenset(link for links in during(script.down, time) for link in links)
        # A job stands still while one of its nodes has a link down.
        cut = set(map(script.node_of, down))
        setup = Setup(tuple(job for job in during(script.jobs, time) if cut.isdisjoint(job.nodes)), down)
        for change in during(script.changes, time):
            setup = change(setup)
        return setup

    def _advance(self, time: float) -> Stretch:
        stretch = self._world.advance(max(time - self._world.time, 1e-6))
        while self._counts and self._counts[0].time < time:
            stretch.events.append(self._counts.popleft())
        self._observer.note(stretch)
        return stretch

    def clear(self, time: float, links: list[int]) -> None:
        self._advance(time)
        self._observer.clear(self._advance(time), np.array(links))

    def name_of(self, node: int) -> str:
        return self._hosts[node].name

    def start_agent(self, start: AgentStart) -> None:
        host = self._hosts[start.node]
        host.name, host.agent_started_at, host.sequence = start.name or host.name, start.time, 0
        if start.booted_at is not None:
            # The kernel numbers the adapters that it finds, so one that is missing shifts those after it.
            missing, order = during(self._script.vanished, start.booted_at), -1 if start.is_renumbered else 1
            host.adapters = sorted(host.adapters[::order], key=missing.__contains__)
            host.booted_at = start.booted_at
        if start.replaced is not None:
            self._guids[start.replaced] += _SPARE_GUIDS

    def _device(self, adapter: int) -> str:
        return f"mlx5_{self._hosts[self._fabric.place(adapter)[0]].adapters.index(adapter)}"

    def read_nodes(self, time: float, nodes: list[int], interval_seconds: float) -> dict[int, Report]:
        """Returns a report from each of these nodes whose agent runs."""
        script = self._script
        reports = self._observer.hosts(self._advance(time), np.full(len(self._hosts), time), interval_seconds)
        stopped = during(script.stopped, time)
        return {node: self._as_agent(node, reports[node], time) for node in nodes if node not in stopped}

    def _as_agent(self, node: int, report: Report, time: float) -> Report:
        script, host = self._script, self._hosts[node]
        host.sequence += 1
        report.node, report.sequence, report.monotonic_seconds = host.name, host.sequence, time - host.booted_at
        report.boot_id, report.agent_id = f"{node}-{host.booted_at}", f"{node}-{host.agent_started_at}"
        report.jobs = [job.name for job in during(script.jobs, time) if node in job.nodes]
        ports, vanished = dict(zip(self._fabric.adapters_of(node), report.ports, strict=True)), script.vanished
        for adapter, port in ports.items():
            port.device, port.guid = self._device(adapter), f"{self._guids[adapter]:#018x}"
            port.pci_address, port.board_id = pci_address(adapter), "MT_0000000838"
        report.sources = [SourceStatus(name="rdma", state="ok")]
        report.ports = [ports[adapter] for adapter in host.adapters if adapter not in during(vanished, time)]
        is_rebooting = any(
            h.kind == "reboot" and node in h.nodes and h.start <= time < h.end for h in script.happenings
        )
        if node in during(script.virtual, time) and not is_rebooting:
            report.ports += [self._virtual(node, number) for number in range(len(ports), 2 * len(ports))[:2]]
        is_throttled = node in during(script.throttled, time)
        busy = bool(report.jobs) or is_throttled
        report.gpus = [
            Gpu(index=index, uuid=f"GPU-{node}-{index}", busy=busy, clock_event_reasons=[] if busy else ["idle"])
            for index in range(len(ports))
        ]
        if is_throttled:
            report.gpus[0].clock_event_reasons = ["hw_slowdown"]
        return report

    def _virtual(self, node: int, number: int) -> HostPort:
        """Returns an idle virtual function. An agent reports one only if it does not read the parent adapter."""
        return HostPort(
            device=f"mlx5_{number}",
            port=1,
            guid=f"{adapter_guid(16 * node + number) + _VIRTUAL_GUIDS:#018x}",
            pci_address=f"0000:f0:00.{number}",
            link_layer="InfiniBand",
            state="ACTIVE",
            phys_state="LinkUp",
            rate_gbps=self._fabric.shape.gbps,
            virtual=True,
            counters={"port_xmit_data": 0, "port_rcv_data": 0},
        )

    def sweep(self, time: float, interval_seconds: float) -> list[Report]:
        """Like the real sweeper, it leaves out a dead switch, and reads no counters of a port that is down."""
        reports = self._observer.sweep(self._advance(time), time - self._script.optics.sweep_seconds, interval_seconds)
        dead = [f"{switch_guid(switch):#018x}" for switch in during(self._script.dead, time)]
        for report in reports:
            report.switch_ports = [port for port in report.switch_ports if port.guid not in dead]
            for port in report.switch_ports:
                port.counters = port.counters if port.state == "ACTIVE" else {}
        return [report for report in reports if report.switch_ports]

    def cabling(self) -> tuple[Setup, tuple[tuple[str, str, int], ...]]:
        """Returns all that the topology's text depends on."""
        setup = self._world.setup if self._script.topology == "swept" else Setup()
        identities = tuple(
            (self.name_of(self._fabric.place(adapter)[0]), self._device(adapter), guid)
            for adapter, guid in enumerate(self._guids)
        )
        return Setup(down=setup.down, narrowed=setup.narrowed), identities

    def topology_and_routes(self) -> tuple[str, str]:
        setup, identities = self.cabling()
        printer = Printer(self._fabric, self._script.has_named_adapters, identities)
        return printer.topology(setup), printer.routes(self._script.physics.routes(setup))
