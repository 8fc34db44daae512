"""Queries a node's subnet management agent for its identity, its links and its forwarding table."""

from __future__ import annotations

import struct
from typing import NamedTuple

from netmon.base.text import printable
from netmon.model.links import PORT_STATES
from netmon.topology.routes import MAX_UNICAST_LID
from netmon_agent.sources.mad import Queries

SWITCH, ROUTER = 2, 3
LIDS_PER_BLOCK = 64
_DESCRIPTION, _NODE_INFO, _SWITCH_INFO, _PORT_INFO, _FORWARDING_TABLE = 0x10, 0x11, 0x12, 0x15, 0x19
_NODE = struct.Struct(">2xBB8x8s8s2xH4xB")
_PHYS_STATES = {
    1: "Sleep",
    2: "Polling",
    3: "Disabled",
    4: "PortConfigurationTraining",
    5: "LinkUp",
    6: "LinkErrorRecovery",
    7: "Phy Test",
}
_LANES = {1: 1, 2: 4, 4: 8, 8: 12, 16: 2}
_SPEEDS = {1: "SDR", 2: "DDR", 4: "QDR"}
_EXTENDED_SPEEDS = {1: "FDR", 2: "EDR", 4: "HDR", 8: "NDR"}


class NodeInfo(NamedTuple):
    type_: int
    port_count: int
    guid: str
    port_guid: str
    device_id: int
    port: int  # the port on which the query arrived


class Address(NamedTuple):
    """The LID and capabilities of an adapter's port, or of a switch's port 0, which apply to all the switch's ports."""

    lid: int
    extended_speeds: bool
    extended_speeds_2: bool


class LinkState(NamedTuple):
    state: str | None
    phys_state: str | None
    lanes: int | None = None
    speed: str | None = None

    @property
    def is_up(self) -> bool:
        return self.state not in (None, "DOWN")


def read_node(mad: Queries, route: bytes) -> NodeInfo | None:
    data = mad.subnet_get(route, _NODE_INFO)
    if data is None:
        return None
    type_, port_count, guid, port_guid, device_id, port = _NODE.unpack_from(data)
    return NodeInfo(type_, port_count, "0x" + guid.hex(), "0x" + port_guid.hex(), device_id, port)


def read_description(mad: Queries, route: bytes) -> str | None:
    data = mad.subnet_get(route, _DESCRIPTION)
    return None if data is None else printable(data.partition(b"\0")[0].decode(errors="replace").strip())


def read_address(mad: Queries, route: bytes, port: int) -> Address | None:
    data = mad.subnet_get(route, _PORT_INFO, port)
    if data is None:
        return None
    lid, mask, mask_2 = struct.unpack_from(">16xH2xI36xH", data)
    return Address(lid, bool(mask & 0x4000), bool(mask & 0x8000 and mask_2 & 0x0800))


def read_link(mad: Queries, route: bytes, port: int, address: Address) -> LinkState | None:
    data = mad.subnet_get(route, _PORT_INFO, port)
    if data is None:
        return None
    state, phys_state = PORT_STATES.get(data[32] & 15), _PHYS_STATES.get(data[33] >> 4)
    if state == "DOWN":  # its other fields mean nothing
        return LinkState(state, phys_state)
    if address.extended_speeds_2 and data[56] >> 5 & 3:
        speed = "XDR" if data[56] >> 5 & 3 == 1 else None
    elif address.extended_speeds and data[62] >> 4:
        speed = _EXTENDED_SPEEDS.get(data[62] >> 4)
    else:
        speed = _SPEEDS.get(data[35] >> 4)
    return LinkState(state, phys_state, _LANES.get(data[31]), speed)


def read_table(mad: Queries, route: bytes) -> bytes | None:
    """Returns a switch's egress port for each LID, or None if it does not answer."""
    info = mad.subnet_get(route, _SWITCH_INFO)
    if info is None:
        return None
    top = min(int.from_bytes(info[6:8], "big"), MAX_UNICAST_LID)
    table = b""
    for number in range(top // LIDS_PER_BLOCK + 1):
        block = mad.subnet_get(route, _FORWARDING_TABLE, number)
        if block is None:
            return None
        table += block
    return table[: top + 1]
