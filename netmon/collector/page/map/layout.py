"""The part of the map that changes only with the cabling: each fabric's devices, cables and groups."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from netmon.base.text import natural_key
from netmon.collector.page.map.groups import NO_TIER, NODE_TIER, Group, group_devices
from netmon.collector.page.map.turns import Turns
from netmon.model.health import LinkEnd
from netmon.state.columns import Array
from netmon.state.fabric import Fabric
from netmon.state.state import State
from netmon.topology.graph import End

NOWHERE = -1  # This stands for a device that is not on the map.
_STEP = 4096
_REST_FACTOR = 100  # While nodes keep joining, laying them out again may take a hundredth of the time.


class _Switch(NamedTuple):
    name: str
    tier: int
    guid: str


class Layout:
    """Devices are numbered in the order of their names, with the switches first."""

    root: Group
    low: Array  # This and the next have each pair of devices that is cabled, with the lower one first.
    high: Array
    is_cabled: Array  # It is true for a device with a cable up.

    def __init__(self, fabric: Fabric, switches: list[_Switch], nodes: list[str]) -> None:
        self.fabric, self.guids = fabric, [switch.guid for switch in switches]
        self.names = [switch.name for switch in switches] + nodes
        self.tiers = np.array([switch.tier for switch in switches] + [NODE_TIER] * len(nodes), np.intp)
        self.switches = {name: number for number, own in enumerate(switches) for name in (own.name, own.guid)}
        self.nodes = {name: number for number, name in enumerate(nodes, len(switches))}
        self.described: dict[str, str] = {}  # This has the name in a node's adapters, where its agent has another.
        self.trails: dict[str, list[Group]] = {}  # For each group's address, these lead down to it.
        self.homes = np.zeros(len(self.names), object)  # This has the address of each device's smallest group.
        self.titles: dict[Group, str] = {}

    def is_switch(self, device: int) -> bool:
        return device < len(self.guids)

    def device_at(self, end: LinkEnd | None) -> int:
        if end and end.node:
            return self.nodes.get(end.node, NOWHERE)
        return self.switches.get(end.guid or "", self.switches.get(end.switch or "", NOWHERE)) if end else NOWHERE

    def address(self, group: Group) -> str:
        """Returns the group's kind and its first device, which outlast a restart and changes elsewhere."""
        return f"{group.kind}:{self.names[group.members[0]]}"

    def index(self, trail: list[Group]) -> None:
        self.trails[address := self.address(trail[-1])] = trail
        self.homes[trail[-1].members] = address
        for child in trail[-1].children:
            self.index([*trail, child])


def _switches(fabric: Fabric) -> list[_Switch]:
    known = fabric.topology.switches
    tiers = {guid: switch.tier for guid, switch in known.items()}
    # A switch that has left the topology stays, one tier above its lowest neighbour.
    for lost in fabric.lost_ends.values():
        if lost.name.switch and (guid := lost.end[0]) not in known:
            far = End(*lost.peer)
            tier = 0 if fabric.link_end(far).node else known[far.guid].tier + 1 if far.guid in known else 1
            tiers[guid] = min(tier, tiers.get(guid, tier))
    swept = (own.guid for own in fabric.switches.by_guid.values() if own.fabric == fabric.number)
    tiers = dict.fromkeys(swept, NO_TIER) | tiers
    taken = {switch.name for switch in known.values()}  # A switch that took another's place has its name.
    found = (_Switch(fabric.switch_name(guid), tier, guid) for guid, tier in tiers.items())
    return [switch for switch in found if switch.guid in known or switch.name not in taken]


async def _owners(fabric: Fabric, turns: Turns) -> tuple[list[str | None], dict[str, str]]:
    """Returns each adapter's node, and the agents' names for the nodes that their adapters call something else."""
    adapters, ports = list(fabric.topology.adapters.values()), fabric.hosts.by_guid
    owners: list[str | None] = []
    renamed: dict[str, str] = {}
    for start in range(0, len(adapters), _STEP):
        await turns.give_way()
        for adapter in adapters[start : start + _STEP]:
            port = ports.get(adapter.guid)
            if port and adapter.node and port.node != adapter.node and adapter.node not in fabric.hosts.nodes:
                renamed[adapter.node] = port.node
            owners.append(port.node if port else (adapter.node or adapter.guid) if adapter.kind == "host" else None)
    return [renamed.get(name or "", name) for name in owners] if renamed else owners, renamed


