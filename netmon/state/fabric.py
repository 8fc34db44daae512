"""One named fabric: its topology, joined to the ports that agents and sweepers report."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from netmon.base.text import natural_key
from netmon.model.health import Finding, Link, LinkEnd
from netmon.model.report import DEFAULT_FABRIC
from netmon.model.roster import KnownSubnet, LostEnd
from netmon.state.clock import Stamp
from netmon.state.columns import Array
from netmon.state.hosts import Hosts
from netmon.state.nodes import HostPortState
from netmon.state.port_columns import PortColumns
from netmon.state.ports import PortState
from netmon.state.route_balance import RouteBalance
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

    def __init__(
        self, name: str, number: int, hosts: Hosts, switches: Switches, adapters: Switches, routes: Routes
    ) -> None:
        self.name, self.number, self.hosts, self.switches, self.routes = name, number, hosts, switches, routes
        self.adapters = adapters
        self.set_cables(NO_TOPOLOGY, [])
        self.subnet, self.route_balance = KnownSubnet(), RouteBalance()
        self.swept_at = self.swept_until = 0.0  # These are the newest sweep's time, and when that goes stale.
        self.swept_seconds = 0.0  # This counts the time for which sweeps have gone on.
        self._last_sweeps: dict[
            str, tuple[Stamp, float]
        ] = {}  # Each sweeper has its own count, or two would double it.
        self.has_new_ports = True  # Some switch ports are expected and have no time by which they are due.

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

    def note_sweep(self, sweeper: str, stamp: Stamp) -> None:
        """Starts the wait for the ports that no sweep has read. It begins with a sweep, since there may be none."""
        before, seconds = self._last_sweeps.get(sweeper, (stamp, self.swept_seconds))
        fresh_seconds = stamp.stale_at - stamp.seen_at
        if before.clock_id != stamp.clock_id or before.clock <= stamp.clock:
            if before.clock_id == stamp.clock_id and stamp.clock - before.clock < fresh_seconds:
                seconds += stamp.clock - before.clock
            else:  # A gap counts for less than one sweep, and it goes on from where the other sweepers are.
                seconds = max(self.swept_seconds, seconds + fresh_seconds / 4)
            self._last_sweeps[sweeper], self.swept_seconds = (stamp, seconds), max(self.swept_seconds, seconds)
        self.swept_at, self.swept_until = max(self.swept_at, stamp.seen_at), max(self.swept_until, stamp.stale_at)
        if self.has_new_ports:
            ports, self.has_new_ports = self.switches.table.in_use(), False
            is_new = (ports.fabric == self.number) & (ports.owner > 0) & (ports.due_seconds == 0)
            ports.due_seconds[is_new] = self.swept_seconds + fresh_seconds

    def expected_rows(self, is_wanted: Array) -> Array:
        """Returns those of the wanted switch ports that have a cable, and are not known to be down."""
        ports = self.switches.columns
        rows = np.flatnonzero(is_wanted & (ports.fabric[: len(is_wanted)] == self.number))
        # A port that only one wild report had is not missed.
        was_used = (ports.best_gbps[rows] > 0) & ((ports.observed_seconds[rows] > 0) | (ports.stale_at[rows] == 0))
        is_expected = (ports.is_cabled[rows] | was_used) & ~ports.is_retired[rows]
        is_expected &= ports.is_up[rows] | (ports.stale_at[rows] == 0)
        return np.compress(is_expected, rows)

    def overdue_rows(self) -> Array:
        """Returns the switch ports that the sweeps should have read by now, and have not."""
        due_seconds = self.switches.columns.due_seconds[: self.switches.table.size]
        return self.expected_rows((due_seconds > 0) & (due_seconds < self.swept_seconds))

    def awaited_rows(self) -> Array:
        """Returns the switch ports that have not been read since the start, and still have time."""
        ports = self.switches.table.in_use()
        return self.expected_rows(
            (ports.stale_at == 0) & ((ports.due_seconds == 0) | (ports.due_seconds >= self.swept_seconds))
        )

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

    def routes_adaptively(self, guid: str) -> bool | None:
        """Says whether a switch has adaptive routing on, or None if that is not known."""
        switch = self.switches.by_guid.get(guid)
        return switch.setup.adaptive_routing if switch and switch.setup else None

    def may_route(self, end: End, lid: int) -> bool:
        """False only if a switch is known to send a LID's traffic elsewhere. Adaptive routing overrides its table."""
        return self.routes.egress(end.guid, lid) in (None, end.port) or bool(self.routes_adaptively(end.guid))

    def cables_of(self, guid: str) -> dict[End, End]:
        """Returns the far end of each of a switch's cables, also of those that are down."""
        ends = (
            (End(guid, number) for number in self.switches.by_guid[guid].rows) if guid in self.switches.by_guid else ()
        )
        return {end: peer for end in ends if (peer := self.peer(end)) and self.topology.facing(end) != "sharp"}

    def nodes_below(self, guid: str) -> list[str]:
        """Returns the nodes whose traffic may go up through a switch."""
        topology, names, waiting, seen = self.topology, set(), [guid], {guid}
        while waiting:
            own = topology.switches.get(switch := waiting.pop())
            for peer in self.cables_of(switch).values():
                names.add(self.node_at(peer))
                # A switch that has left the topology has no tier, and is taken for a spine unless it had hosts.
                far = topology.switches.get(peer.guid)
                if far and peer.guid not in seen and (far.tier < own.tier if own else not self._has_hosts(switch)):
                    seen.add(peer.guid)
                    waiting.append(peer.guid)
        return sorted(filter(None, names))

    def _has_hosts(self, guid: str) -> bool:
        return any(map(self.node_at, self.cables_of(guid).values()))

    def switch_ends_of(self, node: str) -> list[End]:
        """Returns the switch ports that the topology shows, or showed, with a cable to a node of this name."""
        cabled = filter(None, (self.topology.peer(adapter.end) for adapter in self.topology.adapters_of(node)))
        own = self.hosts.nodes[node].ports.values() if node in self.hosts.nodes else ()
        return list(dict.fromkeys([*cabled, *self._lost_by_node.get(node, []), *filter(None, map(self.peer_of, own))]))

    def end_of(self, port: HostPortState) -> End | None:
        """Returns where a host port is. GUIDs decide, since descriptions are often useless. Failing that, names do."""
        if port.guid in self.topology.adapters:
            return self.topology.adapters[port.guid].end
        own = End(port.guid, port.port.port) if port.guid else None
        if own in self.lost_ends:
            return own
        # The topology may be older than an adapter that was replaced.
        ends = [a.end for a in self.topology.adapters_of(port.node) if f"{a.device}/{a.port}" == port.key]
        if port.former_guid and self.peer(former := End(port.former_guid, port.port.port)):
            ends.insert(0, former)
        return next((end for end in ends if end.guid not in self.hosts.by_guid), own)

    def host_at(self, end: End) -> HostPortState | None:
        if port := self.hosts.by_guid.get(end.guid):
            return port
        adapter = self.topology.adapters.get(end.guid)
        node = self.hosts.nodes.get(adapter.node) if adapter and adapter.node else None
        port = node.ports.get(f"{adapter.device}/{adapter.port}") if adapter and node else None
        port = self.hosts.by_former_guid.get(end.guid, port)
        return port if port and self.end_of(port) == end else None

    def has_agent(self, end: End, now: float) -> bool:
        """True if an agent reads an adapter's port. Its readings then count, and the sweeps' do not."""
        port = self.host_at(end)
        return port is not None and max(self.hosts.nodes[port.node].awaited_until, port.stale_at) > now

    def swept_adapter(self, end: End, now: float) -> PortState | None:
        """Returns an adapter's port if a sweep has read it lately, and no agent has."""
        port = self.adapters.port(end)
        return port if port and port.stale_at > now and not self.has_agent(end, now) else None

    def swept_adapter_rows(self, now: float) -> Array:
        ports = self.adapters.table.in_use()
        return np.flatnonzero((ports.stale_at > now) & (ports.fabric == self.number))

    def port_at(self, end: End) -> PortState | None:
        return self.switches.port(end) or self.host_at(end)

    def peer(self, end: End) -> End | None:
        """Returns the far end of a port's cable, also of one that is down."""
        lost = self.lost_ends.get(end)
        return End(*lost.peer) if lost else self.topology.peer(end)

    def node_at(self, end: End) -> str | None:
        if port := self.host_at(end):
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
