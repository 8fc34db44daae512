"""The faults of a cable that rest on what its ports have counted: link losses, errors and discards."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from netmon.model.counters import COUNTERS
from netmon.model.health import Facts, Kind
from netmon.model.thresholds import SLOWEST_PACE_SECONDS, TRAINING_SECONDS, Thresholds
from netmon.state.events import ERRORS, LINK_LOSSES, SEEN_DOWN, SLOW_ERROR_SECONDS, Event, recent, total
from netmon.state.ports import PortState

BURST_FACTOR = 10  # This many times the threshold needs no second reading.
_SEVERE_FACTOR = 300
DISCARDS = frozenset(name for name, counter in COUNTERS.items() if counter.loss == "discards")
# NVIDIA's UFM isolates a link above these bit error rates, each over its own time. netmon also asks for errors in
# so many separate minutes, since a burst has its own rule.
_SLOW_ERROR_LIMITS = ((SLOW_ERROR_SECONDS, 1e-15, 3), (12 * 60.0, 1e-14, 2))
_OVERDUE_FACTOR = 3  # Slow errors are over after this many of their usual gaps without one.
Excuse = Callable[[Event], bool]  # It says that a link loss was not the cable's doing.


class Fault(NamedTuple):
    kind: Kind
    severe: bool
    since: float
    last_seen: float
    problem: str  # This completes a sentence about the link.
    evidence: dict[str, Any]
    next_step: str = ""  # If it is empty, the kind's own is used.


def counted_fault(kind: Kind, events: Sequence[Event], weight: int, problem: str, seconds: float, **more: Any) -> Fault:
    """Returns a fault that lasts from the first of these events to the last."""
    times, full = [event.seen_at for event in events], sorted({name for event in events for name in event.filled})
    if full:
        problem += f" in the {seconds / 60:g} minutes before {' and '.join(full)} filled up, and netmon cannot see "
        problem += "the end of that until the counter is cleared"
    else:
        problem += f" in the last {seconds / 60:g} minutes"
    evidence = Facts(events=weight, full_counters=full).beside(window_seconds=seconds, **more)
    return Fault(kind, False, min(times), max(times), problem, evidence)


def listed(events: Sequence[Event]) -> str:
    return ", ".join(f"{count} {name}" for name, count in total(events).most_common())


def _recent(end: PortState, names: Collection[str], seconds: float) -> list[Event]:
    return recent(end.events, names, end.observed_seconds, seconds)


def _since_return(end: PortState, ends: Sequence[PortState], names: Collection[str], seconds: float) -> list[Event]:
    """Leaves out a link's training, and what came before a repair, when it may have been another cable."""
    events, back_seconds = _recent(end, names, seconds), min(other.back_seconds for other in ends)
    if any(event.filled for event in events):
        return events
    # An end that never saw the link down has counted its training at the next reading.
    newest_seconds = back_seconds - SLOWEST_PACE_SECONDS * (end.back_seconds > back_seconds + TRAINING_SECONDS)
    is_a_boot = any(other.returned_at_boot and other.back_seconds < back_seconds + TRAINING_SECONDS for other in ends)
    oldest_seconds = back_seconds if is_a_boot else math.inf
    return [e for e in events if not newest_seconds < end.observed_seconds - e.observed_seconds < oldest_seconds]


def _weight(events: Sequence[Event]) -> int:
    return sum(count * COUNTERS[name].weight for name, count in total(events).items())


def flapping(ends: Sequence[PortState], limits: Thresholds, is_excused: Excuse) -> Fault | None:
    for end in ends:
        losses = _recent(end, LINK_LOSSES, limits.flap_window_seconds)
        events = [event for event in losses if not is_excused(event)]
        counts = total(events)
        if (downs := max(counts["link_downed"], counts[SEEN_DOWN])) >= limits.flaps:
            problem = f"went down {downs} times"
            fault = counted_fault("link_flapping", events, downs, problem, limits.flap_window_seconds, link_downs=downs)
            is_still_down = not (end.is_up or end.is_starting or is_excused(losses[-1]))
            return fault._replace(severe=True, last_seen=end.seen_at if is_still_down else fault.last_seen)
    return None


