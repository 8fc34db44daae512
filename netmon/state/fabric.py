"""Everything known about a fabric, with the agents' ports joined to the topology."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from netmon.model.health import Link, LinkEnd
from netmon.model.links import guid_or_text
from netmon.state.tracks import HostTrack, NodeTrack, PortTrack, SwitchTrack
from netmon.topology.graph import End, Topology
from netmon.topology.routes import Routes

NO_TOPOLOGY = Topology("none", [])


class LostEnd(Struct):
    """One end of a cable that was in an earlier topology."""

    end: End
    peer: End
    name: LinkEnd


class Fabric:
    def __init__(self) -> None:
        self.nodes: dict[str, NodeTrack] = {}
        self.switch_ports: dict[End, SwitchTrack] = {}
        # What is not plainly well. A pass of the diagnosis starts from these, so a quiet fabric costs it little.
        self.unquiet_nodes: dict[str, NodeTrack] = {}
        self.unquiet_ports: dict[End, SwitchTrack] = {}
        self.switches_seen: dict[str, tuple[float, float]] = {}  # when each was read, and when that goes stale
        self.top_gbps: dict[str, float] = {}  # of any port, for each switch
        self.topology = NO_TOPOLOGY
        self.topology_revision = self.join_revision = 0  # for what keeps names that come from them
        self.routes = Routes()
        # A topology read after a cable died no longer has it, and its far end is worth remembering.
        self.lost_ends: dict[End, LostEnd] = {}
        self._hosts: dict[End, tuple[NodeTrack, HostTrack]] = {}
        self._ends: dict[HostTrack, End] = {}
        self._named_ends: dict[tuple[str | None, str], End] = {}
        self._named_leaves: dict[str, list[str]] = {}

    def set_topology(self, topology: Topology) -> None:
        for cable in self.topology.cables:
            for end, peer in ((cable.a, cable.b), (cable.b, cable.a)) if topology.peer(cable.a) is None else ():
                self.lost_ends[end] = LostEnd(end, peer, self.topology.link_end(end))
        self.lost_ends = {
            end: lost for end, lost in self.lost_ends.items() if not (topology.peer(end) or topology.peer(lost.peer))
        }
        self.topology = topology
        self.topology_revision += 1
        self._named_ends = {(a.node, f"{a.device}/{a.port}"): a.end for a in topology.hosts}
        self._hosts, self._ends, self._named_leaves = {}, {}, {}
        for adapter in sorted(topology.hosts, key=lambda a: (len(a.device or ""), a.device or "")):
            if adapter.node and (leaf := topology.switch_of(adapter.guid)):
                self._named_leaves.setdefault(adapter.node, []).append(leaf.guid)
        for node in self.nodes.values():
            self.join(node)

    def join(self, node: NodeTrack) -> None:
        """By GUID, since descriptions are often useless; by name only for a port that reports none."""
        before = [self._ends.get(track) for track in node.ports.values()]
        self.unjoin(node)
        for key, track in node.ports.items():
            guid = track.port.guid
            end = End(guid_or_text(guid), track.port.port) if guid else self._named_ends.get((node.name, key))
            if adapter := self.topology.adapters.get(end.guid) if end else None:
                end = adapter.end
            if end:
                self._hosts[end], self._ends[track] = (node, track), end
        self.join_revision += before != [self._ends.get(track) for track in node.ports.values()]

    def unjoin(self, node: NodeTrack) -> None:
        for track in node.ports.values():
            if end := self._ends.pop(track, None):
                self._hosts.pop(end, None)

    def end_of(self, track: HostTrack) -> End | None:
        return self._ends.get(track)

    def host_at(self, end: End) -> tuple[NodeTrack, HostTrack] | None:
        return self._hosts.get(end)

    def track_at(self, end: End) -> PortTrack[Any] | None:
        host = self._hosts.get(end)
        return host[1] if host else self.switch_ports.get(end)

    def peer(self, end: End) -> End | None:
        """Also across a cable that is down."""
        lost = self.lost_ends.get(end)
        return lost.peer if lost else self.topology.peer(end)

    def node_at(self, end: End) -> str | None:
        if host := self._hosts.get(end):
            return host[0].name
        if adapter := self.topology.adapters.get(end.guid):
            return adapter.node
        lost = self.lost_ends.get(end)
        return lost.name.node if lost and lost.name.node != end.guid else None

    def link_end(self, end: End) -> LinkEnd:
        if host := self._hosts.get(end):
            return _host_end(*host)
        lost = self.lost_ends.get(end)
        return lost.name if lost else self.topology.link_end(end)

    def link(self, end: End) -> Link:
        """The link that this port sends on."""
        peer = self.peer(end)
        return Link.between(self.link_end(end), self.link_end(peer) if peer else None)

    def host_link(self, node: NodeTrack, track: HostTrack) -> Link:
        end = self._ends.get(track)
        peer = self.peer(end) if end else None
        return Link.between(_host_end(node, track), self.link_end(peer) if peer else None)

    def leaves_of(self, name: str) -> list[str]:
        """The GUIDs of the switches that a node's compute ports hang from, in the order of the ports."""
        node = self.nodes.get(name)
        ends = [self._ends.get(t) for t in node.ports.values() if t.role == "compute"] if node else []
        peers = [peer.guid for end in ends if end and (peer := self.peer(end)) and peer.guid in self.topology.switches]
        if 0 < len(peers) < len(ends):
            return []  # with a gap, a later rail would be given the wrong leaf
        return peers or self._named_leaves.get(name) or [switch.guid for switch in self.topology.leaves_of(name)]


def _host_end(node: NodeTrack, track: HostTrack) -> LinkEnd:
    port = track.port
    return LinkEnd(node=node.name, device=port.device, port=port.port, guid=port.guid and guid_or_text(port.guid))
