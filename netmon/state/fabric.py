"""One named fabric: its topology, joined to the ports that agents and sweepers report."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from netmon.base.text import natural_key
from netmon.model.health import Finding, Link, LinkEnd
from netmon.model.report import DEFAULT_FABRIC
from netmon.model.roster import LostEnd
from netmon.state.hosts import Hosts
from netmon.state.nodes import HostPortState
from netmon.state.port_table import PortColumns
from netmon.state.ports import PortState
from netmon.state.switches import Switches
from netmon.state.window import SECONDS
from netmon.topology.graph import End, Topology
from netmon.topology.routes import Routes

NO_TOPOLOGY = Topology("none", [])


def lost_cables(before: Topology, lost_before: Iterable[LostEnd], after: Topology) -> list[LostEnd]:
    """Returns both ends of each cable that an earlier topology had, and that has left no cable in its place.

    A topology that is read after a cable died no longer shows it, and the finding must still name its far end.
    """
    gone = (cable for cable in before.cables if after.peer(cable.a) is None)
    lost = {entry.end: entry for entry in lost_before} | {
        end: LostEnd(tuple(end), tuple(peer), before.link_end(end))  # type: ignore[arg-type]
        for cable in gone
        for end, peer in ((cable.a, cable.b), (cable.b, cable.a))
    }
    return [entry for entry in lost.values() if not (after.peer(End(*entry.end)) or after.peer(End(*entry.peer)))]


class Fabric:
    """All fabrics share the nodes, the switches and the routes. A port's `fabric` column says where it belongs."""

    def __init__(self, name: str, number: int, hosts: Hosts, switches: Switches, routes: Routes) -> None:
        self.name, self.number, self.hosts, self.switches, self.routes = name, number, hosts, switches, routes
        self.set_cables(NO_TOPOLOGY, [])

    def set_cables(self, topology: Topology, lost: Iterable[LostEnd]) -> None:
        self.topology, self.lost_ends = topology, {entry.end: entry for entry in lost}
        self._lost_by_node: dict[str | None, list[End]] = {}
        for entry in self.lost_ends.values():
            self._lost_by_node.setdefault(entry.name.node, []).append(End(*entry.peer))
        self._lost_names = {entry.end[0]: entry.name.switch for entry in self.lost_ends.values() if entry.name.switch}

    @property
    def has_topology(self) -> bool:
        return self.topology.source != NO_TOPOLOGY.source

    def claim(self, finding: Finding) -> Finding:
        """Returns a finding as this fabric's, with an id that no other fabric's finding has."""
        suffix = "" if self.name == DEFAULT_FABRIC else f"@{self.name}"
        return replace(finding, id=finding.id + suffix, fabric=self.name)

    def is_swept(self, now: float) -> bool:
        ports = self.switches.columns
        return bool(((ports.stale_at > now) & (ports.fabric == self.number)).any())

    def sweep_seconds(self, now: float) -> float:
        """Returns the time between two sweeps, or 0 if there are none."""
        ports = self.switches.columns
        seconds = ports.slots[0][SECONDS][(ports.stale_at > now) & (ports.fabric == self.number)]
        return float(np.median(seconds)) if len(seconds) else 0.0

    def _waiting_rows(self, ports: PortColumns, now: float) -> list[int]:
        rows = np.flatnonzero(ports.waiting)
        found: list[int] = rows[
            (ports.fabric[rows] == self.number) & (ports.stale_at[rows] > now) & ports.is_up[rows]
        ].tolist()
        return found

    def waiting_switch_ports(self, now: float) -> Iterator[tuple[End, PortState]]:
        """Yields the fresh switch ports that waited within the window, or are busy and may have."""
        ports = self.switches.columns
        return ((self.switches.end_of(row), PortState(ports, row)) for row in self._waiting_rows(ports, now))

    def waiting_host_ports(self, now: float) -> Iterator[HostPortState]:
        rows = self._waiting_rows(self.hosts.columns, now)
        nodes, wanted = (
            map(self.hosts.by_number.__getitem__, np.unique(self.hosts.columns.owner[rows]).tolist()),
            set(rows),
        )
        return (port for node in nodes for port in node.ports.values() if port.row in wanted)

    def switch_name(self, guid: str) -> str:
        """Returns a switch's name, also after it has left the topology."""
        switch = self.topology.switches.get(guid)
        return switch.name if switch else self._lost_names.get(guid, guid)

    def switch_ends_of(self, node: str) -> list[End]:
        """Returns the switch ports that the topology shows, or showed, with a cable to a node of this name."""
        cabled = filter(None, (self.topology.peer(adapter.end) for adapter in self.topology.adapters_of(node)))
        return [*cabled, *self._lost_by_node.get(node, [])]

    def end_of(self, port: HostPortState) -> End | None:
        """Returns where a host port is. GUIDs decide, since descriptions are often useless; without one, names do."""
        if port.guid:
            adapter = self.topology.adapters.get(port.guid)
            return adapter.end if adapter else End(port.guid, port.port.port)
        named = (a for a in self.topology.adapters_of(port.node) if f"{a.device}/{a.port}" == port.key)
        return next((adapter.end for adapter in named), None)

    def host_at(self, end: End) -> HostPortState | None:
        if port := self.hosts.by_guid.get(end.guid):
            return port
        adapter = self.topology.adapters.get(end.guid)
        node = self.hosts.nodes.get(adapter.node) if adapter and adapter.node else None
        port = node.ports.get(f"{adapter.device}/{adapter.port}") if adapter and node else None
        return port if port and not port.guid else None

    def port_at(self, end: End) -> PortState | None:
        return self.switches.port(end) or self.host_at(end)

    def peer(self, end: End) -> End | None:
        """Returns the far end of a port's cable, also of one that is down."""
        lost = self.lost_ends.get(end)
        return End(*lost.peer) if lost else self.topology.peer(end)

    def node_at(self, end: End) -> str | None:
        if port := self.hosts.by_guid.get(end.guid):
            return port.node
        if adapter := self.topology.adapters.get(end.guid):
            return adapter.node
        lost = self.lost_ends.get(end)
        return lost.name.node if lost and lost.name.node != end.guid else None

    def link_end(self, end: End) -> LinkEnd:
        if port := self.host_at(end):
            return _host_end(port)
        lost = self.lost_ends.get(end)
        return lost.name if lost else self.topology.link_end(end)

    def link(self, end: End) -> Link:
        """Returns the link that this port sends on."""
        peer = self.peer(end)
        return Link.between(self.link_end(end), self.link_end(peer) if peer else None)

    def peer_of(self, port: HostPortState) -> End | None:
        end = self.end_of(port)
        return self.peer(end) if end else None

    def host_link(self, port: HostPortState) -> Link:
        peer = self.peer_of(port)
        return Link.between(_host_end(port), self.link_end(peer) if peer else None)

    def leaves_of(self, name: str) -> list[str]:
        """Returns the GUIDs of the switches that a node's compute ports hang from, in the order of the ports."""
        node, topology = self.hosts.nodes.get(name), self.topology
        peers = [self.peer_of(port) for port in node.ports.values() if port.role == "compute"] if node else []
        leaves = [peer.guid for peer in peers if peer and peer.guid in topology.switches]
        if leaves:
            return leaves if len(leaves) == len(peers) else []  # With a gap, a later rail would get the wrong leaf.
        adapters = sorted(topology.adapters_of(name), key=lambda adapter: natural_key(adapter.device))
        named = [leaf for adapter in adapters if (leaf := topology.switch_of(adapter.guid))]
        return [leaf.guid for leaf in named or topology.leaves_of(name)]


def _host_end(port: HostPortState) -> LinkEnd:
    return LinkEnd(node=port.node, device=port.port.device, port=port.port.port, guid=port.guid)
