"""Parses the port counters that `perfquery` and `ibqueryerrors` print."""

from __future__ import annotations

import re
from collections.abc import Mapping

from msgspec import Struct

from netmon.formats.inputs import bad_line, numbered_lines
from netmon.model.counters import COUNTERS, WAIT_32, WAIT_64
from netmon.model.links import normal_guid

# These map a counter's name in the InfiniBand specification to its name in sysfs.
ERROR_NAMES = {
    "SymbolErrorCounter": "symbol_error",
    "LinkErrorRecoveryCounter": "link_error_recovery",
    "LinkDownedCounter": "link_downed",
    "PortRcvErrors": "port_rcv_errors",
    "PortRcvRemotePhysicalErrors": "port_rcv_remote_physical_errors",
    "PortRcvSwitchRelayErrors": "port_rcv_switch_relay_errors",
    "PortXmitDiscards": "port_xmit_discards",
    "PortXmitConstraintErrors": "port_xmit_constraint_errors",
    "PortRcvConstraintErrors": "port_rcv_constraint_errors",
    "LocalLinkIntegrityErrors": "local_link_integrity_errors",
    "ExcessiveBufferOverrunErrors": "excessive_buffer_overrun_errors",
    "VL15Dropped": "VL15_dropped",
}
TRAFFIC_NAMES = {
    "PortXmitData": "port_xmit_data",
    "PortRcvData": "port_rcv_data",
    "PortXmitPkts": "port_xmit_packets",
    "PortRcvPkts": "port_rcv_packets",
}
_NAMES = {
    **ERROR_NAMES,
    **TRAFFIC_NAMES,
    "PortXmitWait": WAIT_32,
    "PortUnicastXmitPkts": "unicast_xmit_packets",
    "PortUnicastRcvPkts": "unicast_rcv_packets",
    "PortMulticastXmitPkts": "multicast_xmit_packets",
    "PortMulticastRcvPkts": "multicast_rcv_packets",
}
_NARROW_FULL = {name: (1 << COUNTERS[name].bits) - 1 for name in ERROR_NAMES.values()}
NARROW_TRAFFIC_BITS = dict.fromkeys(TRAFFIC_NAMES.values(), 32)
XMIT_WAIT_SUPPORTED = 1 << 12  # in the performance agent's CapabilityMask
_ALL_PORTS = 255

# # Port extended counters: Lid 41 port 1 (CapMask: 0x5300 CapMask2: 0x0000002)
# PortXmitData:....................123456789012
_HEADING = re.compile(r"# (.+?) counters: (?:Lid (\d{1,5})|.*?) port (\d{1,3})\b(?: \(CapMask: (0x[0-9a-fA-F]+))?")
_FIELD = re.compile(r"(\w+):\.*(\d{1,20}|0x[0-9a-fA-F]+)")
_FIELD_START = re.compile(r"\w+:\.")
#    GUID 0x2c90300000a10 port 5: [SymbolErrorCounter == 65535] [PortXmitData == 1800 (7.031KB)]
_VALUE = re.compile(r"\[(\w+) == (\d{1,20})(?: \([^()\]]*\))?\]")
_ERRORS_LINE = re.compile(r"GUID (0x[0-9a-fA-F]{1,16}) port (ALL|\d{1,3}):(.*)")
_ERRORS_TEXT = re.compile(r"^[ \t]*(?:Errors for |Data Counters for |GUID 0x|## Summary:)", re.MULTILINE)


class PortCounters(Struct, kw_only=True):
    """One port's counters. Each has its sysfs name if it has one, and otherwise the tool's name."""

    port: int
    guid: str | None = None
    lid: int | None = None
    counters: dict[str, int] = {}
    counter_bits: dict[str, int] = {}


def wide_error_bits(counters: Mapping[str, int]) -> dict[str, int]:
    """Returns the widths to report for error counters that are 64 bits wide.

    A width is given only once the count is so high that it would be mistaken for a saturated narrow counter.
    """
    return {name: 64 for name, full in _NARROW_FULL.items() if counters.get(name, 0) >= full}


def parse_counters(text: str) -> list[PortCounters]:
    """Parses the output of either tool. Rows that sum all the ports of a switch are left out."""
    ports = parse_ibqueryerrors(text) if _ERRORS_TEXT.search(text) else parse_perfquery(text)
    return [port for port in ports if port.port != _ALL_PORTS]


def parse_perfquery(text: str) -> list[PortCounters]:
    """Parses the output of perfquery. A failed query prints nothing, so empty text gives no ports."""
    blocks: list[tuple[int, re.Match[str], dict[str, int]]] = []
    for number, line in numbered_lines(text):
        if heading := _HEADING.match(line):
            blocks.append((number, heading, {}))
        elif (field := _FIELD.fullmatch(line)) and blocks:
            if "Select" not in field[1]:
                blocks[-1][2][_NAMES.get(field[1], field[1])] = int(field[2], 16 if "x" in field[2] else 10)
        elif _FIELD_START.match(line):
            raise bad_line(number, "a counter's line is damaged" if blocks else "a counter belongs to no port", line)
    if not blocks:
        for number, line in numbered_lines(text):
            raise bad_line(number, "expected the output of perfquery or ibqueryerrors", line)
    return [_perfquery_port(*block) for block in blocks]


def _perfquery_port(number: int, heading: re.Match[str], counters: dict[str, int]) -> PortCounters:
    if not counters or (heading[1] in ("Port", "Port extended") and "port_rcv_packets" not in counters):
        raise bad_line(number, "this port's counters are cut short", heading.string)
    port = PortCounters(lid=int(heading[2]) if heading[2] else None, port=int(heading[3]), counters=counters)
    if heading[1] == "Port extended":
        port.counter_bits = wide_error_bits(counters)
        if WAIT_32 in counters:
            counters[WAIT_64] = counters.pop(WAIT_32)
    elif heading[1] == "Port":
        port.counter_bits = dict(NARROW_TRAFFIC_BITS)
        if heading[4] and not int(heading[4], 16) & XMIT_WAIT_SUPPORTED:
            counters.pop(WAIT_32, None)  # perfquery prints 0 for a port that does not count it
    return port


def parse_ibqueryerrors(text: str) -> list[PortCounters]:
    """Parses the output of ibqueryerrors, which gives only the counters over their threshold, and not their widths."""
    ports = []
    for number, line in numbered_lines(text):
        if not line.startswith("GUID "):
            continue
        found = _ERRORS_LINE.fullmatch(line)
        if not found or _VALUE.sub("", found[3]).strip():
            raise bad_line(number, "a port's line is damaged", line)
        counters = {_NAMES.get(name, name): int(value) for name, value in _VALUE.findall(found[3])}
        port = _ALL_PORTS if found[2] == "ALL" else int(found[2])
        ports.append(PortCounters(guid=normal_guid(found[1]), port=port, counters=counters))
    return ports
