"""The labels of nodes' and switches' series. They change seldom, so they are kept between scrapes."""

from __future__ import annotations

import re
from typing import NamedTuple
from weakref import WeakKeyDictionary

from netmon.collector.metrics.page import label_bytes
from netmon.collector.metrics.table import GPU, METRICS, NODE, PORT, SWITCH_PORT
from netmon.state.fabric import Fabric
from netmon.state.tracks import NodeTrack
from netmon.topology.graph import End


class PortLabels(NamedTuple):
    own: bytes
    info: bytes


class NodeLabels(NamedTuple):
    revision: tuple[int, int]
    own: bytes
    ports: dict[str, PortLabels]
    gpus: dict[int, bytes]


_nodes: WeakKeyDictionary[NodeTrack, NodeLabels] = WeakKeyDictionary()
_switch_ports: WeakKeyDictionary[Fabric, tuple[tuple[int, int], dict[End, PortLabels]]] = WeakKeyDictionary()


def _peer_name(fabric: Fabric, end: End | None) -> str:
    peer = fabric.peer(end) if end else None
    return fabric.link_end(peer).label if peer else ""


def node_labels(fabric: Fabric, node: NodeTrack) -> NodeLabels:
    revision, known = (fabric.topology_revision, node.revision), _nodes.get(node)
    if known and known.revision == revision:
        return known
    # Rails count a node's compute ports from 0, with mlx5_2 before mlx5_10.
    compute = [key for key, track in node.ports.items() if track.role == "compute"]
    compute.sort(key=lambda key: re.sub(r"\d+", lambda digits: digits[0].zfill(9), key))
    ports = {}
    for key, track in node.ports.items():
        own = (node.name, track.port.device, track.port.port, f"{node.name}/{key}")
        rail = compute.index(key) if key in compute else ""
        about = (track.role or "", rail, track.port.link_layer or "", _peer_name(fabric, fabric.end_of(track)))
        ports[key] = PortLabels(label_bytes(PORT, own), label_bytes(METRICS["netmon_port_info"].labels, own + about))
    gpus = {index: label_bytes(GPU, (node.name, index)) for index in node.gpus}
    _nodes[node] = NodeLabels(revision, label_bytes(NODE, [node.name]), ports, gpus)
    return _nodes[node]


def known_switch_labels(fabric: Fabric) -> dict[End, PortLabels]:
    """For the caller to fill with `switch_labels`."""
    revision, known = (fabric.topology_revision, fabric.join_revision), _switch_ports.get(fabric)
    if known is None or known[0] != revision:
        known = _switch_ports[fabric] = (revision, {})
    return known[1]


def switch_labels(fabric: Fabric, end: End) -> PortLabels:
    side = fabric.link_end(end)
    own = (side.switch or end.guid, end.port, side.label)
    about = (_peer_name(fabric, end), fabric.topology.facing(end) or "")
    return PortLabels(
        label_bytes(SWITCH_PORT, own), label_bytes(METRICS["netmon_switch_port_info"].labels, own + about)
    )
