"""Parses UFM's telemetry, as Prometheus text (`/metrics`) or as CSV, from the primary or the secondary endpoint."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple

from netmon.base.errors import InputError
from netmon.formats.inputs import bad_line, numbered_lines
from netmon.formats.port_counters import ERROR_NAMES, TRAFFIC_NAMES, wide_error_bits
from netmon.formats.ufm_cables import CABLE_FIELDS, cable_reading
from netmon.model.counters import COUNTERS, WAIT_32, WAIT_64
from netmon.model.links import PORT_STATES, normal_guid
from netmon.model.report import CableReading, SwitchPort

# PortXmitDataExtended{source="0x0002c90300f172a0", node_guid="2c90300f172a0", port_num="2"} 85554128244 1628683905941
_SAMPLE = re.compile(r"\w+ ?\{(.*)\}\s+(\S+)(?:\s+(\d+))?")
_SAMPLE_NAME = re.compile(r"(\w+) ?\{")
_LABEL = re.compile(r'(\w+)="([^"]*)"')
_NUMBER = re.compile(r"\d{1,20}(?:\.\d{1,20})?(?:e\+?\d{1,2})?", re.IGNORECASE)
_WIDE_NAMES = {**ERROR_NAMES, **TRAFFIC_NAMES, "PortXmitWait": WAIT_64}
_NARROW_NAMES = {
    **dict.fromkeys(("link_down", "link_down_ib"), "link_downed"),
    "link_error_recovery_ib": "link_error_recovery",
    **{name.lower(): ours for name, ours in {**ERROR_NAMES, "PortXmitWait": WAIT_32}.items()},
}
# Where a row has several names for one counter, the last of them here is taken.
_NAMES = {
    **_NARROW_NAMES,
    "symbol_errors": "symbol_error",
    **{f"{name}{ending}".lower(): ours for ending in ("Ext", "Extended") for name, ours in _WIDE_NAMES.items()},
}
_WANTED = {*_NAMES, *CABLE_FIELDS, "logical_state", "device_id"}
_DATA = {"port_xmit_data": "port_xmit_packets", "port_rcv_data": "port_rcv_packets"}
_MAX_PACKET_WORDS = 1100  # a 4,096-byte payload and its headers
_MAX_ADAPTER_PORTS, _MAX_PLANES = 2, 4
_ADAPTER_IDS, _SHARP_ID = range(0x1003, 0x1100), 0xCF09
_BLUEFIELD_IDS = range(0xA2D0, 0xA2F0)

Row = dict[str, str]
Key = tuple[str, int]


class Sample(NamedTuple):
    time: float  # by UFM's clock
    port: SwitchPort  # Its data counters are in UFM's own unit.


class Telemetry(NamedTuple):
    samples: list[Sample]  # These are the switches' ports that have a counter.
    cables: list[tuple[float, CableReading]]  # These are the adapters' too, each with its time.
    skipped: list[str]  # Each says which line could not be read, and why.


def parse_ufm(text: str) -> Telemetry:
    """Raises InputError if no row can be read. An odd row costs only itself."""
    number, first = next(numbered_lines(text), (1, "the text is empty"))
    is_csv = "," in first and "{" not in first and not first.startswith("#")
    rows: dict[Key, tuple[float, Row]] = {}
    skipped: list[str] = []
    for row_number, row in _csv_rows(text, skipped) if is_csv else _prometheus_rows(text, skipped):
        try:
            key, seconds = _identity(row)
        except InputError as error:
            skipped.append(str(bad_line(row_number, str(error))))
            continue
        rows.setdefault(key, (seconds, {}))[1].update(row)
    switches, found = switches_among({key: row for key, (_, row) in rows.items()}), Telemetry([], [], skipped)
    has_counters = False
    for (guid, port), (seconds, row) in sorted(rows.items()):
        counters = {ours: n for name, ours in _NAMES.items() if name in row and (n := _number(row[name])) is not None}
        state, has_counters = _state(row), has_counters or bool(counters)
        if guid in switches and port and (counters or state):
            own = SwitchPort(guid=guid, port=port, state=state, counters=counters)
            own.counter_bits = _wide_bits(counters, row)
            found.samples.append(Sample(seconds, own))
        if port and (reading := cable_reading(row, guid if guid in switches else _port_guid(row, guid), port, state)):
            found.cables.append((seconds, reading))
    if not (has_counters or found.cables):
        expected = "expected UFM telemetry with counters such as PortXmitDataExtended"
        raise InputError(skipped[0]) if skipped else bad_line(number, expected, first)
    return found


def _prometheus_rows(text: str, skipped: list[str]) -> Iterator[tuple[int, Row]]:
    for number, line in numbered_lines(text):
        name = _SAMPLE_NAME.match(line)
        if not name or name[1].lower() not in _WANTED:
            continue
        if found := _SAMPLE.fullmatch(line):
            labels = {key.lower(): value for key, value in _LABEL.findall(found[1])}
            yield number, {**labels, name[1].lower(): found[2], "timestamp": found[3] or ""}
        else:
            skipped.append(str(bad_line(number, "a sample's line is damaged", line)))


def _csv_rows(text: str, skipped: list[str]) -> Iterator[tuple[int, Row]]:
    heading: list[str] = []
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        try:  # Each line is parsed alone, so that a stray quote cannot swallow the rows after it.
            cells = [cell.strip() for cell in next(csv.reader([line]), [])]
        except csv.Error as error:
            skipped.append(str(bad_line(number, str(error))))
            continue
        if not any(cells):
            continue
        if not heading or "node_guid" in line[:2000].lower():
            heading = [name.lower() for name in cells]
        elif len(cells) == len(heading):
            yield number, {name: cell for name, cell in zip(heading, cells, strict=True) if cell}
        else:
            skipped.append(str(bad_line(number, f"expected {len(heading)} columns, and found {len(cells)}")))


def _wide_bits(counters: dict[str, int], row: Row) -> dict[str, int]:
    """A counter under its narrow name that stands exactly at its top is stuck there."""
    bits = wide_error_bits(counters)
    wide = {ours for name, ours in _NAMES.items() if name in row and name not in _NARROW_NAMES} if bits else set()
    return {name: n for name, n in bits.items() if name in wide or counters[name] >> COUNTERS[name].bits}


def _identity(row: Row) -> tuple[Key, float]:
    port = _number(row.get("port_num") or row.get("port_number") or row.get("port"))
    stamp = _number(row.get("timestamp"))
    if "node_guid" not in row or port is None or port > 255 or not stamp:
        raise InputError("a sample needs node_guid, port_num and a timestamp")
    seconds = float(stamp)
    while seconds > 1e11:  # milliseconds in Prometheus text, microseconds in CSV
        seconds /= 1000
    return (normal_guid(row["node_guid"]), port), seconds


def _port_guid(row: Row, node_guid: str) -> str:
    try:
        return normal_guid(row.get("port_guid", node_guid))
    except InputError:
        return node_guid


def _state(row: Row) -> str | None:
    state = row.get("logical_state", "").upper()
    return state if state in PORT_STATES.values() else PORT_STATES.get(_number(state) or 0)


def switches_among(rows: Mapping[Key, Row]) -> set[str]:
    """UFM lists adapters too. Where it does not say which is which, an adapter is known by its few ports."""
    stated: dict[str, bool] = {}
    for (guid, _), row in rows.items():
        if guid not in stated and (is_switch := _says_switch(row)) is not None:
            stated[guid] = is_switch
    highest = dict(sorted(rows))
    # An XDR adapter has a port for each of its planes. No switch is that small beside one that is larger.
    most = _MAX_PLANES if max(highest.values(), default=0) > _MAX_PLANES else _MAX_ADAPTER_PORTS
    return {guid for guid, port in highest.items() if stated.get(guid, port > most)}


def _says_switch(row: Row) -> bool | None:
    kinds = {"switch": True, "sw": True, "host": False, "ca": False, "hca": False, "router": False}
    if (kind := row.get("node_type", "").lower()) in kinds:
        return kinds[kind]
    device = row.get("device_id", "").lower()
    number = int(device, 16) if re.fullmatch(r"0x[0-9a-f]{1,4}", device) else _number(device)
    if number:
        return not (number in _ADAPTER_IDS or number in _BLUEFIELD_IDS or number == _SHARP_ID)
    return True if "quantum" in device else False if "connect" in device or "bluefield" in device else None


def _number(text: str | None) -> int | None:
    """Returns a cell's value, or None if UFM did not read it: an empty cell, N/A, NaN, -1 or all ones."""
    value = int(Decimal(text)) if text and _NUMBER.fullmatch(text) else None
    return value if value is not None and value < (1 << 64) - 1 else None


def bytes_per_count(ports: Iterable[SwitchPort]) -> int | None:
    """Returns what one count of the data counters stands for, or None while they do not show it.

    NVIDIA's sample output counts 4-byte words, but its list of fields says bytes. Packets are whole words.
    """
    pairs = [(p.counters[data], p.counters.get(n)) for p in ports for data, n in _DATA.items() if p.counters.get(data)]
    if 10 * sum(data % 4 != 0 for data, _ in pairs) > len(pairs):  # In words, three in four would be like this.
        return 4
    is_too_large = any(packets and data > packets * _MAX_PACKET_WORDS for data, packets in pairs)
    return 1 if is_too_large or len({data for data, _ in pairs}) >= 32 else None


def data_to_words(port: SwitchPort) -> None:
    port.counters.update({data: port.counters[data] // 4 for data in _DATA if data in port.counters})
