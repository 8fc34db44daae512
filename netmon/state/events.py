"""The errors, discards and link losses that a port or a GPU has counted. Few have any, so they are kept as objects."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from netmon.model.counters import names_of
from netmon.model.roster import KnownEvent
from netmon.model.thresholds import Thresholds

SEEN_DOWN = "seen_down"  # This event is a port that was found down. Its own counter may be stuck, absent or read later.
LINK_LOSSES = frozenset((SEEN_DOWN, *names_of("downed")))
ERRORS = frozenset(names_of("error"))
SLOW_ERROR_SECONDS = 125 * 60.0  # This is the longer of NVIDIA's two windows for symbol errors.
MAX_EVENTS = 256
_LEAST_LEAP, _LEAST_LOSS_LEAP = 20, 3


class Event(NamedTuple):
    """What some counters rose by at one reading."""

    observed_seconds: float
    seen_at: float
    counts: dict[str, int]
    filled: tuple[str, ...] = ()  # These counters reached their top then, and are still there.


def least_leap(name: str) -> int:
    """Returns how far a counter must move in one reading for that reading to be in doubt."""
    return _LEAST_LOSS_LEAP if name in LINK_LOSSES else _LEAST_LEAP


def without_leap(events: tuple[Event, ...], name: str, fall: int, since_seconds: float) -> tuple[Event, ...] | None:
    """Takes back a counter's last rise, if that was at the last reading and it has now fallen by as much.

    Returns None for any other fall, which means that the counter was cleared.
    """
    count = events[-1].counts.get(name, 0) if events and events[-1].observed_seconds >= since_seconds else 0
    if count < least_leap(name) or not 0.9 * count <= fall <= count:
        return None
    counts = {own: n for own, n in (events[-1].counts | {name: count - fall}).items() if n}
    return (*events[:-1], events[-1]._replace(counts=counts)) if counts else events[:-1]


def recent(events: Sequence[Event], names: Collection[str], observed_seconds: float, seconds: float) -> list[Event]:
    """Returns what these counters rose by within a window.

    A counter that is full cannot show that its fault has ended, so the window stays where it was when it filled.
    """
    ends = [event.observed_seconds for event in events if any(name in names for name in event.filled)]
    found = (event for event in events if event.observed_seconds > min([observed_seconds, *ends]) - seconds)
    own = (
        event._replace(
            counts={name: count for name, count in event.counts.items() if name in names},
            filled=tuple(name for name in event.filled if name in names),
        )
        for event in found
    )
    return [event for event in own if event.counts]


def total(events: Iterable[Event]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for event in events:
        counts.update(event.counts)
    return counts


def still_needed(events: Sequence[Event], observed_seconds: float, limits: Thresholds) -> tuple[Event, ...]:
    """Drops the events that no rule will look back to. The oldest go first if there are too many."""
    ends = [observed_seconds, *(event.observed_seconds for event in events if event.filled)]
    window_seconds = max(limits.error_window_seconds, limits.flap_window_seconds)

    def is_needed(event: Event) -> bool:
        seconds = window_seconds if ERRORS.isdisjoint(event.counts) else max(window_seconds, SLOW_ERROR_SECONDS)
        return any(0 <= end - event.observed_seconds < seconds for end in ends)

    kept = list(filter(is_needed, events))
    return (*(event for event in kept[:-MAX_EVENTS] if event.filled), *kept[-MAX_EVENTS:])


def remembered(events: Iterable[Event]) -> list[KnownEvent]:
    return [KnownEvent(event.seen_at, event.counts, event.filled) for event in events]


def recalled(known: Iterable[KnownEvent], until: float) -> tuple[Event, ...]:
    """Returns the events up to a time, from which a port's observed time starts again at 0.

    Later ones are left out, since a recording and a check hold the readings that showed them.
    """
    return tuple(Event(e.seen_at - until, e.seen_at, e.counts, e.filled) for e in known if e.seen_at <= until)
