"""Makes the reports that agents and a sweeper would send, with the flaws of real counters."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from netmon.model.report import DEFAULT_WAIT_TICK_BYTES, HostPort, Report, Role, SwitchPort
from netmon.sim.fabric import NO_SWITCH, Fabric, Floats, Ints, Width, adapter_guid, switch_guid
from netmon.sim.routing import widths
from netmon.sim.world import Event, Stretch

# With "unwrapped", the raw counter wraps, and the agent also reports a running sum.
WaitStyle = Literal["64", "unwrapped", "32_sticks", "32_wraps"]
SWEEPER = "sweeper"
_FULL_32 = 2**32 - 1
_EVENT_LIMITS = {
    "symbol_error": 65535,
    "port_rcv_errors": 65535,
    "port_xmit_discards": 65535,
    "link_error_recovery": 255,
    "link_downed": 255,
}
_PACKET_WORDS = 1024
_SUBNETS: dict[Role, str] = {"compute": "0xfe80000000000000", "storage": "0xfe80000000000001"}


@dataclass(frozen=True)
class Optics:
    """The settings that decide how the fabric's counters are read, and with which flaws."""

    host_wait: WaitStyle = "64"
    switch_wait: WaitStyle = "64"
    host_tick_bytes: float = DEFAULT_WAIT_TICK_BYTES  # This is the true size. Reports always state the default.
    old_totals: bool = False  # If set, counters start with old errors and wait ticks.
    roles: bool = True  # If set, agents report which adapters are for storage.
    sweep_parts: int = 1
    sweep_seconds: float = 0.0
    jitter_seconds: float = 0.0  # This is the most by which a reading's stated time differs from its true time.
    missing_ratio: float = 0.0


class _Reading(NamedTuple):
    counters: dict[str, int]
    width: Width | None


