"""Cuts a job's traffic into phases of steady sending, and puts the changes between them into words."""

from __future__ import annotations

from datetime import datetime, timezone
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from netmon.base.units import gbytes_text
from netmon.model.health import Finding
from netmon.model.job import WORKING_BYTES_PER_S, Segment
from netmon.state.job_timeline import join, joined

_MAX_PHASES = 16
_ALIKE_RATIO, _ALIKE_STALL_RATIO = 0.8, 0.15  # Steps and readings do not line up, so a steady job varies this much.
_SHORTEST_SECONDS, _LASTING_SECONDS = 15.0, 60.0
_COMPARABLE_RATIO = 0.05  # A burst at the start, as of loading, is no measure for hours of training.
# A finding may be dated a load window early, or a sweep late.
_TOGETHER_SECONDS = 60.0
_NOTHING_BYTES_PER_S = WORKING_BYTES_PER_S / 8
_TOLD_STALL_RATIO = 0.05


class Change(NamedTuple):
    before: Segment
    after: Segment

    @property
    def kept_ratio(self) -> float:
        return self.after.bytes_per_s / self.before.bytes_per_s if _sends(self.before) else 1.0

    @property
    def is_fall(self) -> bool:
        return self.kept_ratio < _ALIKE_RATIO

    def comes_with(self, finding: Finding) -> bool:
        return self.is_fall and abs(self.after.since - finding.since) <= _TOGETHER_SECONDS

    def text(self, unit: str) -> str:
        before, after = (gbytes_text(phase.bytes_per_s / 1e9) for phase in self)
        if not _sends(self.after):
            return f"Sending stopped, from {before} GB/s {per(unit)}"
        if not _sends(self.before):
            return f"Sending began, at {after} GB/s {per(unit)}"
        if _ALIKE_RATIO <= self.kept_ratio <= 1 / _ALIKE_RATIO:
            return f"Sending stayed at {after} GB/s {per(unit)}"
        return f"Sending {'fell' if self.is_fall else 'rose'} from {before} to {after} GB/s {per(unit)}"


def per(unit: str) -> str:
    return f"an {unit}" if unit == "adapter" else f"a {unit}"


def clock_text(at: float, with_date: bool = False) -> str:
    return datetime.fromtimestamp(at, timezone.utc).strftime("%Y-%m-%d " * with_date + "%H:%M:%S UTC")


def rate_text(phase: Segment, unit: str) -> str:
    return f"{gbytes_text(phase.bytes_per_s / 1e9)} GB/s {per(unit)}" if _sends(phase) else "next to nothing"


def stall_text(phase: Segment) -> str:
    ratio = phase.stall_ratio or 0.0
    is_told = ratio >= _TOLD_STALL_RATIO and _sends(phase)
    return f". Its ports waited for {ratio:.0%} of the time that they had data to send" if is_told else ""


def phases_of(segments: list[Segment]) -> list[Segment]:
    return [_without_edges(phase, segments) for phase in joined(segments, _MAX_PHASES, _belong_together)]


def _without_edges(phase: Segment, segments: list[Segment]) -> Segment:
    """A change falls inside a segment, so the first and the last one of a phase would blur its rate."""
    inner = [own for own in segments if phase.since < own.since and own.until < phase.until]
    core = reduce(join, inner) if inner else phase
    if 2 * core.seconds < phase.seconds:
        return phase
    return replace(
        core, since=phase.since, until=phase.until, seconds=phase.seconds, sent_bytes=core.bytes_per_s * phase.seconds
    )


def changes_of(phases: list[Segment]) -> list[Change]:
    return [Change(*pair) for pair in pairwise(phases)]


def lasting_fall(phases: list[Segment], after: Segment) -> Change | None:
    """Compares a phase with the fastest before it. A pause is no fall, nor is a phase that the job has had before."""
    earlier = phases[: phases.index(after)]
    lasting = [own for own in earlier if own.seconds >= max(_LASTING_SECONDS, _COMPARABLE_RATIO * after.seconds)]
    if not (lasting and _sends(after) and after.seconds >= _LASTING_SECONDS):
        return None
    change = Change(max(lasting, key=lambda own: own.bytes_per_s), after)
    last_fast = max(place for place, own in enumerate(earlier) if not Change(change.before, own).is_fall)
    precedents = [own for own in earlier[:last_fast] if _sends(own) and own.seconds >= after.seconds / 2]
    is_usual = any(own.bytes_per_s * _ALIKE_RATIO <= after.bytes_per_s for own in precedents)
    return change if change.is_fall and not is_usual else None


def _sends(phase: Segment) -> bool:
    return phase.bytes_per_s >= _NOTHING_BYTES_PER_S


def _is_short(phase: Segment) -> bool:
    """A backlog counts the first nodes' seconds several times. Only a simulation has far more than the clock shows."""
    span_seconds = phase.until - phase.since
    return (
        phase.seconds if phase.seconds > 10 * span_seconds else min(phase.seconds, span_seconds)
    ) < _SHORTEST_SECONDS


def _belong_together(first: Segment, second: Segment) -> bool:
    if _is_short(first) or _is_short(second) or not (_sends(first) or _sends(second)):
        return True
    low, high = sorted((first.bytes_per_s, second.bytes_per_s))
    return low >= _ALIKE_RATIO * high and abs((first.stall_ratio or 0) - (second.stall_ratio or 0)) < _ALIKE_STALL_RATIO
