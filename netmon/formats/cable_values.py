"""Parses the values that mlxlink, ibdiagnet and UFM give for a cable's end, and drops those that are no reading."""

from __future__ import annotations

import re
from collections.abc import Iterable

from netmon.base.text import printable
from netmon.model.report import DARK_DBM, CableReading

_NUMBER = re.compile(r"[-+]?\d{1,20}(?:\.\d{0,30})?(?:[eE][-+]?\d{1,3})?")
_NOT_GIVEN = ("", "n/a", "na", "nan", "none")
_NO_ERRORS_RATIO = 1e-100  # The firmware gives 15E-255 for a link with no errors.
_BRIGHTEST_DBM, _COLDEST_CELSIUS, _HOTTEST_CELSIUS = 20.0, -60.0, 150.0
_MAX_LANES = 16
# These are the firmware's codes for why a link went down, from 1 on. 0 says that it has not.
_DOWN_REASONS = (
    *("unknown reason", "high bit error rate", "lost block lock", "lost alignment", "lost FEC sync", "lost PLL lock"),
    *("FIFO overflow", "false skip", "too many minor errors", "retransmission timed out", "heartbeat errors"),
    *("credit watchdog", "too many integrity errors", "buffer overrun"),
    *("by command", "by command, with a high bit error rate") * 2,
    *("by the verification gateway", "remote fault", "the far end began to train", "by command", "cable unplugged"),
    *("cable could not be accessed", "thermal shutdown", "current fault", "power budget"),
    *(f"fast recovery, for the {cause}" for cause in ("raw BER", "effective BER", "symbol BER", "credit watchdog")),
    *(f"the far end {did}" for did in ("went to sleep", "was disabled", "was locked", "overheated", "was forced down")),
    "the far end was reset",
)


def name(text: str | None) -> str | None:
    cleaned = printable((text or "").strip(' \t"\0'))[:255].strip()
    return None if cleaned.lower() in _NOT_GIVEN else cleaned


def number(text: str | None) -> float | None:
    """Returns the number that a text starts with, as in `58C` or `48 [-10..80]`."""
    found = _NUMBER.match((text or "").strip(' "'))
    return float(found[0]) if found and abs(float(found[0])) < 1e20 else None


def count(text: str | None) -> int | None:
    digits = (text or "").strip()
    return int(digits) if re.fullmatch(r"[0-9]{1,18}", digits) else None


def ratio(text: str | None) -> float | None:
    value = number(text)
    return None if value is None or not 0 <= value <= 1 else value * (value > _NO_ERRORS_RATIO)


def seconds_from_minutes(text: str | None) -> float | None:
    minutes = number(text)
    return 60 * minutes if minutes is not None and 0 <= minutes < 1e9 else None


def celsius(text: str | None) -> float | None:
    """A passive cable has no sensor, and gives 0."""
    value = number(text)
    return value if value and _COLDEST_CELSIUS < value < _HOTTEST_CELSIUS else None


def limits(low: float | None, high: float | None) -> tuple[float, float] | None:
    if low is None or high is None or not _COLDEST_CELSIUS < low < high < _HOTTEST_CELSIUS:
        return None
    return low, high


def down_reason(text: str | None) -> str | None:
    """The tools give a code, a name, or both."""
    given = name(text) or ""
    if (code := count(given)) is not None:
        return _DOWN_REASONS[code - 1] if 1 <= code <= len(_DOWN_REASONS) else f"code {code}" if code else None
    words = given.replace("_", " ")
    return None if not words or "no link down" in words.lower() else words


def set_light(reading: CableReading, received: Iterable[float | None], sent: Iterable[float | None]) -> None:
    """Sets the lanes' powers in dBm, and the weakest of each direction."""
    reading.receive_lanes_dbm, reading.receive_power_dbm = _light(received, reading.is_up)
    reading.transmit_lanes_dbm, reading.transmit_power_dbm = _light(sent, reading.is_up)


def _light(values: Iterable[float | None], is_up: bool | None) -> tuple[list[float], float | None]:
    lanes = [max(value, DARK_DBM) for value in values if value is not None and -100 < value < _BRIGHTEST_DBM]
    # A link cannot run on a dark lane, so such a lane is unused or has no sensor.
    lit = lanes if is_up is False else [value for value in lanes if value > DARK_DBM]
    if not any(lit):  # A cable with no optics gives zeros.
        return [], None
    return lanes[:_MAX_LANES], min(lit)
