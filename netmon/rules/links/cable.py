"""Judges one cable from the ports at its ends. It gets one finding at most, for its worst fault."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from netmon.model.health import Facts, Finding, Link, Severity
from netmon.model.kinds import KINDS
from netmon.model.thresholds import Thresholds
from netmon.rules.links import counted
from netmon.rules.links.counted import Excuse, Fault
from netmon.state.nodes import Expectation
from netmon.state.ports import PortState

_DOWN_FOR_GOOD_SECONDS = 60.0
FIND_THE_ADAPTER = "Look for the adapter in lspci and dmesg."
CHECK_THE_SETUP = (
    "The cable has a link, so look at the set-up. On Ethernet, bring the port's interface up. On InfiniBand, check "
    "that a subnet manager runs, and that a virtual function has its GUIDs and the policy Follow."
)


def _never(_: object) -> bool:
    return False


def judge_cable(
    ends: Sequence[PortState], expected: Expectation, limits: Thresholds, is_excused: Excuse = _never
) -> Fault | None:
    """The first end's state and rate stand for the cable's. Errors count at either end."""
    port = ends[0]
    down = _down(port) if expected.in_use and not port.is_up else None
    if down and port.steady_seconds >= _DOWN_FOR_GOOD_SECONDS:
        return down
    has_events = any(end.events for end in ends)
    if has_events and (flapping := counted.flapping(ends, limits, is_excused)):
        down_seconds = 0.0 if port.is_up else max(port.steady_seconds, 0.001)  # 0 would say that it is up.
        return flapping._replace(evidence=Facts(down_seconds=down_seconds).beside(**flapping.evidence))
    if not port.is_up:
        return down
    if is_slow(port, expected.rate_gbps):
        return _degraded(port, expected)
    return judge_counts(ends, limits) if has_events else None


def judge_counts(ends: Sequence[PortState], limits: Thresholds) -> Fault | None:
    return counted.errors(ends, limits) or counted.slow_errors(ends, limits) or counted.discards(ends, limits)


def bounce_findings(
    ends: Sequence[PortState], name: str, link: Link, node: str | None, limits: Thresholds, is_excused: Excuse = _never
) -> Iterator[Finding]:
    """A bounce has an id of its own, so that it does not end the finding of a cable that was just repaired."""
    if fault := counted.bounce(ends, limits, is_excused):
        yield cable_finding(fault, f"bounce:{name}", link, "info", node)


def is_slow(port: PortState, expected_gbps: float) -> bool:
    """True if it runs well below that rate. Tools round the same rate differently: FDR is 56 or 54.5."""
    link = port.link
    has_trained = link.state or link.phys_state in (None, "LinkUp")  # Until then, the driver shows a placeholder rate.
    return bool(has_trained) and 0 < (link.rate_gbps or 0) < 0.9 * expected_gbps


def cable_finding(fault: Fault, finding_id: str, link: Link, severity: Severity, node: str | None) -> Finding:
    step = fault.next_step or KINDS[fault.kind].action
    if fault.evidence.get("full_counters"):
        step += " Then clear the port's counters (perfquery -R), so that netmon can see the repair."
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
        next_step=step,
    )


def _down(port: PortState) -> Fault:
    link, times = port.link, (port.seen_at - port.steady_seconds, port.seen_at)
    up_at = min(port.up_at, times[0])  # Readings may arrive faster than they were taken.
    if port.is_missing:
        evidence = Facts(vanished=True, up_at=up_at).beside(state="missing")
        return Fault("link_down", True, *times, "has vanished from its node", evidence, FIND_THE_ADAPTER)
    step = ""
    if link.state in ("INIT", "ARMED"):
        step = "The cable is up but no subnet manager has set the port up: check that one is running (sminfo)."
    elif link.phys_state == "LinkUp":
        step = CHECK_THE_SETUP
    elif link.phys_state == "Disabled":
        step = "The port is disabled: check whether someone turned it off, and that a module is plugged in."
    state = ", ".join(filter(None, (link.state, link.phys_state)))
    evidence = Facts(up_at=up_at).beside(state=link.state, phys_state=link.phys_state)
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
