"""Judges one end of a cable by its bit error rates, its light and its heat. docs/fabric.md has the limits' sources."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import Any, NamedTuple

from netmon.model.cables import (
    ERROR_LIMITS,
    FASTEST_WARMING_CELSIUS,
    HOTTEST_CELSIUS,
    SHORT_WINDOW_SECONDS,
    KnownCableEnd,
)
from netmon.model.health import Severity
from netmon.state.cables import figures_of

LOWEST_LIMIT_RATIO = min(ratio for _, ratio, _ in ERROR_LIMITS)
_SPECIFIED_RATIO = 1e-12
# The usual Reed-Solomon code corrects up to about 2e-4. More than a hundred times below that, nothing is at risk yet.
_WORRYING_RAW_RATIO = 1e-6
# An open fault lasts until its value is this far inside the limit, or a value at the limit would page again and again.
_MARGINS = {"heat": 2.0, "receive": 0.5, "transmit": 0.5}
_OVERDUE_FACTOR = 3  # Errors are over after this many of their usual gaps without one.

_CLEAN = "Clean both ends of the fibre and reseat them. If that does not help, replace the cable or its modules."
STEPS = {
    "heat": "Check the airflow and the fans around the module. If its neighbours are cool, replace it.",
    "receive": _CLEAN,
    "transmit": "Replace this end's module: its laser is outside its own limits.",
    "errors": _CLEAN,
    "raw": _CLEAN,
}
_WORDS = {"heat": ("is at", "C"), "receive": ("receives", "dBm"), "transmit": ("sends", "dBm")}


class Sign(NamedTuple):
    topic: str  # This is a key of STEPS.
    severity: Severity
    problem: str  # This completes a sentence about the end.
    evidence: dict[str, Any]


class Usual(NamedTuple):
    """What like links show, for a value that stands out from them."""

    median: float
    ports: int


def signs_of(known: KnownCableEnd, rate_gbps: float | None, up_since: float, held: Container[str]) -> Iterator[Sign]:
    """Yields what is beyond NVIDIA's limits or the module's own. `held` has the topics that were so last time."""
    yield from _errors(known, rate_gbps, up_since)
    reading = known.reading
    for topic, (values, (low, high)) in reading.limited.items():
        margin, (verb, unit) = _MARGINS[topic] * (topic in held), _WORDS[topic]
        if min(values) < low + margin:
            value, side, limit = min(values), "below", low
        elif max(values) > high - margin:
            value, side, limit = max(values), "above", high
        else:
            continue
        side = side if not low <= value <= high else "close to"
        problem = f"{verb} {value:g} {unit}, {side} its module's limit of {limit:g}"
        yield Sign(topic, "warning", problem, {"value": value, "limit": limit})
    celsius = reading.module_temperature_celsius
    if celsius is not None and celsius > HOTTEST_CELSIUS - _MARGINS["heat"] * ("heat" in held):
        side = "above" if celsius > HOTTEST_CELSIUS else "close to"
        problem = f"is at {celsius:g} C, {side} NVIDIA's limit of {HOTTEST_CELSIUS:g}"
        yield Sign("heat", "warning", problem, {"value": celsius, "limit": HOTTEST_CELSIUS})
    if (warmed := known.warmed_celsius or 0.0) > FASTEST_WARMING_CELSIUS:
        problem = f"has warmed by {warmed:g} C between two readings, to {celsius:g} C"
        yield Sign("heat", "info", problem, {"value": celsius, "warmed_celsius": warmed})


def _errors(known: KnownCableEnd, rate_gbps: float | None, up_since: float) -> Iterator[Sign]:
    for seconds, limit_ratio, least_rises in ERROR_LIMITS if rate_gbps else ():
        rises = [rise for rise in known.rises if rise.since >= max(known.read_at - seconds, up_since)]
        errors, bits = sum(rise.errors for rise in rises), (rate_gbps or 0.0) * 1e9 * seconds
        if len(rises) < least_rises or errors <= max(limit_ratio * bits * (1 + 1e-9), 2):
            continue
        gap_seconds = (rises[-1].until - rises[0].until) / (len(rises) - 1)
        if known.read_at - rises[-1].until < max(SHORT_WINDOW_SECONDS, _OVERDUE_FACTOR * gap_seconds):
            problem = f"had {errors} uncorrected errors in {seconds / 60:g} minutes, above NVIDIA's bit error rate of "
            yield Sign("errors", "warning", f"{problem}{limit_ratio:g}", {"value": errors / bits, "limit": limit_ratio})
            return
    # The port's own figure is an average since its counters were cleared, and may be of a fault that is long over.
    ratio, counted_seconds = figures_of(known).lifetime_ratio or 0.0, known.reading.counted_seconds
    limits = [limit for seconds, limit, _ in ERROR_LIMITS if seconds <= (counted_seconds or SHORT_WINDOW_SECONDS)]
    if limits and ratio > min(limits):
        is_bad = ratio > _SPECIFIED_RATIO
        limit, whose = (_SPECIFIED_RATIO, "the specification's") if is_bad else (min(limits), "NVIDIA's")
        problem = f"has averaged a bit error rate of {ratio:.2g} after correction since its counters were cleared, "
        evidence = {"value": ratio, "limit": limit, "counted_seconds": counted_seconds}
        yield Sign("errors", "warning" if is_bad else "info", f"{problem}above {whose} {limit:g}", evidence)


def noisy(ratio: float, usual: Usual) -> Sign:
    problem = f"has a raw bit error rate of {ratio:.2g}, where the median of {usual.ports} like ports is "
    evidence = {"value": ratio, "usual": usual.median}
    return Sign("raw", "warning" if ratio >= _WORRYING_RAW_RATIO else "info", f"{problem}{usual.median:.2g}", evidence)


def dim(dbm: float, usual: Usual) -> Sign:
    problem = f"receives {dbm:g} dBm, where the median of {usual.ports} like ports is {usual.median:.3g}"
    return Sign("receive", "warning", problem, {"value": dbm, "usual": usual.median})
