"""Builds a topology from the tables NODES, PORTS and LINKS of ibdiagnet's db_csv."""

from __future__ import annotations

import re

from netmon.base.errors import InputError
from netmon.formats.ibdiagnet.database import Database, Row
from netmon.formats.inputs import bad_line
from netmon.formats.topology import TopologyFormat
from netmon.formats.wiring import NodeType, Wiring
from netmon.topology.graph import End, Topology

SOURCE = "ibdiagnet"
_TYPES: dict[int | None, NodeType] = {1: "adapter", 2: "switch", 3: "router"}
_LANES: dict[int | None, int] = {1: 1, 2: 4, 4: 8, 8: 12, 16: 2}
# LinkSpeedActv has a byte for each of PortInfo's speed fields. A port at an extended speed also sets QDR's bit.
_SPEED_BITS = {24: "XDR", 11: "NDR", 10: "HDR", 9: "EDR", 8: "FDR", 16: "FDR10", 2: "QDR", 1: "DDR", 0: "SDR"}


def lanes_and_speed(port: Row) -> tuple[int | None, str | None]:
    """Returns the active width and speed of a row of PORTS."""
    bits = port.number("LinkSpeedActv") or 0
    is_known = not bits & ~sum(1 << bit for bit in _SPEED_BITS)
    speed = next((name for bit, name in _SPEED_BITS.items() if is_known and bits >> bit & 1), None)
    return _LANES.get(port.number("LinkWidthActv")), speed


def topology_of(database: Database) -> Topology:
    for table in ("NODES", "PORTS", "LINKS"):
        if table not in database:
            raise InputError(f"this db_csv has no table {table}, so it does not show the cabling")
    wiring = Wiring()
    nodes = {row.guid(): row for row in database.rows("NODES")}
    ports = {End(row.guid(), row.port()): row for row in database.rows("PORTS")}
    for guid, node in nodes.items():
        if _type(node) == "switch":
            own = ports.get(End(guid, 0))
            wiring.add(node.line, "switch", End(guid, 0), node.text("NodeDesc") or "", own and own.number("LID"))
            switch = wiring.switches[guid]
            switch.device_id, switch.port_count = node.number("DeviceID"), node.port("NumPorts")
    for link in database.rows("LINKS"):
        sides = [End(link.guid(f"NodeGuid{side}"), link.port(f"PortNum{side}")) for side in (1, 2)]
        for side in sides:
            if side.guid not in nodes or side not in ports:
                raise bad_line(link.line, f"port {side.port} of {side.guid} is not in the tables NODES and PORTS")
        near, far = (_add(wiring, nodes[side.guid], ports[side]) for side in sides)
        wiring.connect_both(link.line, near, far, *lanes_and_speed(ports[sides[0]]))
    return wiring.topology(SOURCE)


def _type(node: Row) -> NodeType:
    if (found := _TYPES.get(node.number("NodeType"))) is None:
        raise bad_line(node.line, "NodeType in NODES is not 1, 2 or 3", node.text("NodeType") or "")
    return found


def _add(wiring: Wiring, node: Row, port: Row) -> End:
    if _type(node) == "switch":
        return End(node.guid(), port.port())
    end = End(port.guid("PortGuid"), port.port())
    return wiring.add(port.line, _type(node), end, node.text("NodeDesc") or "", port.number("LID"), node.guid())


MARK = re.compile(r"^START_(?:RUN_INFO|NODES)\b", re.MULTILINE)
FORMAT = TopologyFormat("one of ibdiagnet's files", MARK, lambda text: topology_of(Database(text)))
