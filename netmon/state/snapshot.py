"""A copy of part of the state that no longer changes, and is cheap to make and to send to another process.

The copy is only arrays and bytes. The process that opens it builds the objects, and so bears that cost.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from netmon.model.report import SwitchSetup
from netmon.model.roster import KnownNode, KnownSubnet, LostEnd
from netmon.model.thresholds import Thresholds
from netmon.state.columns import Array
from netmon.state.fabric import Fabric
from netmon.state.nodes import GpuState, Node
from netmon.state.port_columns import PortColumns
from netmon.state.state import State
from netmon.state.switches import Switches, SwitchState
from netmon.topology.graph import Topology
from netmon.topology.routes import Routes


class _NodeCopy(msgspec.Struct, array_like=True, gc=False):
    name: str
    known: bytes
    number: int
    rows: tuple[int, ...]
    seen_at: float
    stale_at: float
    jobs: tuple[str, ...]
    unanswered: tuple[str, ...]
    packed_report: bytes
    gpus: tuple[GpuState, ...]


@dataclass
class Snapshot:
    limits: Thresholds
    topologies: dict[tuple[str, int], Topology]  # The key is a fabric's name and number.
    lost_ends: bytes
    routes: Routes
    nodes: bytes
    host_rows: Array  # These are the rows that the host ports had in the state, in rising order.
    host_ports: PortColumns
    switches: bytes
    switch_ports: PortColumns
    adapters: bytes
    adapter_ports: PortColumns
    setups: bytes
    subnets: bytes

    def open(self, with_ports: bool = True) -> State:
        """Returns a state to read. It takes no reports.

        Without `with_ports` the ports are only in the columns, and their nodes and switches do not list them.
        """
        state = State(self.limits)
        state.routes.update(self.routes)
        lost_ends = msgspec.msgpack.decode(self.lost_ends, type=dict[str, list[LostEnd]])
        for (name, number), topology in self.topologies.items():
            state.fabric(name, number).set_cables(topology, lost_ends[name])
        hosts = state.hosts
        hosts.table.columns, hosts.table.size = self.host_ports, len(self.host_rows)

        new_rows = {old: new for new, old in enumerate(self.host_rows.tolist())}
        for copy in msgspec.msgpack.decode(self.nodes, type=list[_NodeCopy]):
            node = hosts.nodes[copy.name] = hosts.by_number[copy.number] = Node(copy.name, copy.number)
            node.seen_at, node.stale_at, node.jobs = copy.seen_at, copy.stale_at, copy.jobs
            node.unanswered, node.packed_report = copy.unanswered, copy.packed_report
            node.gpus = {gpu.index: gpu for gpu in copy.gpus}
            if with_ports:
                known = msgspec.json.decode(copy.known, type=KnownNode)
                node.nvlink_domain = known.nvlink_domain
                for row, entry in zip(copy.rows, known.ports, strict=True):
                    if row in new_rows:
                        hosts.attach(node, new_rows[row], entry.port)

        _open_switches(state.switches, self.switches, self.switch_ports, with_ports)
        _open_switches(state.adapters, self.adapters, self.adapter_ports, with_ports)
        state.switches.note_setups(msgspec.msgpack.decode(self.setups, type=list[SwitchSetup]))
        for name, subnet in msgspec.msgpack.decode(self.subnets, type=dict[str, KnownSubnet]).items():
            state.fabrics[name].subnet = subnet
        return state


def _open_switches(switches: Switches, packed: bytes, columns: PortColumns, with_ports: bool) -> None:
    switches.table.columns, switches.table.size = columns, len(columns.owner)
    for guid, number, fabric_number, seen_at, stale_at in msgspec.msgpack.decode(packed):
        switch = SwitchState(guid, number, fabric_number, {}, seen_at, stale_at)
        switches.by_guid[guid] = switches.by_number[number] = switch
    if with_ports:
        for row, (owner, number) in enumerate(zip(columns.owner.tolist(), columns.number.tolist(), strict=True)):
            switches.by_number[owner].rows[number] = row


def _pack_switches(switches: Sequence[SwitchState]) -> bytes:
    return msgspec.msgpack.encode([(s.guid, s.number, s.fabric, s.seen_at, s.stale_at) for s in switches])


def snapshot_of(
    state: State,
    fabrics: Sequence[Fabric],
    wanted_host_ports: Array | None = None,
    wanted_switch_ports: Array | None = None,
    wanted_nodes: Sequence[Node] | None = None,
    with_routes: bool = False,
    with_reports: bool = False,
) -> Snapshot:
    """Copies these fabrics. By default it takes all their ports, and the nodes that have one of them.

    The two `wanted` arrays say for each row of a table whether to copy it. `with_reports` adds each node's GPUs and
    its last report.
    """
    hosts, switches, numbers = state.hosts, state.switches, [fabric.number for fabric in fabrics]

    def rows_of(columns: PortColumns, wanted: Array | None) -> Array:
        return np.flatnonzero((columns.owner > 0) & np.isin(columns.fabric, numbers) & (wanted is None or wanted))

    host_rows = rows_of(hosts.columns, wanted_host_ports)
    if wanted_nodes is None:
        wanted_nodes = [hosts.by_number[number] for number in np.unique(hosts.columns.owner[host_rows]).tolist()]
    nodes = [
        _NodeCopy(
            node.name,
            hosts.remember(node),
            node.number,
            tuple([port.row for port in node.ports.values()]),
            *(node.seen_at, node.stale_at, node.jobs, node.unanswered),
            *((node.packed_report, tuple(node.gpus.values())) if with_reports else (b"", ())),
        )
        for node in wanted_nodes
    ]
    own_switches = [switch for switch in switches.by_guid.values() if switch.fabric in numbers]
    return Snapshot(
        limits=state.limits,
        topologies={(fabric.name, fabric.number): fabric.topology for fabric in fabrics},
        lost_ends=msgspec.msgpack.encode({fabric.name: list(fabric.lost_ends.values()) for fabric in fabrics}),
        routes=state.routes.only(switch.guid for switch in own_switches) if with_routes else Routes(),
        nodes=msgspec.msgpack.encode(nodes),
        host_rows=host_rows,
        host_ports=hosts.columns.take(host_rows),
        switches=_pack_switches(own_switches),
        switch_ports=switches.columns.take(rows_of(switches.columns, wanted_switch_ports)),
        adapters=_pack_switches([adapter for adapter in state.adapters.by_guid.values() if adapter.fabric in numbers]),
        adapter_ports=state.adapters.columns.take(rows_of(state.adapters.columns, None)),
        setups=msgspec.msgpack.encode([switch.setup for switch in own_switches if switch.setup]),
        subnets=msgspec.msgpack.encode({fabric.name: fabric.subnet for fabric in fabrics}),
    )
