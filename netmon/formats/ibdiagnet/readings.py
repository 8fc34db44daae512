"""Turns the tables of ibdiagnet's db_csv into what a sweep would have reported, and what an audit needs besides."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from netmon.formats.ibdiagnet.cabling import lanes_and_speed
from netmon.formats.ibdiagnet.database import Database, Row
from netmon.formats.port_counters import ERROR_NAMES, wide_error_bits
from netmon.model.counters import WAIT_32, WAIT_64
from netmon.model.inventory import Device, Totals
from netmon.model.links import PORT_STATES, link_gbps
from netmon.model.report import Subnet, SubnetManager, SwitchPort, SwitchSetup
from netmon.topology.graph import End, Topology

_MANAGER_STATES: dict[int | None, str] = {0: "inactive", 1: "discovering", 2: "standby", 3: "master"}
_PHYSICAL_STATES: dict[int | None, str] = {2: "Polling", 3: "Disabled", 5: "LinkUp"}
_TRAFFIC_COLUMNS = {
    "PortXmitDataExtended": "port_xmit_data",
    "PortRcvDataExtended": "port_rcv_data",
    "PortXmitWait": WAIT_32,
    "PortXmitWaitExt": WAIT_64,
}
_NOT_READ = 2**63  # ibdiagnet writes -1 or -2 for a counter that it could not read, and at times writes it unsigned.


def run_time(database: Database) -> float | None:
    """The date reads 2025-03-31 23:43:18 UTC +0000."""
    for row in database.rows("RUN_INFO"):
        words = (row.text("Date") or "").split()
        with suppress(ValueError):
            return max(datetime.strptime(" ".join([*words[:2], *words[-1:]]), "%Y-%m-%d %H:%M:%S %z").timestamp(), 0.0)
    return None


def _end(row: Row, topology: Topology) -> End:
    return End(row.guid() if row.guid() in topology.switches else row.guid("PortGUID"), row.port())


def _count(row: Row, column: str) -> int | None:
    count = row.number(column)
    return count if count is not None and 0 <= count < _NOT_READ else None


def _error_counts(row: Row) -> dict[str, int]:
    """The wide counter goes on where the narrow one sticks. But either may have been cleared without the other."""
    found = {}
    for column, name in ERROR_NAMES.items():
        if counts := [count for own in (column, f"{column}Ext") if (count := _count(row, own)) is not None]:
            found[name] = max(counts)
    return found


def port_totals(database: Database, topology: Topology) -> dict[End, Totals]:
    """PM_DELTA has what the counters rose by in the second or so for which ibdiagnet waits."""
    rises = {_end(row, topology): _error_counts(row) for row in database.rows("PM_DELTA")}
    counts = ((_end(row, topology), _error_counts(row)) for row in database.rows("PM_INFO"))
    return {
        end: Totals(own, frozenset(name for name, rise in rises.get(end, {}).items() if rise))
        for end, own in counts
        if own
    }


def switch_ports(database: Database, topology: Topology) -> Iterator[SwitchPort]:
    counters = {_end(row, topology): row for row in database.rows("PM_INFO")}
    for row in database.rows("PORTS"):
        if row.guid() not in topology.switches or not row.port():
            continue
        lanes, speed = lanes_and_speed(row)
        port = SwitchPort(guid=row.guid(), port=row.port(), state=PORT_STATES.get(row.number("PortState") or 0))
        port.phys_state = _PHYSICAL_STATES.get(row.number("PortPhyState"))
        if port.state != "DOWN":
            port.lanes, port.speed, port.rate_gbps = lanes, speed, link_gbps(lanes, speed)
        if own := counters.get(End(port.guid, port.port)):
            traffic = {name: _count(own, column) for column, name in _TRAFFIC_COLUMNS.items()}
            port.counters = _error_counts(own) | {name: count for name, count in traffic.items() if count is not None}
            wide = {name: _count(own, f"{column}Ext") or 0 for column, name in ERROR_NAMES.items()}
            port.counter_bits = wide_error_bits(wide)
        yield port


def _firmware(row: Row) -> str | None:
    for prefix in ("FWInfo_Extended_", "FWInfo_"):
        major, minor, patch = (row.number(prefix + part) or 0 for part in ("Major", "Minor", "SubMinor"))
        if major or minor or patch:
            return f"{major}.{minor}.{patch:04}"
    return None


def devices(database: Database, topology: Topology) -> Iterator[Device]:
    adapters = {adapter.node_guid: adapter for adapter in topology.hosts}
    for row in database.rows("NODES_INFO"):
        board_id, firmware = row.text("FWInfo_PSID"), _firmware(row)
        if not (board_id and firmware) or board_id == "UNKNOWN":
            continue
        if switch := topology.switches.get(row.guid()):
            yield Device(switch.name, board_id, firmware, is_switch=True)
        elif adapter := adapters.get(row.guid()):
            name = f"{adapter.node}/{adapter.device}" if adapter.device else row.guid()
            yield Device(name, board_id, firmware, node=adapter.node)


def subnet(database: Database, topology: Topology) -> Subnet:
    """A table that is absent was not asked for. AR_INFO has no row for a switch on which adaptive routing is off."""
    managers = [
        SubnetManager(
            guid=row.guid("PortGUID"),
            state=_MANAGER_STATES.get(row.number("SmState"), "silent"),
            priority=row.number("Priority"),
        )
        for row in database.rows("SM_INFO")
    ]
    adaptive = {row.guid() for row in database.rows("AR_INFO") if row.number("e")}
    switches = topology.switches if "AR_INFO" in database else ()
    return Subnet(
        managers=managers if "SM_INFO" in database else None,
        switches=[SwitchSetup(guid=guid, adaptive_routing=guid in adaptive) for guid in switches],
    )
