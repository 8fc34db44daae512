"""Parses what ibdiagnet says of each cable's end: `.cables` and CABLE_INFO for modules, `.net_dump_ext` for rates."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path

from msgspec.structs import asdict, replace

from netmon.base.errors import InputError
from netmon.base.text import read_text
from netmon.formats import cable_values as values
from netmon.formats.ibdiagnet.database import Database
from netmon.formats.inputs import bad_line, naming, numbered_lines
from netmon.model.links import LANE_GBPS, link_gbps, normal_guid
from netmon.model.report import CableReading

SOURCE = "ibdiagnet"
# Port=1 Lid=0x0018 GUID=0xb0cf0e0300e5b940 Port Name=Sb0cf0e0300e5b940/Nb0cf0e0300e5b940/P1/1/1
_BLOCK = re.compile(r"Port=(\d{1,3}) Lid=\S+ GUID=(0x[0-9a-fA-F]{1,16})\b")
# It stands in each file's first lines: in a comment, or in a db_csv's RUN_INFO.
_RUN_TIME = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) \S{1,8} ([-+]\d{4})")
_POWER = re.compile(r"(\S+) ?mW, *(\S+) ?dBm")
_SPEEDS = {f"{gbps:g}": speed for speed, gbps in LANE_GBPS.items() if speed != "FDR10"}
_LANES = range(1, 9)
Field = Callable[[str], str | None]


def read_cable_ends(path: Path, text: str) -> list[CableReading]:
    """Returns the readings in a file's `text`, and in the files of the same name beside it.

    ibdiagnet overwrites only the files that a run makes, so the others may be older. Each reading says by how much.
    """
    run_at, stem = run_time(text), path.name.removesuffix(".gz").rpartition(".")[0]
    ends = {(own.guid, own.port): own for own in _parsed(path, _in_database, text)}
    for extension, parse in (("cables", parse_cables), ("net_dump_ext", parse_error_rates)):
        beside = (path.parent / f"{stem}.{extension}{ending}" for ending in ("", ".gz"))
        if not stem or (other := next(filter(os.path.isfile, beside), None)) is None:
            continue
        own_text = read_text(other)
        age_seconds = max(run_at - own_at, 0.0) if run_at and (own_at := run_time(own_text)) else 0.0
        for reading in _parsed(other, parse, own_text):
            key, reading.age_seconds = (reading.guid, reading.port), age_seconds
            if key in ends or reading.serial_number or _has_rates(reading):
                ends[key] = _joined(ends[key], reading) if key in ends else reading
    return list(ends.values())


def _parsed(path: Path, parse: Callable[[str], Iterator[CableReading]], text: str) -> list[CableReading]:
    with naming(path):
        return list(parse(text))


def _has_rates(reading: CableReading) -> bool:
    return bool(reading.gauges) or reading.uncorrected[1] is not None


def _joined(one: CableReading, other: CableReading) -> CableReading:
    """Of two readings from different runs, the older one is dropped. It may be of another cable."""
    if abs(one.age_seconds - other.age_seconds) > 3600:
        newer, older = sorted((one, other), key=lambda own: own.age_seconds)
        return newer if newer.serial_number or _has_rates(newer) else older
    return replace(one, **{name: value for name, value in asdict(other).items() if value not in (None, [])})


def run_time(text: str) -> float | None:
    found = _RUN_TIME.search(text[:4000])
    try:
        return datetime.strptime(f"{found[1]} {found[2]}", "%Y-%m-%d %H:%M:%S %z").timestamp() if found else None
    except ValueError:
        return None


def _in_database(text: str) -> Iterator[CableReading]:
    for row in Database(text).rows("CABLE_INFO") if "START_CABLE_INFO" in text else ():
        yield _module(row.guid("PortGuid"), row.port(), row.text)


def parse_cables(text: str) -> Iterator[CableReading]:
    blocks: list[tuple[str, int, dict[str, str]]] = []
    for number, line in numbered_lines(text):
        if line.startswith("Port="):
            if not (found := _BLOCK.match(line)):
                raise bad_line(number, "a port's heading is damaged", line)
            blocks.append((normal_guid(found[2]), int(found[1]), {}))
        elif blocks:
            key, _, value = line.partition(":")
            blocks[-1][2][key.replace(" ", "")] = value.strip()  # Without spaces, the keys are CABLE_INFO's columns.
        elif not line.startswith(("#", "-")):
            raise bad_line(number, "expected ibdiagnet's cables file, whose blocks begin with Port=", line)
    return (_module(guid, port, fields.get) for guid, port, fields in blocks)


def _module(guid: str, port: int, get: Field) -> CableReading:
    coldest, hottest = (values.number(get(f"AlarmTemperature{side}Thresh")) for side in ("Low", "High"))
    reading = CableReading(
        guid=guid,
        port=port,
        source=SOURCE,
        vendor=values.name(get("Vendor")),
        part_number=values.name(get("PN")),
        serial_number=values.name(get("SN")),
        cable_type=values.name(get("TypeDesc") or get("Type")),
        firmware=values.name(get("FWVersion")),
        module_temperature_celsius=values.celsius(get("Temperature")),
        temperature_limits_celsius=values.limits(coldest, hottest),
        receive_limits_dbm=_power_limits(get, "RX"),
        transmit_limits_dbm=_power_limits(get, "TX"),
    )
    values.set_light(reading, *([_dbm(get(f"{way}{lane}Power")) for lane in _LANES] for way in ("RX", "TX")))
    return reading


def _signed(value: float) -> float:
    """ibdiagnet prints a negative dBm as an unsigned 16-bit number: 65530 is -6."""
    return value - 65536 if value >= 32768 else value


def _dbm(text: str | None) -> float | None:
    """Takes only a power that states its unit. `-999.999 mW` is no reading."""
    found = _POWER.fullmatch(text or "")
    dbm = values.number(found[2]) if found and not found[1].startswith("-") else None
    return None if dbm is None else _signed(dbm)


def _power_limits(get: Field, way: str) -> tuple[float, float] | None:
    """They state no unit. A negative lower one shows that they are in dBm."""
    low, high = (values.count(get(f"{way}Power{side}Thresh")) for side in ("Low", "High"))
    if low is None or high is None or _signed(low) >= 0:
        return None
    return values.limits(_signed(float(low)), _signed(float(high)))


def parse_error_rates(text: str) -> Iterator[CableReading]:
    heading: list[str] = []
    for number, line in numbered_lines(text):
        if line.startswith("#"):
            continue
        cells = [cell.strip() for cell in line.split(":", len(heading) - 1)]  # The last, a description, may hold `:`.
        if not heading:
            if not {"GUID", "#IB"} <= set(heading := cells):
                raise bad_line(number, "expected the heading of ibdiagnet's net_dump_ext, with #IB and GUID", line)
            continue
        get = dict(zip(heading, cells, strict=False)).get
        port = values.count(get("#IB"))
        if len(cells) < len(heading) or port is None or port > 255:
            raise bad_line(number, "a port's line is damaged or cut short", line)
        try:
            yield _error_rates(normal_guid(get("GUID") or ""), port, get)
        except InputError as error:
            raise bad_line(number, str(error)) from None


def _error_rates(guid: str, port: int, get: Field) -> CableReading:
    state, speed, lanes = values.name(get("Sta")), _SPEEDS.get(get("LSA") or ""), values.number(get("LWA"))
    return CableReading(
        guid=guid,
        port=port,
        source=SOURCE,
        is_up=state != "DOWN" if state else None,
        front_label=values.name(get("#")) if get("Ty") == "SW" else None,
        speed=speed,
        rate_gbps=link_gbps(int(lanes) if lanes and 1 <= lanes <= 16 else None, speed),
        fec=values.name(get("FEC mode")),
        raw_bit_error_ratio=values.ratio(get("Raw BER")),
        effective_bit_error_ratio=values.ratio(get("Effective BER")),
        symbol_bit_error_ratio=values.ratio(get("Symbol BER")),
        symbol_errors=values.count(get("Symbol Err")),
        effective_errors=values.count(get("Effective Err")),
    )
