"""What the page's map shows: switches by tier, nodes, and the links that findings name."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Literal

from msgspec import Struct

from netmon.model.health import Finding, Link, LinkEnd
from netmon.state.fabric import Fabric
from netmon.topology.graph import End, Topology

# More lines than this are a grey smear, so a larger fabric shows only the links that findings name.
MAX_PLAIN_LINKS = 400
_MAX_MARKS = 200
NODE_TIER = -1


class Box(Struct, frozen=True, array_like=True):
    tier: int
    name: str


class Mark(Struct, kw_only=True):
    role: Literal["fault", "victim"]
    ends: list[Box]
    text: str


class FabricMap(Struct, kw_only=True):
    boxes: list[Box]
    links: list[tuple[Box, Box]]  # empty where there are too many to draw
    unseen: list[str]  # nodes with no fresh report
    marks: list[Mark]
    at_fault: list[str]
    affected: list[str]


@lru_cache(maxsize=1)
def _switch_boxes(topology: Topology) -> dict[str, Box]:
    return {guid: Box(switch.tier, switch.name) for guid, switch in topology.switches.items()}


@lru_cache(maxsize=1)
def _guids_by_name(topology: Topology) -> dict[str, str]:
    return {switch.name: guid for guid, switch in topology.switches.items()}


@lru_cache(maxsize=1)
def _switch_links(topology: Topology) -> list[tuple[Box, Box]]:
    boxes = _switch_boxes(topology)
    return [(box, boxes[parent.guid]) for guid, box in boxes.items() for parent in topology.parents(guid)]


def _plain_links(fabric: Fabric, nodes: Sequence[str]) -> list[tuple[Box, Box]]:
    boxes, links = _switch_boxes(fabric.topology), _switch_links(fabric.topology)
    if len(links) + len(nodes) > MAX_PLAIN_LINKS:
        return []
    down = [(Box(NODE_TIER, name), boxes[leaf]) for name in nodes for leaf in dict.fromkeys(fabric.leaves_of(name))]
    return links + down if len(links) + len(down) <= MAX_PLAIN_LINKS else links


def _box_of(fabric: Fabric, end: LinkEnd | None) -> Box | None:
    if end and end.node:
        return Box(NODE_TIER, end.node)
    return _switch_boxes(fabric.topology).get(end.guid or "") if end else None


def _link_from(fabric: Fabric, port_name: str) -> Link | None:
    owner, _, port = port_name.rpartition("/")
    if (guid := _guids_by_name(fabric.topology).get(owner)) and port.isdecimal():
        return fabric.link(End(guid, int(port)))
    name, _, device = owner.rpartition("/")
    node = fabric.nodes.get(name)
    track = node.ports.get(f"{device}/{port}") if node else None
    return fabric.host_link(node, track) if node and track else None


def _marks(fabric: Fabric, findings: Sequence[Finding]) -> Iterator[Mark]:
    def mark(role: Literal["fault", "victim"], link: Link, note: str) -> Mark:
        ends = [box for end in (link.from_end, link.to_end) if (box := _box_of(fabric, end))]
        return Mark(role=role, ends=ends, text=f"{link.label}{note}")

    for finding in findings:
        yield from (mark("fault", link, "") for link in finding.links)
    for finding in findings:
        stalls = finding.evidence.get("congestion", finding.evidence).get("stall_ratio_by_port", {})
        for port_name, stall_ratio in stalls.items():
            if waiting := _link_from(fabric, port_name):
                yield mark("victim", waiting, f" waits {stall_ratio:.0%}")


def map_of(fabric: Fabric, findings: Sequence[Finding], now: float) -> FabricMap:
    serious = [finding for finding in findings if finding.severity != "info" and finding.kind != "node_stale"]
    # An agent's name for a node wins over the one in its adapters' descriptions.
    cabled = (fabric.node_at(adapter.end) for adapter in fabric.topology.hosts)
    nodes = sorted({*fabric.nodes, *(filter(None, cabled) if fabric.topology.has_ports else fabric.topology.nodes)})
    return FabricMap(
        boxes=[*_switch_boxes(fabric.topology).values(), *(Box(NODE_TIER, name) for name in nodes)],
        links=_plain_links(fabric, nodes),
        unseen=[name for name in nodes if name not in fabric.nodes or fabric.nodes[name].stale_at <= now],
        marks=list(islice(_marks(fabric, serious), _MAX_MARKS)),
        at_fault=sorted({name for finding in serious for name in finding.nodes}),
        affected=sorted({name for finding in serious for name in finding.affected}),
    )
