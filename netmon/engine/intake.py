"""Decides whether a report is taken, and queues it, so that the ports of many reports go into the columns at once."""

from __future__ import annotations

from collections import deque
from itertools import islice
from typing import NamedTuple

from netmon.base.errors import InputError
from netmon.engine.cable_readings import CableBatch, readings_in
from netmon.engine.first_hand import FirstHand
from netmon.model.links import guid_or_text
from netmon.model.report import DEFAULT_FABRIC, IMPORTER, Report, SwitchPort, is_imported
from netmon.state.clock import Offsets, SenderClock, Stamp
from netmon.state.host_reports import HostReport, take_apart
from netmon.state.readings import OUT_OF_RANGE, SweptPorts, pack_sweep
from netmon.state.state import State
from netmon.state.subnet import note_subnet
from netmon.topology.graph import End

MAX_NODES = 20_000
MAX_SWITCH_PORTS = 1_000_000
MAX_NODE_PORTS, MAX_NODE_GPUS = 1024, 256
_ROUND_NODES = 256  # This keeps each step short enough for an event loop.
_MAX_QUEUED_REPORTS, _MAX_QUEUED_DEVICES = 2048, 1024  # The second is for one node, and counts ports and GPUs.
_USUAL_DEVICES = 64
_MAX_QUEUED_CABLES, _STEP_CABLES = 16384, 256
_JOINED_PORTS, _JOINED_SECONDS = 8192, 2.0  # A few parts of a sweep cost little more to apply than one.


class SweepPart(NamedTuple):
    sweeper: tuple[str, str]  # These are the names of its node and its fabric.
    stamp: Stamp
    has_pace: bool  # The sweeper said that it will go on.
    ports: SweptPorts


def _offsets(host: HostReport | None, parts: list[SweptPorts]) -> Offsets:
    ends = host.readings.offset_range if host else ()
    if parts:
        ends = tuple(sorted([*ends, *(seconds for part in parts for seconds in part.readings.offset_range)]))
    return (ends[0], ends[-1]) if ends else (0.0, 0.0)


