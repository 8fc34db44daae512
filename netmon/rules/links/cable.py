"""Judges one cable from the ports at its ends. It gets one finding at most, for its worst fault."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from netmon.model.health import Finding, Kind, Link, Severity
from netmon.model.thresholds import Thresholds
from netmon.state.tracks import PortTrack, recent, total

# Each of these counts a whole run of bad symbols, so one weighs as much as several.
_WEIGHTS = {"link_error_recovery": 4, "local_link_integrity_errors": 5, "excessive_buffer_overrun_errors": 5}
_BURST_FACTOR = 10  # so many times the threshold needs no second reading
_SEVERE_FACTOR = 300
_DOWN_FOR_GOOD_SECONDS = 60.0
FIND_THE_ADAPTER = "Look for the adapter in lspci and dmesg."
_RESEAT = "Reseat or replace the cable and its transceivers"


class Fault(NamedTuple):
    kind: Kind
    severe: bool
    since: float
    problem: str  # completes a sentence about the link
    evidence: dict[str, Any]
    next_step: str


class Expectation(NamedTuple):
    in_use: bool  # it should be up
    rate_gbps: float
    source: str = ""  # completes "where ... 400"


def judge_cable(ends: Sequence[PortTrack[Any]], expected: Expectation, limits: Thresholds) -> Fault | None:
    """The first end's state and rate stand for the cable's; errors count at either end."""
    track = ends[0]
    settled = track.steady_seconds >= limits.state_seconds
    down = _down(track) if expected.in_use and not track.is_up and settled else None
    if down and track.steady_seconds >= _DOWN_FOR_GOOD_SECONDS:
        return down
    if any(end.events for end in ends) and (flapping := _flapping(ends, limits)):
        return flapping
    if not track.is_up:
        return down
    if settled and is_slow(track, expected):
        return _degraded(track, expected)
    return _errors(ends, limits) if any(end.events for end in ends) else None


def is_slow(track: PortTrack[Any], expected: Expectation) -> bool:
    # Tools round the same rate differently: FDR is 56 or 54.5.
    return bool(0 < (track.port.rate_gbps or 0) < 0.9 * expected.rate_gbps)


def cable_finding(fault: Fault, finding_id: str, link: Link, severity: Severity, node: str | None) -> Finding:
    return Finding(
        id=finding_id,
        kind=fault.kind,
        severity=severity,
        since=fault.since,
        links=[link],
        nodes=[node] if node else [],
        affected=[node] if node else [],
        summary=f"{link.label} {fault.problem}",
        evidence=fault.evidence,
        next_step=fault.next_step,
    )


def _down(track: PortTrack[Any]) -> Fault:
    port, since = track.port, track.seen_at - track.steady_seconds
    if track.missing:
        return Fault("link_down", True, since, "has vanished from its node", {"state": "missing"}, FIND_THE_ADAPTER)
    if port.state in ("INIT", "ARMED"):
        step = "The cable is up but no subnet manager has set the port up: check that one is running (sminfo)."
    elif port.phys_state == "Disabled":
        step = "The port is disabled: check whether someone turned it off, and that a module is plugged in."
    else:
        step = f"{_RESEAT}, and check the port at the other end."
    state = ", ".join(filter(None, (port.state, port.phys_state)))
    evidence = {"state": port.state, "phys_state": port.phys_state}
    return Fault("link_down", True, since, f"is down ({state})", evidence, step)


def _degraded(track: PortTrack[Any], expected: Expectation) -> Fault:
    port = track.port
    shape = f" ({port.lanes}X {port.speed})" if port.lanes and port.speed else ""
    return Fault(
        "link_degraded",
        True,
        track.seen_at - track.steady_seconds,
        f"runs at {port.rate_gbps:g} Gb/s{shape}, where {expected.source} {expected.rate_gbps:g}",
        {"rate_gbps": port.rate_gbps, "expected_gbps": expected.rate_gbps, "lanes": port.lanes},
        f"{_RESEAT}, so that the link trains again. Traffic that crosses it goes at its pace.",
    )


def _flapping(ends: Sequence[PortTrack[Any]], limits: Thresholds) -> Fault | None:
    for end in ends:
        events = recent(end.events, end.observed_seconds - limits.flap_window_seconds)
        counts = total(events)
        downs = max(counts["link_downed"], counts["seen_down"])
        if downs >= limits.flaps:
            return Fault(
                "link_flapping",
                True,
                end.seen_at - (end.observed_seconds - events[0].observed_seconds),
                f"went down {downs} times in the last {limits.flap_window_seconds / 60:g} minutes",
                {"link_downs": downs, "window_seconds": limits.flap_window_seconds},
                f"{_RESEAT}. Each bounce stalls or kills the jobs on it, so take it out of service until then.",
            )
    return None


def _errors(ends: Sequence[PortTrack[Any]], limits: Thresholds) -> Fault | None:
    counts: Counter[str] = Counter()
    readings, since = 0, float("inf")
    for end in ends:
        events = recent(end.events, end.observed_seconds - limits.error_window_seconds)
        # Pulling or seating a cable makes a burst of errors that says nothing of how it runs.
        events = [event for event in events if not event.counts.keys() & {"link_downed", "seen_down"}]
        if events:
            counts.update(total(events))
            readings = max(readings, len(events))
            since = min(since, end.seen_at - (end.observed_seconds - events[0].observed_seconds))
    weight = sum(count * _WEIGHTS.get(name, 1) for name, count in counts.items())
    if weight < limits.link_errors * (1 if readings > 1 else _BURST_FACTOR):
        return None
    listed = ", ".join(f"{count} {name}" for name, count in counts.most_common())
    return Fault(
        "link_errors",
        readings > 1 and weight >= limits.link_errors * _SEVERE_FACTOR,
        since,
        f"counted {listed} in the last {limits.error_window_seconds / 60:g} minutes",
        {"errors": dict(counts), "window_seconds": limits.error_window_seconds},
        "Clean or replace the cable and its transceivers; mlxlink -c shows the bit error rate.",
    )
