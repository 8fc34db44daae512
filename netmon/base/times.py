"""Reads the times and lengths of time that people type."""

from __future__ import annotations

import contextlib
import re
from datetime import date, datetime, timedelta

from netmon.base.errors import InputError

LATEST_SECONDS = 1e11  # The HTTP API takes no later time. Unix milliseconds are above it.
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d{1,9}(?:\.\d+)?) ?([smhd]) ?"
# `fromisoformat` takes few of these forms on Python 3.10, so it is given one form only.
_ISO = re.compile(
    r"(?P<year>\d{4})-?(?P<month>\d\d)-?(?P<day>\d\d)"
    r"(?:[T ](?P<hour>\d\d)(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
    r" ?(?P<zone>Z|UTC|[+-]\d\d(?::?\d\d)?)?)?"
)


def duration_seconds(text: str) -> float | None:
    """Returns the length of a text such as `90m` or `1h30m`, or None if it is no such text."""
    text = text.strip().lower()
    if not re.fullmatch(f"(?:{_PART})+", text):
        return None
    return sum(float(count) * _UNIT_SECONDS[unit] for count, unit in re.findall(_PART, text))


def parse_time(text: str, now: float) -> float:
    """Returns Unix seconds for Unix seconds, ISO 8601, a time of day or an age. Without a zone a time is local."""
    word = text.strip().upper()
    seconds: float | None
    if (age_seconds := duration_seconds(word)) is not None:
        seconds = max(now - age_seconds, 0.0)
    elif re.fullmatch(r"\d+(\.\d+)?", word):
        seconds = float(word)
    elif re.match(r"\d\d?:", word):
        seconds = _last_time_of_day(word if word[2:3] == ":" else f"0{word}", now)
    else:
        seconds = _iso_seconds(word)
    if seconds is None:
        raise InputError(
            f"{text[:40]!r} is not a time: give an age (90m), a time of day (02:00), "
            "ISO 8601 (2026-03-01T02:00Z) or Unix seconds"
        )
    if not 0 <= seconds <= LATEST_SECONDS:
        raise InputError(f"{text[:40]!r} is before 1970 or too far ahead. Unix time is in seconds, not milliseconds")
    return seconds


def iso_text(seconds: float) -> str:
    """Returns a time in ISO 8601, to the second and with the local zone's offset."""
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")


def _last_time_of_day(word: str, now: float) -> float | None:
    # In another zone it may be another day, and not every day has 24 hours.
    days = [date.fromtimestamp(now) + timedelta(days=offset) for offset in range(-2, 2)]
    times = [_iso_seconds(f"{day}T{word}") for day in days]
    return max((at for at in times if at is not None and at <= now), default=None)


def _iso_seconds(word: str) -> float | None:
    if found := _ISO.fullmatch(word):
        parts = found.groupdict("00")
        text = "{year}-{month}-{day}T{hour}:{minute}:{second}.{fraction:0<6.6}".format_map(parts)
        if zone := found["zone"]:
            digits = "+00" if zone.isalpha() else zone.replace(":", "")
            text += f"{digits[:3]}:{digits[3:] or '00'}"
        with contextlib.suppress(ValueError, OverflowError):
            return datetime.fromisoformat(text).timestamp()
    return None
