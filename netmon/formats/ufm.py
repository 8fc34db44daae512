"""Parses UFM's telemetry, as Prometheus text (`/metrics`) or as CSV (`/csv/metrics`)."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from netmon.base.errors import InputError
from netmon.formats.inputs import bad_line, numbered_lines
from netmon.formats.port_counters import ERROR_NAMES, TRAFFIC_NAMES, wide_error_bits
from netmon.model.counters import WAIT_64
from netmon.model.links import PORT_STATES, normal_guid
from netmon.model.report import SwitchPort

# PortXmitDataExtended{source="0x0002c90300f172a0", node_guid="2c90300f172a0", port_num="2"} 85554128244 1628683905941
_SAMPLE = re.compile(r"\w+ ?\{(.*)\}\s+(\S+)(?:\s+(\d+))?")
_SAMPLE_NAME = re.compile(r"(\w+) ?\{")
_LABEL = re.compile(r'(\w+)="([^"]*)"')
_NUMBER = re.compile(r"\d{1,20}(?:\.\d{1,20})?(?:e\+?\d{1,2})?", re.IGNORECASE)
_NAMES = {
    f"{name}Extended".lower(): ours for name, ours in {**ERROR_NAMES, **TRAFFIC_NAMES, "PortXmitWait": WAIT_64}.items()
}
_DATA = {"port_xmit_data": "port_xmit_packets", "port_rcv_data": "port_rcv_packets"}
_MAX_PACKET_WORDS = 1100  # a 4,096-byte payload and its headers
_MAX_ADAPTER_PORTS = 2

Row = tuple[int, dict[str, str]]


class Sample(NamedTuple):
    time: float  # by UFM's clock
    port: SwitchPort


def parse_ufm(text: str) -> list[Sample]:
    """Returns a sample for each switch port. UFM also lists adapters, which are recognised by having few ports."""
    number, first = next(numbered_lines(text), (1, "the text is empty"))
    is_csv = "," in first and "{" not in first and not first.startswith("#")
    samples: dict[tuple[str, int], Sample] = {}
    for row_number, row in _csv_rows(text) if is_csv else _prometheus_rows(text):
        try:
            _take(row, samples)
        except InputError as error:
            raise bad_line(row_number, str(error)) from None
    if not any(sample.port.counters for sample in samples.values()):
        raise bad_line(number, "expected UFM telemetry with counters such as PortXmitDataExtended", first)
    _data_to_words([sample.port.counters for sample in samples.values()])
    for sample in samples.values():
        sample.port.counter_bits = wide_error_bits(sample.port.counters)
    high_ports = Counter(guid for guid, port in samples if port > _MAX_ADAPTER_PORTS)
    return [samples[key] for key in sorted(samples) if high_ports[key[0]] and key[1]]


def _prometheus_rows(text: str) -> Iterator[Row]:
    for number, line in numbered_lines(text):
        name = _SAMPLE_NAME.match(line)
        if not name or (name[1].lower() not in _NAMES and name[1] != "logical_state"):
            continue
        found = _SAMPLE.fullmatch(line)
        if not found:
            raise bad_line(number, "a sample's line is damaged", line)
        labels = {key.lower(): value for key, value in _LABEL.findall(found[1])}
        yield number, {**labels, name[1].lower(): found[2], "timestamp": found[3] or ""}


def _csv_rows(text: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text))
    rows = (row for row in reader if "".join(row).strip())
    try:
        heading = [name.strip().lower() for name in next(rows, [])]
        for row in rows:
            if len(row) != len(heading):
                raise bad_line(reader.line_num, f"expected {len(heading)} columns, and found {len(row)}")
            yield reader.line_num, dict(zip(heading, map(str.strip, row), strict=True))
    except csv.Error as error:
        raise bad_line(reader.line_num, str(error)) from None


def _take(row: dict[str, str], samples: dict[tuple[str, int], Sample]) -> None:
    port_number, stamp = _number(row.get("port_num") or row.get("port_number")), _number(row.get("timestamp"))
    if "node_guid" not in row or port_number is None or port_number > 255 or not stamp:
        raise InputError("a sample needs node_guid, port_num and a timestamp")
    guid, seconds = normal_guid(row["node_guid"]), float(stamp)
    while seconds > 1e11:  # milliseconds in Prometheus text, microseconds in CSV
        seconds /= 1000
    if (guid, port_number) not in samples:
        samples[guid, port_number] = Sample(seconds, SwitchPort(guid=guid, port=port_number))
    port = samples[guid, port_number].port
    for name, text in row.items():
        if name in _NAMES and (value := _number(text)) is not None:
            port.counters[_NAMES[name]] = value
    state = row.get("logical_state", "").upper()
    port.state = state if state in PORT_STATES.values() else PORT_STATES.get(_number(state) or 0, port.state)


def _number(text: str | None) -> int | None:
    """Returns a cell's value, or None if UFM did not read it: an empty cell, N/A, NaN, -1 or all ones."""
    value = int(Decimal(text)) if text and _NUMBER.fullmatch(text) else None
    return value if value is not None and value < (1 << 64) - 1 else None


def _data_to_words(ports: list[dict[str, int]]) -> None:
    """Converts the data counters to 4-byte words if they are in bytes.

    NVIDIA's sample output counts words, but its list of fields says bytes. The average packet size shows which it is.
    """
    pairs = [(port[data], port.get(packets)) for port in ports for data, packets in _DATA.items() if data in port]
    too_large = any(packets and data > packets * _MAX_PACKET_WORDS for data, packets in pairs)
    if too_large and all(data % 4 == 0 for data, _ in pairs):
        for port in ports:
            port.update({data: port[data] // 4 for data in _DATA if data in port})
