"""Judges one cable from the ports at its ends. It gets one finding at most, for its worst fault."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from netmon.model.counters import COUNTERS
from netmon.model.health import Facts, Finding, Kind, Link, Severity
from netmon.model.kinds import KINDS
from netmon.model.thresholds import Thresholds
from netmon.state.nodes import Expectation
from netmon.state.port_table import SEEN_DOWN, Event
from netmon.state.ports import PortState, events_after, total

_BURST_FACTOR = 10  # This many times the threshold needs no second reading.
_SEVERE_FACTOR = 300
_DOWN_FOR_GOOD_SECONDS = 60.0
FIND_THE_ADAPTER = "Look for the adapter in lspci and dmesg."


class Fault(NamedTuple):
    kind: Kind
    severe: bool
    since: float
    last_seen: float
    problem: str  # This completes a sentence about the link.
    evidence: dict[str, Any]
    next_step: str = ""  # If it is empty, the kind's own is used.


def judge_cable(ends: Sequence[PortState], expected: Expectation, limits: Thresholds) -> Fault | None:
    """The first end's state and rate stand for the cable's. Errors count at either end."""
    port = ends[0]
    down = _down(port) if expected.in_use and not port.is_up else None
    if down and port.steady_seconds >= _DOWN_FOR_GOOD_SECONDS:
        return down
    has_events = any(end.events for end in ends)
    if has_events and (flapping := _flapping(ends, limits)):
        return flapping
    if not port.is_up:
        return down
    if is_slow(port, expected.rate_gbps):
        return _degraded(port, expected)
    return _errors(ends, limits) if has_events else None


def is_slow(port: PortState, expected_gbps: float) -> bool:
    """True if it runs well below that rate. Tools round the same rate differently: FDR is 56 or 54.5."""
    link = port.link
    has_trained = link.state or link.phys_state in (None, "LinkUp")  # Until then, the driver shows a placeholder rate.
    return bool(has_trained) and 0 < (link.rate_gbps or 0) < 0.9 * expected_gbps


def cable_finding(fault: Fault, finding_id: str, link: Link, severity: Severity, node: str | None) -> Finding:
    return Finding(
        id=finding_id,
        kind=fault.kind,
        severity=severity,
        since=fault.since,
        last_seen=fault.last_seen,
        links=[link],
        nodes=[node] if node else [],
        affected=[node] if node else [],
        summary=f"{link.label} {fault.problem}",
        evidence=fault.evidence,
        next_step=fault.next_step or KINDS[fault.kind].action,
    )


def _down(port: PortState) -> Fault:
    link, times = port.link, (port.seen_at - port.steady_seconds, port.seen_at)
    if port.is_missing:
        evidence = Facts(vanished=True).beside(state="missing")
        return Fault("link_down", True, *times, "has vanished from its node", evidence, FIND_THE_ADAPTER)
    step = ""
    if link.state in ("INIT", "ARMED"):
        step = "The cable is up but no subnet manager has set the port up: check that one is running (sminfo)."
    elif link.phys_state == "Disabled":
        step = "The port is disabled: check whether someone turned it off, and that a module is plugged in."
    state = ", ".join(filter(None, (link.state, link.phys_state)))
    evidence = {"state": link.state, "phys_state": link.phys_state}
    return Fault("link_down", True, *times, f"is down ({state})", evidence, step)


def _degraded(port: PortState, expected: Expectation) -> Fault:
    link = port.link
    shape = f" ({link.lanes}X {link.speed})" if link.lanes and link.speed else ""
    return Fault(
        "link_degraded",
        True,
        port.seen_at - port.steady_seconds,
        port.seen_at,
        f"runs at {link.rate_gbps:g} Gb/s{shape}, where {expected.source} {expected.rate_gbps:g}",
        {"rate_gbps": link.rate_gbps, "expected_gbps": expected.rate_gbps, "lanes": link.lanes},
    )


def _is_link_loss(event: Event) -> bool:
    return "link_downed" in event.counts or SEEN_DOWN in event.counts


def _flapping(ends: Sequence[PortState], limits: Thresholds) -> Fault | None:
    for end in ends:
        events = list(
            filter(_is_link_loss, events_after(end.events, end.observed_seconds - limits.flap_window_seconds))
        )
        counts = total(events)
        downs = max(counts["link_downed"], counts[SEEN_DOWN])
        if downs >= limits.flaps:
            return Fault(
                "link_flapping",
                True,
                events[0].seen_at,
                events[-1].seen_at if end.is_up else end.seen_at,
                f"went down {downs} times in the last {limits.flap_window_seconds / 60:g} minutes",
                Facts(events=downs).beside(link_downs=downs, window_seconds=limits.flap_window_seconds),
            )
    return None


def _errors(ends: Sequence[PortState], limits: Thresholds) -> Fault | None:
    # Pulling or seating a cable makes a burst of errors that says nothing of how it runs.
    by_end = [events_after(end.events, end.observed_seconds - limits.error_window_seconds) for end in ends]
    by_end = [[event for event in events if not _is_link_loss(event)] for events in by_end]
    events, is_repeated = [event for own in by_end for event in own], max(map(len, by_end)) > 1
    counts = total(events)
    weight = sum(count * COUNTERS[name].weight for name, count in counts.items())
    if weight < limits.link_errors * (1 if is_repeated else _BURST_FACTOR):
        return None
    listed = ", ".join(f"{count} {name}" for name, count in counts.most_common())
    return Fault(
        "link_errors",
        is_repeated and weight >= limits.link_errors * _SEVERE_FACTOR,
        min(event.seen_at for event in events),
        max(event.seen_at for event in events),
        f"counted {listed} in the last {limits.error_window_seconds / 60:g} minutes",
        Facts(events=weight).beside(errors=dict(counts), window_seconds=limits.error_window_seconds),
    )