def _unnumbered_cables(layout: Layout) -> Iterator[tuple[int, int]]:
    """Yields the cables that are lost, and the branches of a topology.conf."""
    fabric = layout.fabric
    for lost in fabric.lost_ends.values():
        yield layout.device_at(fabric.link_end(End(*lost.end))), layout.device_at(fabric.link_end(End(*lost.peer)))
    for guid, switch in fabric.topology.switches.items():
        number = layout.switches.get(guid, NOWHERE)
        yield from ((number, layout.switches.get(child, NOWHERE)) for child in switch.children)
        yield from ((number, layout.nodes.get(node, NOWHERE)) for node in switch.nodes)


async def _lay_out(fabric: Fabric, placed: set[str], takes_the_rest: bool, turns: Turns) -> Layout:
    """Adds the fabric's nodes to `placed`."""
    topology, switches = fabric.topology, sorted(_switches(fabric), key=lambda own: natural_key(own.name))
    owners, renamed = await _owners(fabric, turns)
    names = {*filter(None, owners), *(node for switch in topology.switches.values() for node in switch.nodes)}
    names.update(filter(None, (fabric.link_end(End(*end)).node for end in fabric.lost_ends)))
    placed |= names
    loose = [node for name, node in fabric.hosts.nodes.items() if name not in placed] if takes_the_rest else []
    await turns.give_way()
    layout = Layout(fabric, switches, sorted(names.union(node.name for node in loose), key=natural_key))
    layout.described = {name: described for described, name in renamed.items()}
    await turns.give_way()

    numbers = [layout.switches[guid] for guid in topology.switches] + [
        layout.nodes.get(n or "", NOWHERE) for n in owners
    ]
    ends, count = topology.numbered_ends[1], len(layout.names)
    near = np.array(numbers, np.intp)[np.asarray(ends.devices)]
    await turns.give_way()
    extra = np.array([*_unnumbered_cables(layout)], np.intp).reshape(-1, 2).T
    one, other = np.concatenate([near, *extra]), np.concatenate([near[np.asarray(ends.peers)], *extra[::-1]])
    await turns.give_way()
    height = layout.tiers * count + np.arange(count)
    is_kept = (one >= 0) & (other >= 0) & (height[one] < height[other])
    pairs = np.sort(one[is_kept] * count + other[is_kept])
    await turns.give_way()
    layout.low, layout.high = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], max(count, 1))
    layout.is_cabled = np.bincount(layout.low, minlength=count) > 0

    racks = defaultdict(list)
    for node in loose:
        if node.nvlink_domain:
            racks[node.nvlink_domain].append(layout.nodes[node.name])
    shared = sorted((nodes for nodes in racks.values() if len(nodes) > 1), key=min)
    layout.root = await group_devices(layout.tiers, layout.low, layout.high, shared, turns)
    await turns.give_way()
    if count:
        layout.index([layout.root])
    return layout


class Layouts:
    """Keeps the layouts between requests. Nothing is worked out until somebody opens the map."""

    def __init__(self) -> None:
        self._kept: dict[str, Layout] = {}
        self._cabling: object = None
        self._roster: object = None
        self._rests_until = 0.0
        self._working = asyncio.Lock()

    async def of(self, state: State) -> dict[str, Layout]:
        """Returns the layout of each fabric that has a device. Nodes that no topology shows are in the default one."""
        async with self._working:
            cabling = [(fabric, fabric.topology, len(fabric.lost_ends)) for fabric in state.fabrics.values()]
            roster = state.revision, len(state.nodes), len(state.switches.by_guid)
            if cabling != self._cabling or (roster != self._roster and time.monotonic() >= self._rests_until):
                turns, placed = Turns(), set[str]()
                fabrics = sorted(state.fabrics.values(), key=lambda own: own is state.default)
                found = [await _lay_out(fabric, placed, fabric is state.default, turns) for fabric in fabrics]
                found.sort(key=lambda own: (not len(own.low), -len(own.names), own.fabric.name))
                self._kept = {layout.fabric.name: layout for layout in found if layout.names}
                self._cabling, self._roster = cabling, roster
                is_large = sum(len(layout.names) for layout in found) > _STEP // 4
                self._rests_until = time.monotonic() + _REST_FACTOR * turns.worked_seconds * is_large
            return self._kept
