"""Everything that is known: the nodes, the switches, the fabrics that they make up, and who sends reports."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace

from netmon.base.errors import InputError
from netmon.model.report import DEFAULT_FABRIC
from netmon.model.roster import Context, KnownSubnet, KnownSwitch, LostEnd, Sweeper
from netmon.model.thresholds import Thresholds
from netmon.state.cables import Cables
from netmon.state.expectations import Requirements
from netmon.state.fabric import NO_TOPOLOGY, Fabric
from netmon.state.hosts import Hosts
from netmon.state.jobs import Jobs
from netmon.state.nodes import HostPortState, Node
from netmon.state.switches import Switches, SwitchState
from netmon.state.twins import Twins
from netmon.topology.graph import End, Topology
from netmon.topology.routes import Routes

T = TypeVar("T")
MAX_FABRICS = 64
UNNAMED_PREFIX = "unnamed-"  # A second subnet that came with no name of its own gets one that starts like this.


class State:
    def __init__(self, limits: Thresholds, started_at: float = 0.0, requirements: Requirements | None = None) -> None:
        self.limits, self.started_at = limits, started_at
        self.hosts, self.switches = Hosts(limits, requirements or Requirements()), Switches(limits)
        self.adapters = Switches(
            limits
        )  # Each adapter port that only the sweeps read is kept like a switch of one port.
        self.routes, self.jobs = Routes(), Jobs()
        self.cables = Cables()
        self.twins = Twins(limits.stale_seconds)
        self.sweepers: dict[tuple[str, str], Sweeper] = {}  # The key is a node's name and a fabric's.
        self.fabrics: dict[str, Fabric] = {}
        self._by_number: dict[int, Fabric] = {}
        self.default = self.fabric(DEFAULT_FABRIC)  # It holds every port that no topology or sweeper places.
        self.revision = 0  # It rises whenever a port may have a new name, role or far end.
        self._derived: tuple[int, dict[Hashable, Any]] = 0, {}

    @property
    def nodes(self) -> dict[str, Node]:
        return self.hosts.nodes

    @property
    def lost_cables(self) -> list[LostEnd]:
        return [entry for fabric in self.fabrics.values() for entry in fabric.lost_ends.values()]

    @property
    def subnets(self) -> dict[str, KnownSubnet]:
        return {name: fabric.subnet for name, fabric in self.fabrics.items() if fabric.subnet.seen_at}

    def derived(self, compute: Callable[..., T], *arguments: Hashable) -> T:
        """Returns a function's result, which is kept until a port's name, role or far end may have changed."""
        if self._derived[0] != self.revision:
            self._derived = self.revision, {}
        results, key = self._derived[1], (compute, *arguments)
        result: T = results[key] if key in results else results.setdefault(key, compute(*arguments))
        return result

    def is_silent(self, name: str, now: float) -> bool:
        """True if a node's agent has no fresh report, and is not awaited after a restart of the collector."""
        node = self.nodes[name]
        return max(node.stale_at, node.awaited_until) <= now

    def remember_switch(self, switch: SwitchState) -> KnownSwitch:
        return self.switches.remember(switch, self._by_number[switch.fabric].name)

    def remember_adapter(self, adapter: SwitchState) -> KnownSwitch:
        return replace(self.adapters.remember(adapter, self._by_number[adapter.fabric].name), is_adapter=True)

    def _drop_adapters(self, fabric: Fabric) -> None:
        """Drops the swept adapters that have left a fabric's topology."""
        own = (adapter for adapter in self.adapters.by_guid.values() if adapter.fabric == fabric.number)
        self.adapters.remove([adapter for adapter in own if adapter.guid not in fabric.topology.adapters])

    def fabric(self, name: str, number: int | None = None) -> Fabric:
        """Returns the fabric of that name, and adds it if it is new."""
        if name not in self.fabrics:
            if len(self.fabrics) >= MAX_FABRICS:
                raise InputError(f"this collector already has {MAX_FABRICS} fabrics")
            number = min(set(range(MAX_FABRICS)) - self._by_number.keys()) if number is None else number
            self.fabrics[name] = self._by_number[number] = Fabric(
                name, number, self.hosts, self.switches, self.adapters, self.routes
            )
        return self.fabrics[name]

    def fabric_numbered(self, number: int) -> Fabric:
        return self._by_number[number]

    def fabric_of(self, port: HostPortState) -> Fabric:
        return self._by_number[port.columns.fabric[port.row]]

    def fabric_with(self, guid: str) -> Fabric:
        """Returns the fabric of the switch or the adapter's port that has this GUID, or else the default one."""
        if switch := self.switches.by_guid.get(guid):
            return self._by_number[switch.fabric]
        return next((own for own in self.fabrics.values() if guid in own.topology.adapters), self.default)

    def compute_fabric(self, names: Sequence[str]) -> Fabric:
        """Returns the fabric that carries these nodes' jobs, going by their compute ports or else their names."""
        candidates = dict(self.fabrics)
        for node in filter(None, map(self.nodes.get, names)):
            for port in node.ports.values():
                if (fabric := self.fabric_of(port)).leaves_of(node.name):
                    if port.role == "compute":
                        return fabric
                    candidates.pop(fabric.name, None)
        return next((f for f in candidates.values() if any(map(f.topology.leaves_of, names))), self.default)

    def place(self, node: Node) -> None:
        """Puts each of a node's ports into the fabric whose topology shows it. One that none shows stays as it is."""
        self.revision += 1
        for port in node.ports.values() if len(self.fabrics) > 1 else ():
            for fabric in self.fabrics.values():
                if fabric.peer_of(port) or (not fabric.topology.has_ports and fabric.topology.leaves_of(node.name)):
                    self.hosts.columns.fabric[port.row] = fabric.number
                    break

    def set_topology(self, fabric: Fabric, topology: Topology, lost: Iterable[LostEnd]) -> None:
        """Replaces a fabric's topology. From now on each cabled switch port in it is expected to be read."""
        self.revision += 1
        fabric.set_cables(topology, lost)
        self._drop_adapters(fabric)
        switches, cabled = self.switches, []
        for guid in topology.switches if topology.has_ports else ():
            switch = switches.get_or_add(guid, fabric.number)
            switches.move(switch, fabric.number)
            cabled += switches.rows_of(switch, topology.cabled_ports(guid))
        for guid, number in fabric.lost_ends:
            if guid in switches.by_guid:
                cabled += switches.rows_of(switches.by_guid[guid], [number])
        columns, is_own = switches.columns, switches.columns.fabric == fabric.number
        was_cabled = is_own & columns.is_cabled
        columns.is_cabled[is_own], columns.is_cabled[cabled] = False, True
        for adapter in [adapter for adapter in topology.adapters.values() if adapter.kind == "sharp"]:
            if (inside := topology.peer(adapter.end)) and inside.guid in switches.by_guid:
                columns.is_cabled[switches.by_guid[inside.guid].rows[inside.port]] = False
        if topology.has_ports:  # Their cables have moved to other ports, or to a switch that replaces theirs.
            switches.retire(np.flatnonzero(was_cabled & ~columns.is_cabled))
        fabric.has_new_ports = True
        never_read = (s for s in switches.by_guid.values() if s.fabric == fabric.number and not s.seen_at)
        switches.remove(
            [switch for switch in never_read if fabric.switch_name(switch.guid) == switch.guid not in topology.switches]
        )

        if topology.has_ports:
            ports = [port for adapter in topology.hosts if (port := fabric.host_at(adapter.end))]
        else:
            ports = [port for name in topology.nodes if name in self.nodes for port in self.nodes[name].ports.values()]
        self.hosts.columns.fabric[[port.row for port in ports]] = fabric.number

    def dissolve(self, fabric: Fabric, heir: Fabric) -> None:
        """Gives a fabric's ports to another one, and drops its topology. The default fabric remains, empty."""
        self.revision += 1
        for switch in self.switches.by_guid.values():
            if switch.fabric == fabric.number:
                self.switches.move(switch, heir.number)
        if fabric is not self.default:
            self.hosts.columns.fabric[self.hosts.columns.fabric == fabric.number] = self.default.number
            del self.fabrics[fabric.name], self._by_number[fabric.number]
        fabric.set_cables(NO_TOPOLOGY, [])
        fabric.subnet = KnownSubnet()
        self._drop_adapters(fabric)
        self.sweepers = {key: sweeper for key, sweeper in self.sweepers.items() if sweeper.fabric != fabric.name}

    def restore(self, context: Context) -> None:
        """Takes over what was remembered. Call it after the topologies are set.

        Each node and sweeper has its usual time to report again, unless it was overdue already.
        """
        stale = [finding for finding in context.findings if finding.kind == "node_stale"]
        stale_ids, stale_nodes = {f.id.partition("@")[0] for f in stale}, {name for f in stale for name in f.nodes}
        for known in sorted(context.nodes, key=lambda known: known.seen_at):
            self.place(node := self.hosts.recall(known, self.started_at))
            node.awaited_until = 0.0 if node.name in stale_nodes else self.started_at + self.limits.stale_seconds
        for sweeper in context.sweepers:
            if f"node_stale:{sweeper.node}/sweeper" not in stale_ids:
                sweeper.awaited_until = self.started_at + sweeper.stale_at - sweeper.seen_at
            self.sweepers[sweeper.node, self.fabric(sweeper.fabric).name] = sweeper
        for switch in context.switches:
            table = self.adapters if switch.is_adapter else self.switches
            table.recall(switch, self.fabric(switch.fabric).number, self.started_at)
        for name, subnet in context.subnets.items():
            self.fabric(name).subnet = subnet
        for owner, ends in context.cables.items():
            self.cables.recall(owner, ends)
        self._restore_lost_cables(context.lost_cables)

    def _restore_lost_cables(self, entries: Iterable[LostEnd]) -> None:
        known, lost = self.switches.by_guid, {fabric: [*fabric.lost_ends.values()] for fabric in self.fabrics.values()}
        for entry in entries:
            number = next((known[guid].fabric for guid, _ in (entry.end, entry.peer) if guid in known), 0)
            lost[self._by_number[number]].append(entry)
            if entry.name.switch:
                rows = self.switches.rows_of(self.switches.get_or_add(entry.end[0], number), [entry.end[1]])
                self.switches.columns.is_cabled[rows] = True
        for fabric, own in lost.items():
            fabric.set_cables(fabric.topology, own)

    def switches_named(self, name: str) -> set[str]:
        """Returns the GUIDs of the switches that have this name or GUID in any fabric, now or before."""
        found = {name} & self.switches.by_guid.keys()
        for fabric in self.fabrics.values():
            found |= {guid for guid, switch in fabric.topology.switches.items() if switch.name == name}
            found |= {guid for (guid, _), entry in fabric.lost_ends.items() if entry.name.switch == name}
        return found

    def check_unique_switch(self, name: str, remedy: str) -> None:
        """Raises InputError if several fabrics have a switch of this name."""
        known = filter(None, map(self.switches.by_guid.get, self.switches_named(name) if len(self.fabrics) > 1 else ()))
        if len(fabrics := sorted({self._by_number[switch.fabric].name for switch in known})) > 1:
            raise InputError(f"the fabrics {' and '.join(fabrics)} each have a switch called {name}: {remedy}")

    def forget(self, name: str, keeps_cables: bool = False) -> bool:
        """Drops the node, sweeper, switches and fabric of that name. Returns False if there was none."""
        self.revision += 1
        guids, is_known = self.switches_named(name), name in self.nodes or name in (n for n, _ in self.sweepers)
        if fabric := self.fabrics.get(name):
            guids |= {guid for guid, switch in self.switches.by_guid.items() if switch.fabric == fabric.number}
            is_known |= fabric is not self.default or bool(fabric.topology.switches)
        for own in self.fabrics.values() if fabric is None and not keeps_cables else ():
            is_known |= self._forget_cables(own, name, guids)
        known_switches = [self.switches.by_guid[guid] for guid in guids if guid in self.switches.by_guid]
        self.switches.remove(known_switches)
        if fabric:
            self.dissolve(fabric, self.default)
            self.routes.drop(guids)
        if name in self.nodes:
            self.hosts.remove(self.nodes[name])
        self.sweepers = {key: sweeper for key, sweeper in self.sweepers.items() if sweeper.node != name}
        self.cables.forget([name, *guids])
        self.twins.forget(name)
        self.jobs.forget(name)
        return is_known or bool(known_switches)

    def _forget_cables(self, fabric: Fabric, name: str, guids: set[str]) -> bool:
        """Gives up the cables of a node or of some switches, even while the topology still shows them."""
        ends = fabric.switch_ends_of(name)
        for switch in filter(None, map(self.switches.by_guid.get, guids)):
            ends += filter(None, (fabric.peer(End(switch.guid, number)) for number in switch.rows))
        known = [(self.switches.by_guid.get(end.guid), end.port) for end in ends]
        self.switches.retire([switch.rows[number] for switch, number in known if switch and number in switch.rows])
        gone = [lost for end, lost in fabric.lost_ends.items() if name in (lost.name.node, end[0]) or end[0] in guids]
        dropped = {end for lost in gone for end in (lost.end, lost.peer)}
        fabric.set_cables(fabric.topology, [lost for end, lost in fabric.lost_ends.items() if end not in dropped])
        return bool(ends or gone)