class Observer:
    """Reads the simulated counters. Arguments are in simulated time, and a report's time is that plus `epoch`."""

    def __init__(self, fabric: Fabric, optics: Optics, rng: np.random.Generator, epoch: float) -> None:
        self.epoch = epoch
        self._fabric, self._optics, self._rng = fabric, optics, rng
        # This holds each node's number of reboots and last boot time.
        self._boots = dict.fromkeys([*fabric.nodes, SWEEPER], (0, -86400.0))
        self._sequences = dict.fromkeys(self._boots, 0)
        self._run = int(rng.integers(2**32))
        self._pending: list[Event] = []
        self._events = [dict.fromkeys(_EVENT_LIMITS, 0) for _ in range(fabric.links)]
        # These offsets are added to the true bytes sent, received and lost to waiting.
        self._offsets = np.zeros((3, fabric.links))
        if optics.old_totals:
            self._age()
        self._switch_links = np.array(
            sorted(np.flatnonzero(fabric.tail != NO_SWITCH), key=lambda link: (fabric.tail[link], fabric.port[link]))
        )
        self._switch_guids = [f"{switch_guid(switch):#018x}" for switch in range(len(fabric.switches))]
        self._adapters = [(*fabric.place(a), f"{adapter_guid(a):#018x}") for a in range(len(fabric.host_links))]

    def _age(self) -> None:
        links, rng = self._fabric.links, self._rng
        self._offsets[0] = rng.uniform(1e13, 1e16, links)
        self._offsets[1] = self._offsets[0][np.arange(links) ^ 1]
        self._offsets[2] = 10 ** rng.uniform(4, 11.5, links)
        for link in rng.choice(links, links // 8, replace=False):
            for name, limit in _EVENT_LIMITS.items():
                self._events[link][name] = min(int(limit ** rng.uniform(-0.5, 1.05)), limit)

    def clear(self, stretch: Stretch, links: Ints) -> None:
        """Resets these ports' counters at the start of `stretch`, as an operator might."""
        self._offsets[:, links] = -np.array(stretch.totals(links, np.full(len(links), stretch.starts[0])))
        for link in links:
            self._events[link] = dict.fromkeys(_EVENT_LIMITS, 0)
        self._pending = [event for event in self._pending if event.link not in links]

    def reboot(self, stretch: Stretch, node: int) -> None:
        name = self._fabric.nodes[node]
        self._boots[name], self._sequences[name] = (self._boots[name][0] + 1, float(stretch.starts[0]) - 20), 0
        self.clear(stretch, np.array([2 * a for a, (owner, _, _) in enumerate(self._adapters) if owner == node]))

    def note(self, stretch: Stretch) -> None:
        """Queues the stretch's events for the counters. Call this for every stretch, before reading it."""
        self._pending += [event for event in stretch.events if self._is_read(event.link)]

    def _is_read(self, link: int) -> bool:
        return link % 2 == 0 or self._fabric.tail[link] != NO_SWITCH

    def _read(self, stretch: Stretch, links: Ints, times: Floats, style: WaitStyle, tick: float) -> list[_Reading]:
        times = times + self._optics.jitter_seconds * self._rng.uniform(-1, 1, len(links))
        if self._pending:
            read_at = dict(zip(links.tolist(), times.tolist(), strict=True))
            due = [event.time <= read_at.get(event.link, -1) for event in self._pending]
            for (_, link, name, amount), is_due in zip(self._pending, due, strict=True):
                if is_due:
                    self._events[link][name] = min(self._events[link][name] + amount, _EVENT_LIMITS[name])
            self._pending = [event for event, is_due in zip(self._pending, due, strict=True) if not is_due]
        totals = np.array(stretch.totals(links, times)) + self._offsets[:, links]
        sent, received, ticks = (totals / [[4], [4], [tick]]).astype(np.int64)
        raw = np.minimum(ticks, _FULL_32) if style == "32_sticks" else ticks & _FULL_32
        name, waits = ("port_xmit_wait_64", ticks) if style == "64" else ("port_xmit_wait", raw)
        states = {id(setup): setup for setup in stretch.setups}
        cabling = {key: widths(self._fabric, setup) for key, setup in states.items()}
        by_span = [cabling[id(setup)] for setup in stretch.setups]
        spans = np.maximum(np.searchsorted(stretch.starts, times, side="right") - 1, 0)
        readings = [
            _Reading({"port_xmit_data": tx, "port_rcv_data": rx, name: wait, **self._events[link]}, by_span[span][link])
            for link, span, tx, rx, wait in np.array([links, spans, sent, received, waits]).T.tolist()
        ]
        if style == "unwrapped":
            for reading, total in zip(readings, ticks.tolist(), strict=True):
                reading.counters["port_xmit_wait_unwrapped"] = total
        return readings

    def _report(self, node: str, time: float, interval_seconds: float) -> Report:
        boots, booted = self._boots[node]
        self._sequences[node] += 1
        boot_id = f"{self._run:08x}-{node}-{boots}"
        return Report(
            schema=1,
            node=node,
            boot_id=boot_id,
            time=self.epoch + time,
            agent_id=boot_id,
            sequence=self._sequences[node],
            monotonic_seconds=time - booted,
            interval_seconds=interval_seconds,
            simulated=True,
        )

    def _deliver(self, reports: list[Report]) -> list[Report]:
        return [report for report in reports if self._rng.random() >= self._optics.missing_ratio]

    def hosts(self, stretch: Stretch, times: Floats, interval_seconds: float) -> list[Report]:
        """Returns a report from each node, read at that node's entry in `times`."""
        fabric, optics = self._fabric, self._optics
        reports = [self._report(n, t, interval_seconds) for n, t in zip(fabric.nodes, times.tolist(), strict=True)]
        port_times = times[[node for node, _, _ in self._adapters]]
        readings = self._read(stretch, fabric.host_links, port_times, optics.host_wait, optics.host_tick_bytes)
        for adapter, ((node, device, guid), (counters, width)) in enumerate(zip(self._adapters, readings, strict=True)):
            role: Role = "compute" if adapter < fabric.adapters else "storage"
            counters["port_xmit_packets"] = counters["port_xmit_data"] // _PACKET_WORDS
            counters["port_rcv_packets"] = counters["port_rcv_data"] // _PACKET_WORDS
            port = HostPort(device=device, port=1, guid=guid, link_layer="InfiniBand", counters=counters)
            if optics.roles:
                port.role, port.subnet = role, _SUBNETS[role]
            _set_state(port, width)
            reports[node].ports.append(port)
        for job in stretch.setups[-1].jobs:
            for node in job.nodes if job.name.isdigit() else ():  # Background traffic is not a scheduler's job.
                reports[node].jobs.append(job.name)
        return self._deliver(reports)

    def sweep(self, stretch: Stretch, start: float, interval_seconds: float) -> list[Report]:
        """Returns a sweep that reads the switches in turn.

        Each report has the time at which its last switch was read.
        """
        fabric, optics, links = self._fabric, self._optics, self._switch_links
        count = len(fabric.switches)
        times = start + optics.sweep_seconds * np.arange(1, count + 1) / count
        readings = self._read(stretch, links, times[fabric.tail[links]], optics.switch_wait, DEFAULT_WAIT_TICK_BYTES)
        ports: list[list[SwitchPort]] = [[] for _ in range(count)]
        for link, switch, (counters, width) in zip(links.tolist(), fabric.tail[links].tolist(), readings, strict=True):
            port = SwitchPort(guid=self._switch_guids[switch], port=fabric.port[link], counters=counters)
            _set_state(port, width)
            ports[switch].append(port)
        reports = []
        for part in np.array_split(np.arange(count), min(optics.sweep_parts, count)):
            report = self._report(SWEEPER, float(times[part[-1]]), interval_seconds)
            for switch in part.tolist():
                unused = SwitchPort(guid=self._switch_guids[switch], port=fabric.radix)
                unused.counters = dict.fromkeys(readings[0].counters, 0)
                _set_state(unused, None)
                ports[switch].append(unused)
                offset = float(times[switch] - times[part[-1]])
                for port in ports[switch]:
                    port.read_offset_seconds = offset
                report.switch_ports += ports[switch]
            reports.append(report)
        return self._deliver(reports)


_STATES = {
    width: (float(width.gbps), width.speed, width.lanes)
    for width in (Width(lanes, lane_gbps) for lanes in (1, 2, 4) for lane_gbps in (25, 50, 100))
}


def _set_state(port: HostPort | SwitchPort, width: Width | None) -> None:
    if width is None:
        port.state, port.phys_state = "DOWN", "Polling"
    else:
        port.state, port.phys_state = "ACTIVE", "LinkUp"
        port.rate_gbps, port.speed, port.lanes = _STATES[width]