class Intake:
    def __init__(self, state: State) -> None:
        self._state = state
        self._clocks: dict[tuple[str, str | None], SenderClock] = {}  # An agent's key has None for the fabric.
        self._queues: dict[str, tuple[HostReport, ...]] = {}  # The garbage collector does not track such tuples.
        self._queued = self._swept_ports = self._cable_count = 0
        self._is_pressed = False
        self._first_hand = FirstHand(state)
        self.sweeps: deque[SweepPart] = deque()
        self.adapter_sweeps: list[SweepPart] = []  # The engine applies these at once.
        self.cables: deque[CableBatch] = deque()
        self.sweeps_may_wait = False  # Otherwise each part is applied before the next report is taken.
        self.held_up_until = 0.0  # What arrives before this time may have waited in a socket while the process slept.

    @property
    def is_full(self) -> bool:
        """True if some reports must be applied before another is taken."""
        is_crowded = self._queued >= _MAX_QUEUED_REPORTS or self._cable_count >= _MAX_QUEUED_CABLES
        return self.has_sweeps_due or self._is_pressed or is_crowded

    @property
    def has_sweeps_due(self) -> bool:
        return self._swept_ports >= (_JOINED_PORTS if self.sweeps_may_wait else 1)

    def take(self, report: Report, arrival: float, swept: list[SweptPorts] | None = None) -> Stamp | None:
        """Returns None for a repeat. Raises InputError, with nothing changed, for a report that cannot be taken."""
        is_host, is_second_hand = report.is_from_host, is_imported(report.boot_id)
        try:
            host = take_apart(report) if is_host else None
        except OverflowError:
            raise InputError(OUT_OF_RANGE) from None
        fabric = self._fabric_of(report) if report.has_sweep or not is_host else DEFAULT_FABRIC
        if is_second_hand:
            if (rest := self._first_hand.rest_of(report, fabric, arrival)) is None:
                return None
            report = rest
        swept = (swept or pack_sweep(report.switch_ports)) if report.switch_ports else []
        # Cables are read at a pace of their own, so reports with nothing else have their own clock.
        has_only_cables = bool(report.cables) and not (is_host or report.has_sweep)
        own = IMPORTER if is_second_hand else None  # A node may have an agent on some days and not on others.
        clock = self._clock((report.node, own if is_host else f"{fabric}/cables" if has_only_cables else fabric))
        has_gauges = (host and host.readings.gauges) or (swept and any(part.readings.gauges for part in swept))
        cables = readings_in(self._state, report, swept, is_host) if report.cables or has_gauges else ()
        self._check_room(report)
        if swept:
            self._check_room_for_switches(swept)
        if is_host and not is_second_hand:
            self._state.twins.note(report, arrival)
        with_agents, others = self.split_adapters(report, arrival) if report.adapter_ports else ([], [])
        adapters = pack_sweep(others) if others else []
        stamp = clock.stamp(report, arrival, _offsets(host, swept + adapters), arrival < self.held_up_until)
        if stamp is None:
            return None
        self._first_hand.note(report, swept, fabric, stamp)
        if host:
            host.stamp = stamp
            queue = self._queues[report.node] = (*self._queues.get(report.node, ()), host)
            self._queued += 1
            devices = len(report.ports) + len(report.gpus)
            self._is_pressed = devices > _USUAL_DEVICES or len(queue) * devices > _MAX_QUEUED_DEVICES
        if cables:
            starts = range(0, len(cables), _STEP_CABLES)
            self.cables += (CableBatch(stamp.seen_at, cables[start : start + _STEP_CABLES]) for start in starts)
            self._cable_count += len(cables)
        for ports in swept:
            self.sweeps.append(SweepPart((report.node, fabric), stamp, bool(report.interval_seconds), ports))
            self._swept_ports += ports.readings.port_count
        if report.adapter_ports:
            known = self._state.adapters  # A later reading must not count what the agent has counted meanwhile.
            known.remove([known.by_guid[guid] for guid in known.by_guid.keys() & with_agents])
            self.adapter_sweeps += (SweepPart((report.node, fabric), stamp, False, ports) for ports in adapters)
        if report.subnet:
            note_subnet(self._state.fabric(fabric).subnet, report.subnet, stamp)
            self._state.switches.note_setups(report.subnet.switches)
        return stamp

    def split_adapters(self, sweep: Report, now: float) -> tuple[list[str], list[SwitchPort]]:
        """Returns the GUIDs of a sweep's adapters that agents read, and its other adapters that the topology has."""
        fabric, with_agents, others = self._state.fabric(self._fabric_of(sweep)), [], []
        for port in sweep.adapter_ports:
            adapter = fabric.topology.adapters.get(guid_or_text(port.guid))
            if adapter and adapter.port == port.port:
                if fabric.has_agent(adapter.end, now):
                    with_agents.append(adapter.guid)
                else:
                    others.append(port)
        return with_agents, others

    def next_sweep(self) -> list[SweepPart]:
        """Takes the oldest part of a sweep, with those behind it that read other switches at about the same time."""
        first = self.sweeps.popleft()
        parts, count, guids = [first], first.ports.readings.port_count, {guid for guid, _ in first.ports.switches}
        while self.sweeps and count < _JOINED_PORTS:
            part = self.sweeps[0]
            own = {guid for guid, _ in part.ports.switches}
            is_alike = (part.sweeper, part.has_pace) == (first.sweeper, first.has_pace)
            if not is_alike or abs(part.stamp.clock - first.stamp.clock) > _JOINED_SECONDS or own & guids:
                break
            parts.append(self.sweeps.popleft())
            count, guids = count + part.ports.readings.port_count, guids | own
        self._swept_ports -= count
        return parts

    def next_cables(self) -> list[CableBatch]:
        batches, left = [], self._cable_count - _STEP_CABLES
        while self.cables and self._cable_count > left:
            batches.append(self.cables.popleft())
            self._cable_count -= len(batches[-1].readings)
        return batches

    def next_round(self) -> list[HostReport]:
        """Takes the oldest report of each of the nodes that have waited longest."""
        reports = []
        for name in list(islice(self._queues, _ROUND_NODES)):
            queue = self._queues.pop(name)
            reports.append(queue[0])
            if len(queue) > 1:
                self._queues[name] = queue[1:]
        self._queued -= len(reports)
        self._is_pressed = False
        return reports

    def forget(self, name: str) -> bool:
        self._queued -= len(self._queues.pop(name, ()))
        self._first_hand.nodes_until.pop(name, None)
        senders = [key for key in self._clocks if name in key and (key[0] == name or name != IMPORTER)]
        for key in senders:
            del self._clocks[key]
        return any(node == name for node, _ in senders)

    def _fabric_of(self, sweep: Report) -> str:
        """Returns the name of the fabric whose topology has the sweep's first switch, or else the one that it gives."""
        state = self._state
        guid = guid_or_text(sweep.switch_ports[0].guid) if sweep.switch_ports else ""
        listed = (fabric for fabric in state.fabrics.values() if guid in fabric.topology.switches)
        return (next(listed, None) or state.fabric(sweep.fabric or DEFAULT_FABRIC)).name

    def _clock(self, key: tuple[str, str | None]) -> SenderClock:
        if key not in self._clocks:
            nodes = self._state.nodes  # Those that are known from before a restart always have room.
            if key[0] not in nodes and max(len(self._clocks), len(nodes)) >= MAX_NODES:
                raise InputError(f"this collector already has {MAX_NODES} nodes")
            known = nodes.get(key[0]) if key[1] is None else self._state.sweepers.get((key[0], key[1]))
            self._clocks[key] = SenderClock(self._state.limits.stale_seconds, known.seen_at if known else 0.0)
        return self._clocks[key]

    def _check_room(self, report: Report) -> None:
        """Devices that go missing are remembered, so new names in every report would add up without end."""
        node = self._state.nodes.get(report.node)
        if node and len(node.ports) + len(report.ports) + len(node.gpus) + len(report.gpus) > MAX_NODE_GPUS:
            ports = node.ports.keys() | {port.key for port in report.ports}
            if len(ports) > MAX_NODE_PORTS or len(node.gpus.keys() | {g.index for g in report.gpus}) > MAX_NODE_GPUS:
                raise InputError(
                    f"{node.name} has named more than {MAX_NODE_PORTS} ports or {MAX_NODE_GPUS} GPUs: "
                    f"netmon forget {node.name} starts it afresh"
                )

    def _check_room_for_switches(self, swept: list[SweptPorts]) -> None:
        switches = self._state.switches
        room = max(MAX_SWITCH_PORTS - len(switches.table) - self._swept_ports, 0)  # Those that wait may all be new.
        ends = (End(guid, number) for part in swept for guid, numbers in part.switches for number in numbers)
        count = sum(part.readings.port_count for part in swept)
        if count > room and switches.count_new(ends) > room:  # Known ports go on being taken.
            raise InputError(f"this collector has room for {MAX_SWITCH_PORTS} switch ports")
