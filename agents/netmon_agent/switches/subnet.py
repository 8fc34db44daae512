"""The attributes that a sweep reads from the devices' subnet management agents, and how each is laid out."""

from __future__ import annotations

import struct
from functools import lru_cache
from typing import NamedTuple

from netmon.base.text import printable
from netmon.model.links import PHYS_STATES, PORT_STATES
from netmon.topology.routes import MAX_UNICAST_LID

SWITCH, ROUTER = 2, 3
LIDS_PER_BLOCK = 64
DESCRIPTION, NODE_INFO, SWITCH_INFO, PORT_INFO, FORWARDING_TABLE, SM_INFO = 0x10, 0x11, 0x12, 0x15, 0x19, 0x20
_NODE = struct.Struct(">2xBB8x8s8s2xH4xB3s")
_LANES = {1: 1, 2: 4, 4: 8, 8: 12, 16: 2}
_SPEEDS = {1: "SDR", 2: "DDR", 4: "QDR"}
_EXTENDED_SPEEDS = {1: "FDR", 2: "EDR", 4: "HDR", 8: "NDR"}
_MANAGER_STATES = {1: "discovering", 2: "standby", 3: "master"}


class NodeInfo(NamedTuple):
    type_: int
    port_count: int
    guid: str
    port_guid: str
    device_id: int
    port: int  # The query arrived on this port.
    vendor_id: int

    @property
    def own_guid(self) -> str:
        """A switch is known by its node GUID, and each port of an adapter by its port GUID."""
        return self.guid if self.type_ == SWITCH else self.port_guid


class Address(NamedTuple):
    """The LIDs and capabilities of an adapter's port, or of a switch's port 0, which apply to all its ports."""

    lid: int  # It is 0 until a subnet manager gives one.
    master_lid: int
    has_manager: bool
    extended_speeds: bool
    extended_speeds_2: bool


class LinkState(NamedTuple):
    state: str | None
    phys_state: str | None
    is_up: bool = False
    lanes: int | None = None
    speed: str | None = None


def node_of(data: bytes) -> NodeInfo:
    type_, port_count, guid, port_guid, device_id, port, vendor = _NODE.unpack_from(data)
    guids = "0x" + guid.hex(), "0x" + port_guid.hex()
    return NodeInfo(type_, port_count, *guids, device_id, port, int.from_bytes(vendor, "big"))


def text_of(data: bytes) -> str:
    return printable(data.partition(b"\0")[0].decode(errors="replace").strip())


def address_of(data: bytes) -> Address:
    lid, master_lid, mask, mask_2 = struct.unpack_from(">16xHHI36xH", data)
    lid, master_lid = (own if own <= MAX_UNICAST_LID else 0 for own in (lid, master_lid))  # 65535 also means none.
    return Address(lid, master_lid, bool(mask & 0x2), bool(mask & 0x4000), bool(mask & 0x8000 and mask_2 & 0x0800))


def link_of(data: bytes, address: Address) -> LinkState:
    extended = data[62] >> 4 if address.extended_speeds else 0
    extended_2 = data[56] >> 5 & 3 if address.extended_speeds_2 else 0
    return _link(data[32] & 15, data[33] >> 4, data[31], data[35] >> 4, extended, extended_2)


@lru_cache(maxsize=256)
def _link(state: int, phys_state: int, width: int, speed: int, extended: int, extended_2: int) -> LinkState:
    states = PORT_STATES.get(state), PHYS_STATES.get(phys_state)
    if states[0] == "DOWN":  # Its other fields mean nothing.
        return LinkState(*states)
    if extended_2:
        name = "XDR" if extended_2 == 1 else None
    else:
        name = _EXTENDED_SPEEDS.get(extended) if extended else _SPEEDS.get(speed)
    return LinkState(*states, states[0] is not None, _LANES.get(width), name)


def top_lid_of(switch_info: bytes) -> int:
    return min(int.from_bytes(switch_info[6:8], "big"), MAX_UNICAST_LID)


def manager_of(sm_info: bytes) -> tuple[str, int]:
    """Returns a subnet manager's state and its priority."""
    priority, state = divmod(sm_info[20], 16)
    return _MANAGER_STATES.get(state, "inactive"), priority
