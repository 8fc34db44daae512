"""The collector's own outages, which the history holds so that a stretch with no rows is not taken for a calm one."""

from __future__ import annotations

from netmon.model.health import Episode, Finding
from netmon.state.state import State

_NEXT_STEPS = {
    "stopped": "Nothing is needed if the stop was planned.",
    "died": "Look in the collector's log and the kernel's for a crash, a kill or a full disk.",
    "frozen": "Check whether its machine was suspended, swapping or out of CPU.",
}
_CAUSES = {"stopped": "it was stopped", "died": "it did not stop cleanly", "frozen": "its process did not run"}


def own_episode(subject: str, since: float, until: float, summary: str, next_step: str, **evidence: object) -> Episode:
    """Returns a closed row about what the collector itself could not see."""
    finding = Finding(
        id=f"coverage_lost:{subject}",
        kind="coverage_lost",
        severity="info",
        since=since,
        last_seen=until,
        summary=summary,
        evidence=evidence,
        next_step=next_step,
    )
    return Episode(finding=finding, until=until)


def outage(cause: str, since: float, until: float) -> Episode:
    until = max(since, until)  # The machine's clock may have been set back meanwhile.
    summary = f"The collector was down for {until - since:.0f} s: {_CAUSES[cause]}"
    return own_episode("collector", since, until, summary, _NEXT_STEPS[cause], cause=cause)


def await_senders(state: State, frozen_at: float, now: float) -> None:
    """Treats the end of a freeze as a start: each sender that was not overdue has its usual time to report again."""
    state.started_at = now
    for node in state.nodes.values():
        if max(node.stale_at, node.awaited_until) > frozen_at:
            node.awaited_until = now + max(node.stale_at - node.seen_at, state.limits.stale_seconds)
    for sweeper in state.sweepers.values():
        if max(sweeper.stale_at, sweeper.awaited_until) > frozen_at:
            sweeper.awaited_until = now + sweeper.stale_at - sweeper.seen_at
