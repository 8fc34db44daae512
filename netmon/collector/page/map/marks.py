"""Works out which of a fabric's devices and cables are at fault, affected, sound or not seen."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from netmon.collector.page.map.layout import NOWHERE, Layout
from netmon.collector.page.map.shapes import AFFECTED, FAULT, SOUND, UNSEEN, Role
from netmon.collector.page.map.turns import Turns
from netmon.collector.page.told import is_gap, stalls_of
from netmon.model.health import Finding, Link
from netmon.state.columns import Array
from netmon.state.fabric import Fabric
from netmon.topology.graph import End

_MOST_FOLLOWED = 16  # The waiting links of this many findings are marked.


class Mark(NamedTuple):
    role: Role
    link: Link
    finding: Finding
    start: int
    end: int


def is_drawn(finding: Finding) -> bool:
    """True for a fault, also a silenced one, which is no sounder for it."""
    return finding.is_serious or "silence" in finding.evidence


def link_from(layout: Layout, port_name: str) -> Link | None:
    """Returns the link that the port of this name sends on."""
    fabric, (owner, _, number) = layout.fabric, port_name.rpartition("/")
    switch = layout.switches.get(owner)
    if switch is not None and number.isdecimal() and len(number) < 6:
        return fabric.link(End(layout.guids[switch], int(number)))
    name, _, key = port_name.partition("/")
    if (node := fabric.hosts.nodes.get(name)) and key in node.ports:
        return fabric.host_link(node.ports[key])
    return next((link for link in map(fabric.link, adapter_ends(layout, name)) if link.from_ == port_name), None)


def adapter_ends(layout: Layout, name: str) -> list[End]:
    """Returns the adapters that the topology has for a node. An adapter of no known node goes by its GUID."""
    topology = layout.fabric.topology
    adapters = [topology.adapters[name]] if name in topology.adapters else []
    return [own.end for own in adapters or topology.adapters_of(layout.described.get(name, name))]


def _owners(owner: Array, rows: Array) -> list[int]:
    found: list[int] = np.flatnonzero(np.bincount(owner[rows])).tolist()
    return found


def _partly_read(fabric: Fabric, now: float) -> tuple[list[str], list[str]]:
    """Returns the switches and the nodes with a port that is not read, or whose counters are not."""
    switches, hosts = fabric.switches.table.in_use(), fabric.hosts.table.in_use()
    blind = [
        np.flatnonzero((~p.has_counters | p.counters_are_lost) & p.is_up & (p.fabric == fabric.number) & (p.owner > 0))
        for p in (switches, hosts)
    ]
    if fabric.swept_until > now:
        blind[0] = np.concatenate([blind[0], fabric.expected_rows((switches.stale_at <= now) & (switches.owner > 0))])
    return (
        [fabric.switches.by_number[number].guid for number in _owners(switches.owner, blind[0])],
        [fabric.hosts.by_number[number].name for number in _owners(hosts.owner, blind[1])],
    )


def _with_nothing_to_judge(layout: Layout, now: float) -> list[str]:
    """Returns the nodes that report no live port. One that has no cable here may be judged by its other devices."""
    fabric, ports = layout.fabric, layout.fabric.hosts.table.in_use()
    is_live = ports.is_up & (ports.stale_at > now) & ~ports.is_missing
    here = set(_owners(ports.owner, is_live & (ports.fabric == fabric.number)))
    anywhere, has_cables = set(_owners(ports.owner, is_live)), fabric.topology.has_ports
    nodes = (node for node in map(fabric.hosts.nodes.get, layout.nodes) if node and node.number not in here)
    return [
        node.name
        for node in nodes
        if (has_cables and layout.is_cabled[layout.nodes[node.name]])
        or not (node.number in anywhere or node.interface_count or node.gpu_count)
    ]


class Marks:
    """A device is at fault only if a finding says so. A cable's fault is the cable's, and not that of its ends."""

    bad_ends: Array

    def __init__(self, layout: Layout, findings: Sequence[Finding], now: float) -> None:
        self.layout, self.now, fabric = layout, now, layout.fabric
        known = [*map(fabric.switches.by_guid.get, layout.guids), *map(fabric.hosts.nodes.get, layout.nodes)]
        self._is_fresh = np.array([own is not None and own.stale_at > now for own in known], bool)
        self.looks = np.where(self._is_fresh, SOUND, UNSEEN)
        self._raise(UNSEEN, *_partly_read(fabric, now))
        self._without_ports = set(_with_nothing_to_judge(layout, now))
        self._raise(UNSEEN, (), self._without_ports)
        self.findings = [f for f in findings if is_drawn(f) and (f.fabric or fabric.name) == fabric.name]
        faults = [finding for finding in self.findings if not is_gap(finding)]
        for finding in self.findings:
            if is_gap(finding):  # What merely cannot be read is no fault.
                self._raise(UNSEEN, finding.switches or (), finding.nodes)
        self._is_unseen = self.looks == UNSEEN
        self._raise(AFFECTED, (), set[str]().union(*(finding.affected for finding in faults)))
        self._raise(FAULT, (name for f in faults for name in f.switches or ()), (n for f in faults for n in f.nodes))

        self.faults, self.marks = faults, list[Mark]()

    @classmethod
    async def of(
        cls, layout: Layout, findings: Sequence[Finding], now: float, turns: Turns, near: Container[int] = ()
    ) -> Marks:
        """If many findings have waiting links, those whose root is at a device in `near` come first."""
        await turns.give_way()
        self = cls(layout, findings, now)
        for finding in self.faults:
            await turns.give_way()
            self.marks += (self._mark("lost" if finding.switches else "fault", link, finding) for link in finding.links)
        bad = [(mark.start, mark.end) for mark in self.marks if mark.role == "fault"]
        self.bad_ends = np.array(bad, np.intp).reshape(-1, 2)
        named = {mark.link.from_ for mark in self.marks}
        first = {mark.finding.id for mark in self.marks if mark.start in near or mark.end in near}
        for finding in sorted(filter(stalls_of, self.faults), key=lambda own: own.id not in first)[:_MOST_FOLLOWED]:
            await turns.give_way()
            links = (link_from(layout, port) for port in stalls_of(finding) if port not in named)
            self.marks += (self._mark("waits", link, finding) for link in links if link)
        touched = np.array(
            [*self.bad_ends.ravel().tolist(), *(m.start for m in self.marks if m.role == "waits")], np.intp
        )
        touched = touched[touched != NOWHERE]
        self.looks[touched] = np.maximum(self.looks[touched], AFFECTED)
        return self

    def bad_links_at(self, devices: Array | int) -> Array:
        """Returns the ends of the links at fault that touch these devices."""
        is_own = np.zeros(len(self.looks) + 1, bool)  # The last entry is for NOWHERE.
        is_own[devices] = True
        found: Array = self.bad_ends[is_own[self.bad_ends[:, 0]] | is_own[self.bad_ends[:, 1]]]
        return found

    def _raise(self, look: int, switches: Iterable[str], nodes: Iterable[str]) -> None:
        found = [*map(self.layout.switches.get, switches), *map(self.layout.nodes.get, nodes)]
        devices = [device for device in found if device is not None]
        self.looks[devices] = np.maximum(self.looks[devices], look)

    def _mark(self, role: Role, link: Link, finding: Finding) -> Mark:
        return Mark(role, link, finding, self.layout.device_at(link.from_end), self.layout.device_at(link.to_end))

    def why_unseen(self, device: int) -> str | None:
        layout = self.layout
        if not self._is_unseen[device]:
            return None
        if self._is_fresh[device]:
            return "no live port" if layout.names[device] in self._without_ports else "partly read"
        if layout.is_switch(device):
            return "not read"
        return "no fresh report" if layout.names[device] in layout.fabric.hosts.nodes else "no agent"
