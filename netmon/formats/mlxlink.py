"""Parses what mlxlink and mstlink print for one port, as JSON or as text, and the CSV of `--amber_collect`."""

from __future__ import annotations

import re

import msgspec

from netmon.base.errors import InputError
from netmon.formats import cable_values as values
from netmon.formats.inputs import numbered_lines
from netmon.model.links import LANE_GBPS, link_gbps
from netmon.model.report import CableReading

SOURCE = "mlxlink"
# Rx Power Current [dBm]             : 1.250,1.500 [-7.125..5]
_LIMITS = re.compile(r"\[(-?[\d.]+?)\.\.(-?[\d.]+)\]")
_ETHERNET_SPEED = re.compile(r"(\d{1,4})G")
_UP_STATES = ("active", "physical linkup")
_NO_ISSUE = "0"


class _Status(msgspec.Struct):
    code: int = 0
    message: str = ""


class _Result(msgspec.Struct):
    output: dict[str, object] = {}


class _Document(msgspec.Struct):
    status: _Status
    result: _Result | None = None


def parse_mlxlink(text: str) -> CableReading:
    """Returns the reading of port 1, with no device. Raises InputError with mlxlink's own message if it failed."""
    fields = json_fields(text) if re.search(r"^\s*\{", text[:4096], re.MULTILINE) else _text_fields(text)
    if "State" not in fields:
        raise InputError("expected mlxlink's `Operational Info` of a network port, with its `State`")
    return reading_of(fields)


def reading_of(fields: dict[str, str]) -> CableReading:
    """Returns the reading in some or all of mlxlink's fields."""
    get, state = fields.get, values.name(fields.get("State"))
    speed, rate_gbps = _speed(values.name(get("Speed")) or "", values.number(get("Width")))
    reading = CableReading(
        port=1,
        source=SOURCE,
        is_up=state.lower() in _UP_STATES if state else None,
        speed=speed,
        rate_gbps=rate_gbps,
        fec=values.name(get("FEC")),
        vendor=values.name(get("Vendor Name")),
        part_number=values.name(get("Vendor Part Number")),
        serial_number=values.name(get("Vendor Serial Number")),
        cable_type=values.name(get("Cable Type")),
        firmware=values.name(get("FW Version")),
        counted_seconds=values.seconds_from_minutes(get("Time Since Last Clear [Min]")),
        raw_bit_error_ratio=values.ratio(get("Raw Physical BER")),
        effective_bit_error_ratio=values.ratio(get("Effective Physical BER")),
        symbol_bit_error_ratio=values.ratio(get("Symbol BER")),
        effective_errors=values.count(get("Effective Physical Errors")),
        symbol_errors=values.count(get("Symbol Errors")),
        advice=None if get("Status Opcode") == _NO_ISSUE else values.name(get("Recommendation")),
    )
    if get("Digital Diagnostic Monitoring") != "No":  # Without it, the module's figures are left-over bytes.
        heat, received, sent = get("Temperature [C]"), get("Rx Power Current [dBm]"), get("Tx Power Current [dBm]")
        reading.module_temperature_celsius, reading.temperature_limits_celsius = values.celsius(heat), _limits(heat)
        reading.receive_limits_dbm, reading.transmit_limits_dbm = _limits(received), _limits(sent)
        values.set_light(reading, _lanes(received), _lanes(sent))
    return reading


def parse_down_reasons(text: str) -> tuple[str | None, str | None]:
    """Returns why the link last went down, as this end and as the far end saw it, from an amBER file."""
    rows = [line.split(",") for line in text.split("\n") if line.strip()]  # mlxlink quotes nothing.
    if len(rows) < 2 or "local_reason_opcode" not in rows[0] or len(rows[0]) != len(rows[-1]):
        raise InputError("expected an amBER file whose heading has local_reason_opcode, and a row of the same length")
    cell = dict(zip(rows[0], rows[-1], strict=True)).get
    return values.down_reason(cell("local_reason_opcode")), values.down_reason(cell("remote_reason_opcode"))


def json_fields(text: str) -> dict[str, str]:
    try:  # A warning may stand before or after it.
        document = msgspec.json.decode(text[text.index("{") : text.rfind("}") + 1], type=_Document)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"mlxlink's JSON is damaged: {error}") from None
    sections = [own for own in (document.result or _Result()).output.values() if isinstance(own, dict)]
    fields = {key: _flat(value) for section in sections for key, value in section.items()}
    if document.status.code and "State" not in fields:  # It also fails if it could read only some of the sections.
        raise InputError(f"mlxlink failed: {values.name(' '.join(document.status.message.split()))}")
    return fields


def _flat(value: object) -> str:
    lanes = value.get("values") if isinstance(value, dict) else value
    return ",".join(map(str, lanes)) if isinstance(lanes, list) else str(value).strip()


def _text_fields(text: str) -> dict[str, str]:
    lines = [line for _, line in numbered_lines(text)]
    pairs = [(key.strip(), value.strip()) for key, colon, value in (line.partition(":") for line in lines) if colon]
    if (ports := sum(key == "State" for key, _ in pairs)) > 1:
        raise InputError(f"the text holds mlxlink's output for {ports} ports; give one at a time")
    if not ports and (failure := next((line for line in lines if line.startswith("-E-")), None)):
        raise InputError(f"mlxlink failed: {values.name(failure[3:])}")
    return dict(pairs)


def _speed(speed: str, lanes: float | None) -> tuple[str | None, float | None]:
    if (plain := speed.removeprefix("IB-")) in LANE_GBPS:
        return plain, link_gbps(int(lanes) if lanes and 1 <= lanes <= 16 else None, plain)
    found = _ETHERNET_SPEED.match(speed)
    return speed or None, float(found[1]) if found else None


def _lanes(text: str | None) -> list[float | None]:
    return [values.number(part) for part in (text or "").partition("[")[0].split(",")]


def _limits(text: str | None) -> tuple[float, float] | None:
    found = _LIMITS.search((text or "")[:400])
    return values.limits(values.number(found[1]), values.number(found[2])) if found else None