def bounce(ends: Sequence[PortState], limits: Thresholds, is_excused: Excuse) -> Fault | None:
    """Returns a link loss that was too short to be `link_down`, so that it reaches the history."""
    back_seconds = min(end.back_seconds for end in ends)  # A link's counter may be read well after it has returned.
    times = [
        event.seen_at
        for end in ends
        for event in end.events
        if end.observed_seconds - event.observed_seconds < min(limits.clear_seconds, back_seconds - TRAINING_SECONDS)
        and not (LINK_LOSSES.isdisjoint(event.counts) or is_excused(event))
    ]
    if not times or not all(end.is_up for end in ends):
        return None
    step = f"One bounce needs no action. {limits.flaps} in {limits.flap_window_seconds / 60:g} minutes are a fault."
    return Fault("link_flapping", False, min(times), max(times), "went down for a moment", {}, step)


def errors(ends: Sequence[PortState], limits: Thresholds) -> Fault | None:
    return _frequent("link_errors", ERRORS, ends, limits)


def discards(ends: Sequence[PortState], limits: Thresholds) -> Fault | None:
    """A port discards a burst of packets whenever routes change, so one reading is never enough."""
    by_end = (_recent(end, DISCARDS, limits.error_window_seconds) for end in ends)
    fault = _frequent("packet_loss", DISCARDS, ends, limits) if any(goes_on(own, limits) for own in by_end) else None
    return fault and fault._replace(severe=False)


def goes_on(events: Sequence[Event], limits: Thresholds) -> bool:
    """True for one port's events that are more than a burst, or that may be since they filled their counter."""
    if not events:
        return False
    return _seconds_between(events[0], events[-1]) >= limits.congestion_seconds or any(event.filled for event in events)


def _seconds_between(earlier: Event, later: Event) -> float:
    """The observed time leaves out gaps in the readings, and the collector's clock may be too slow for a backlog."""
    return max(later.observed_seconds - earlier.observed_seconds, later.seen_at - earlier.seen_at)


def _frequent(kind: Kind, names: Collection[str], ends: Sequence[PortState], limits: Thresholds) -> Fault | None:
    by_end = [_since_return(end, ends, names, limits.error_window_seconds) for end in ends]
    events, is_repeated = [event for own in by_end for event in own], max(map(len, by_end)) > 1
    if (weight := _weight(events)) < limits.link_errors * (1 if is_repeated else BURST_FACTOR):
        return None
    problem, counts = f"counted {listed(events)}", dict(total(events))
    fault = counted_fault(kind, events, weight, problem, limits.error_window_seconds, errors=counts)
    return fault._replace(severe=is_repeated and weight >= limits.link_errors * _SEVERE_FACTOR)


def slow_errors(ends: Sequence[PortState], limits: Thresholds) -> Fault | None:
    """Finds errors that are too rare for `errors`, and still above NVIDIA's limits."""
    for end in ends:
        for seconds, limit_ratio, least_minutes in _SLOW_ERROR_LIMITS:
            events = _since_return(end, ends, ERRORS, seconds)
            weight, bits = _weight(events), (end.link.rate_gbps or end.best_gbps) * 1e9 * seconds
            minutes = _separate_minutes(events)
            if len(minutes) < least_minutes or not bits or weight <= max(limit_ratio * bits * (1 + 1e-9), 2):
                continue
            gap_seconds = (minutes[-1] - minutes[0]) / (len(minutes) - 1)
            calm_seconds = end.observed_seconds - events[-1].observed_seconds
            if calm_seconds < max(limits.error_window_seconds, _OVERDUE_FACTOR * gap_seconds):
                more = {"errors": dict(total(events)), "bit_error_ratio": weight / bits, "limit_ratio": limit_ratio}
                fault = counted_fault("link_errors", events, weight, f"counted {listed(events)}", seconds, **more)
                return fault._replace(problem=f"{fault.problem}, above NVIDIA's bit error rate of {limit_ratio:g}")
    return None


def _separate_minutes(events: Sequence[Event]) -> list[float]:
    """Returns the observed times of the events that come most of a minute after the last such one."""
    separate: list[Event] = []
    for event in events:
        if not separate or _seconds_between(separate[-1], event) >= 50:
            separate.append(event)
    return [event.observed_seconds for event in separate]
