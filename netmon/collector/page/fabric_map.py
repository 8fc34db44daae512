"""Builds the status page's map of switches by tier, nodes, and the links that findings name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Literal, NamedTuple

from msgspec import Struct

from netmon.model.health import Finding, Link, LinkEnd
from netmon.model.kinds import row_of
from netmon.model.report import DEFAULT_FABRIC
from netmon.state.fabric import Fabric
from netmon.state.state import State
from netmon.topology.graph import End

# More lines than this are a grey smear, so a larger fabric shows only the links that findings name.
MAX_PLAIN_LINKS = 400
_MAX_MARKS = 200
NODE_TIER = -1
Role = Literal["fault", "victim", "lost"]  # A cable is lost if its switch is what is at fault.


class Box(Struct, frozen=True, array_like=True, gc=False):
    tier: int
    name: str


class Mark(Struct, kw_only=True):
    role: Role
    ends: list[Box]
    text: str


class FabricMap(Struct, kw_only=True):
    boxes: list[Box]
    links: list[tuple[Box, Box]]  # It is empty where there are too many to draw.
    unseen: list[str]  # These nodes have no fresh report.
    marks: list[Mark]
    at_fault: list[str]
    affected: list[str]
    faulty_switches: list[Box]
    unread_switches: list[Box]


class _Layout(NamedTuple):
    """The part of the map that changes only with the state's revision."""

    switches: dict[str, Box]  # The key is the GUID.
    guids: dict[tuple[str, str], str]  # The key is a fabric's name and a switch's.
    nodes: list[str]
    links: list[tuple[Box, Box]]


@lru_cache(maxsize=1)
def _layout(state: State, _revision: int) -> _Layout:
    switches: dict[str, Box] = {}
    guids: dict[tuple[str, str], str] = {}
    names = set(state.nodes)
    for fabric in state.fabrics.values():
        topology, suffix = fabric.topology, "" if fabric is state.default else f" ({fabric.name})"
        tiers = {guid: switch.tier for guid, switch in topology.switches.items()} | _lost_tiers(fabric)
        switches |= {guid: Box(tier, fabric.switch_name(guid) + suffix) for guid, tier in tiers.items()}
        guids |= {(fabric.name, fabric.switch_name(guid)): guid for guid in tiers}
        # An agent's name for a node wins over the one in its adapters' descriptions.
        described = {adapter.node for adapter in topology.hosts if adapter.guid not in state.hosts.by_guid}
        names.update(filter(None, described) if topology.has_ports else topology.nodes)
        names.update(filter(None, (fabric.node_at(End(*end)) for end in fabric.lost_ends)))
    nodes = sorted(names)
    return _Layout(switches, guids, nodes, _plain_links(state, switches, nodes))


def _lost_tiers(fabric: Fabric) -> dict[str, int]:
    """Returns the tier of each switch that has left the topology, which is one above its lowest neighbour's."""
    known, tiers = fabric.topology.switches, defaultdict(list)
    for lost in fabric.lost_ends.values():
        if lost.name.switch and lost.end[0] not in known:
            far = End(*lost.peer)
            is_host = fabric.node_at(far) is not None
            tiers[lost.end[0]].append(0 if is_host else known[far.guid].tier + 1 if far.guid in known else 1)
    # A switch that took another's place has its name, and so its box.
    taken = {switch.name for switch in known.values()}
    return {guid: min(own) for guid, own in tiers.items() if fabric.switch_name(guid) not in taken}


def _plain_links(state: State, boxes: dict[str, Box], nodes: Sequence[str]) -> list[tuple[Box, Box]]:
    if len(boxes) + len(nodes) > MAX_PLAIN_LINKS:
        return []
    fabrics = state.fabrics.values()
    links = [
        (boxes[guid], boxes[up.guid])
        for f in fabrics
        for guid in f.topology.switches
        for up in f.topology.parents(guid)
    ]
    down = [
        (Box(NODE_TIER, name), boxes[leaf])
        for f in fabrics
        for name in nodes
        for leaf in dict.fromkeys(f.leaves_of(name))
    ]
    if len(links) + len(nodes) > MAX_PLAIN_LINKS:
        return []
    return links + down if len(links) + len(down) <= MAX_PLAIN_LINKS else links


def _box_of(layout: _Layout, end: LinkEnd | None) -> Box | None:
    if end and end.node:
        return Box(NODE_TIER, end.node)
    return layout.switches.get(end.guid or "") if end else None


def _link_from(layout: _Layout, fabric: Fabric, port_name: str) -> Link | None:
    owner, _, number = port_name.rpartition("/")
    if (guid := layout.guids.get((fabric.name, owner))) and number.isdecimal():
        return fabric.link(End(guid, int(number)))
    name, _, device = owner.rpartition("/")
    node = fabric.hosts.nodes.get(name)
    port = node.ports.get(f"{device}/{number}") if node else None
    return fabric.host_link(port) if port else None


def _marks(state: State, layout: _Layout, findings: Sequence[Finding]) -> Iterator[Mark]:
    def mark(role: Role, link: Link, note: str) -> Mark:
        ends = [box for end in (link.from_end, link.to_end) if (box := _box_of(layout, end))]
        return Mark(role=role, ends=ends, text=f"{link.label}{note}")

    for finding in findings:
        yield from (mark("fault", link, "") for link in finding.links if not finding.switches)
    for finding in findings:
        yield from (mark("lost", link, "") for link in finding.links if finding.switches)
    for finding in findings:
        fabric = state.fabrics.get(finding.fabric or "", state.default)
        for port_name, stall_ratio in finding.facts.stall_ratio_by_port.items():
            if waiting := _link_from(layout, fabric, port_name):
                yield mark("victim", waiting, f" waits {stall_ratio:.0%}")


def _switches(layout: _Layout, findings: Iterable[Finding]) -> list[Box]:
    names = ((finding.fabric or DEFAULT_FABRIC, name) for finding in findings for name in finding.switches or ())
    return [layout.switches[layout.guids[name]] for name in names if name in layout.guids]


def map_of(state: State, findings: Sequence[Finding], now: float) -> FabricMap:
    # What merely cannot be read is not drawn as a fault.
    unread = [finding for finding in findings if row_of(finding.kind).scope == "coverage"]
    serious = [finding for finding in findings if finding.is_serious and row_of(finding.kind).scope != "coverage"]
    layout, fresh = _layout(state, state.revision), {node.name for node in state.nodes.values() if node.stale_at > now}
    return FabricMap(
        boxes=[*layout.switches.values(), *(Box(NODE_TIER, name) for name in layout.nodes)],
        links=layout.links,
        unseen=[name for name in layout.nodes if name not in fresh],
        marks=list(islice(_marks(state, layout, serious), _MAX_MARKS)),
        at_fault=sorted({name for finding in serious for name in finding.nodes}),
        affected=sorted({name for finding in serious for name in finding.affected}),
        faulty_switches=_switches(layout, serious),
        unread_switches=_switches(layout, unread),
    )
