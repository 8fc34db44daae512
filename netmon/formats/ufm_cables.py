"""Reads a cable's end from a row of UFM's secondary telemetry, whose names are in lower case."""

from __future__ import annotations

from collections.abc import Mapping

from netmon.formats import cable_values as values
from netmon.model.links import LANE_GBPS, link_gbps
from netmon.model.report import CableReading

SOURCE = "ufm"
_SINCE_CLEAR = ("time_since_last_clear_min", "time_since_last_clear_[min]", "time_since_last_clear__min_")
_SIGNS = ("total_raw_ber", "effective_ber", "symbol_ber", "module_temperature", "cable_sn", "sn", "rx_power_lane_0")
_USUAL_LANES = 4  # The further lanes of a twin module belong to its other port.
CABLE_FIELDS = (
    *_SIGNS,
    *_SINCE_CLEAR,
    *("effective_errors", "symbol_errors", "local_reason_opcode", "remote_reason_opcode", "temperature"),
    *("link_speed_active", "link_width_active", "active_fec", "temperature_low_th", "temperature_high_th"),
    *(f"{way}_power_{end}" for way in ("rx", "tx") for end in ("low_th", "high_th")),
    *(f"{way}_power_lane_{lane}" for way in ("rx", "tx") for lane in range(_USUAL_LANES)),
)
_LANES_BY_CODE = {1: 1, 2: 4, 4: 8, 8: 12, 16: 2}  # PortInfo gives a width as one of these bits.


def cable_reading(row: Mapping[str, str], guid: str, port: int, state: str | None) -> CableReading | None:
    """Returns None for a row that says nothing of the cable, as the primary endpoint's do."""
    get = row.get
    if not any(values.name(get(name)) for name in _SIGNS):
        return None
    speed, lanes = values.name(get("link_speed_active")), _lanes(get("link_width_active", ""))
    speed = speed and (speed.removeprefix("IB-") or None)
    reading = CableReading(
        guid=guid,
        port=port,
        source=SOURCE,
        is_up=state != "DOWN" if state else None,
        front_label=values.name(get("port_label")),
        speed=speed,
        rate_gbps=link_gbps(lanes, speed) if speed in LANE_GBPS else None,
        fec=values.name(get("active_fec")),
        vendor=values.name(get("vendor_name") or get("vendor") or get("cable_vendor")),
        part_number=values.name(get("cable_pn") or get("pn")),
        serial_number=values.name(get("cable_sn") or get("sn")),
        cable_type=values.name(get("cable_type")),
        firmware=values.name(get("cable_fw_version")),
        counted_seconds=values.seconds_from_minutes(next(filter(None, map(get, _SINCE_CLEAR)), None)),
        raw_bit_error_ratio=values.ratio(get("total_raw_ber")),
        effective_bit_error_ratio=values.ratio(get("effective_ber")),
        symbol_bit_error_ratio=values.ratio(get("symbol_ber")),
        effective_errors=values.count(get("effective_errors")),
        symbol_errors=values.count(get("symbol_errors")),
        module_temperature_celsius=values.celsius(get("module_temperature") or get("temperature")),
        temperature_limits_celsius=_limits(row, "temperature"),
        receive_limits_dbm=_power_limits(row, "rx_power"),
        transmit_limits_dbm=_power_limits(row, "tx_power"),
        down_reason=values.down_reason(get("local_reason_opcode")),
        peer_down_reason=values.down_reason(get("remote_reason_opcode")),
    )
    used = range(min(lanes or _USUAL_LANES, _USUAL_LANES))
    values.set_light(reading, *([values.number(get(f"{way}_power_lane_{n}")) for n in used] for way in ("rx", "tx")))
    return reading


def _lanes(width: str) -> int | None:
    if width.lower().endswith("x"):
        return lanes if (lanes := values.count(width[:-1])) in _LANES_BY_CODE.values() else None
    return _LANES_BY_CODE.get(values.count(width) or 0)


def _limits(row: Mapping[str, str], name: str) -> tuple[float, float] | None:
    return values.limits(values.number(row.get(f"{name}_low_th")), values.number(row.get(f"{name}_high_th")))


def _power_limits(row: Mapping[str, str], name: str) -> tuple[float, float] | None:
    """They state no unit. A negative lower one shows that they are in dBm."""
    limits = _limits(row, name)
    return limits if limits and limits[0] < 0 else None
