"""Reads ports' counters from their devices' performance management agents."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from netmon.formats.port_counters import NARROW_TRAFFIC_BITS, XMIT_WAIT_SUPPORTED, wide_error_bits
from netmon.model.counters import WAIT_32, WAIT_64
from netmon_agent.sources.mad import Channel, Query

_CLASS_PORT_INFO, _PORT_COUNTERS, _PORT_COUNTERS_EXTENDED = 0x01, 0x12, 0x1D


class _Layout:
    """Reads named big-endian fields, each given as its byte offset and its `struct` code, in ascending order."""

    def __init__(self, fields: Mapping[str, tuple[int, str]]) -> None:
        codes = ">"
        for offset, code in fields.values():
            codes += f"{offset - struct.calcsize(codes)}x{code}"
        self._names, self._struct = tuple(fields), struct.Struct(codes)

    def read(self, data: bytes) -> dict[str, int]:
        return dict(zip(self._names, self._struct.unpack_from(data), strict=False))


# These are the attributes PortCounters and PortCountersExtended, as the InfiniBand specification lays them out.
_BASIC_ERRORS = _Layout(
    {
        "symbol_error": (4, "H"),
        "link_error_recovery": (6, "B"),
        "link_downed": (7, "B"),
        "port_rcv_errors": (8, "H"),
        "port_rcv_remote_physical_errors": (10, "H"),
        "port_rcv_switch_relay_errors": (12, "H"),
        "port_xmit_discards": (14, "H"),
        "port_xmit_constraint_errors": (16, "B"),
        "port_rcv_constraint_errors": (17, "B"),
        "integrity_and_overrun": (19, "B"),  # two counters of four bits each
        "VL15_dropped": (22, "H"),
        WAIT_32: (40, "I"),
    }
)
_BASIC_TRAFFIC = _Layout(
    {
        "port_xmit_data": (24, "I"),
        "port_rcv_data": (28, "I"),
        "port_xmit_packets": (32, "I"),
        "port_rcv_packets": (36, "I"),
    }
)
_EXTENDED_TRAFFIC = _Layout(
    {
        "port_xmit_data": (8, "Q"),
        "port_rcv_data": (16, "Q"),
        "port_xmit_packets": (24, "Q"),
        "port_rcv_packets": (32, "Q"),
    }
)
_EXTENDED_ERRORS = _Layout(
    {
        "symbol_error": (72, "Q"),
        "link_error_recovery": (80, "Q"),
        "link_downed": (88, "Q"),
        "port_rcv_errors": (96, "Q"),
        "port_rcv_remote_physical_errors": (104, "Q"),
        "port_rcv_switch_relay_errors": (112, "Q"),
        "port_xmit_discards": (120, "Q"),
        "port_xmit_constraint_errors": (128, "Q"),
        "port_rcv_constraint_errors": (136, "Q"),
        "local_link_integrity_errors": (144, "Q"),
        "excessive_buffer_overrun_errors": (152, "Q"),
        "VL15_dropped": (160, "Q"),
        WAIT_64: (168, "Q"),
    }
)


class Abilities(NamedTuple):
    """The counters that a device supports."""

    wide_traffic: bool
    wait: bool
    wide_errors_and_wait: bool


class Reading(NamedTuple):
    counters: dict[str, int]  # These have their sysfs names.
    bits: dict[str, int]  # These are the widths that differ from those in the counter table.
    monotonic_seconds: float


def read_abilities(channel: Channel, lids: Sequence[int]) -> list[Abilities | None]:
    answers = channel.get([(lid, lid, _CLASS_PORT_INFO, 0) for lid in lids])
    return [_abilities(answer[0]) if answer else None for answer in answers]


def _abilities(data: bytes) -> Abilities:
    mask, mask_2 = struct.unpack_from(">2xHI", data)
    wide = bool(mask & (1 << 9 | 1 << 10))
    return Abilities(wide, bool(mask & XMIT_WAIT_SUPPORTED), wide and bool(mask_2 >> 5 & 2))


def read_counters(channel: Channel, ports: Sequence[tuple[int, int, Abilities]]) -> list[Reading | None]:
    """Each port is given as a LID, its number and its device's abilities."""
    queries: list[Query] = []
    for lid, port, abilities in ports:
        if abilities.wide_traffic:
            queries.append((lid, lid, _PORT_COUNTERS_EXTENDED, port))
        if not abilities.wide_errors_and_wait:
            queries.append((lid, lid, _PORT_COUNTERS, port))
    answers = iter(channel.get(queries))
    readings: list[Reading | None] = []
    for _, _, abilities in ports:
        first = next(answers)
        last = next(answers) if abilities.wide_traffic and not abilities.wide_errors_and_wait else first
        readings.append(_reading(abilities, first[0], last[0], first[1]) if first and last else None)
    return readings


def _reading(abilities: Abilities, traffic: bytes, errors: bytes, at: float) -> Reading:
    counters = (_EXTENDED_TRAFFIC if abilities.wide_traffic else _BASIC_TRAFFIC).read(traffic)
    if abilities.wide_errors_and_wait:
        counters |= _EXTENDED_ERRORS.read(errors)
        return Reading(counters, wide_error_bits(counters), at)
    counters |= _BASIC_ERRORS.read(errors)
    both = counters.pop("integrity_and_overrun")
    counters["local_link_integrity_errors"], counters["excessive_buffer_overrun_errors"] = divmod(both, 16)
    if not abilities.wait:
        del counters[WAIT_32]
    return Reading(counters, {} if abilities.wide_traffic else NARROW_TRAFFIC_BITS, at)
