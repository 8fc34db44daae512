"""Keeps a job's traffic as a bounded list of segments. The most alike are joined, so a change keeps its time."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from operator import attrgetter

from netmon.model.job import Segment

SEGMENT_SECONDS = 10.0
MAX_SEGMENTS, _KEPT_SEGMENTS = 128, 96
_RECENT_SEGMENTS = 12  # These are never joined, so that the present is known in detail.


def segment_at(segments: list[Segment], at: float, seconds: float) -> Segment:
    """Returns the segment for a reading that covers these seconds up to that time. Readings may come in any order."""
    if segments and at < segments[-1].since:
        segment = segments[bisect_left(segments, at, key=attrgetter("until"))]
        segment.since = min(segment.since, at)
        return segment
    last = segments[-1] if segments else None
    # The second test is for a simulation that runs faster than the clock.
    if last and (at <= last.since + SEGMENT_SECONDS or not last.seconds) and last.seconds < SEGMENT_SECONDS - 1e-6:
        last.until = max(last.until, at)
        return last
    if len(segments) >= MAX_SEGMENTS:
        older = joined(segments[:-_RECENT_SEGMENTS], _KEPT_SEGMENTS - _RECENT_SEGMENTS)
        segments[:-_RECENT_SEGMENTS] = older
    since = max(at - seconds, last.until) if last else at - seconds
    segments.append(Segment(since, max(at, since)))
    return segments[-1]


def join(first: Segment, second: Segment) -> Segment:
    return Segment(
        first.since,
        second.until,
        first.seconds + second.seconds,
        first.sent_bytes + second.sent_bytes,
        first.sending_seconds + second.sending_seconds,
        first.waiting_seconds + second.waiting_seconds,
    )


def joined(
    segments: list[Segment], most: int, belong_together: Callable[[Segment, Segment], bool] = lambda *_: False
) -> list[Segment]:
    """Joins neighbours, the most alike first, while there are too many or some belong together."""
    segments = list(segments)

    def rank(place: int) -> tuple[bool, float]:
        first, second = segments[place : place + 2]
        return not belong_together(first, second), _cost(first, second)

    ranks = list(map(rank, range(len(segments) - 1)))
    while ranks and (not (best := min(ranks))[0] or len(segments) > most):
        place = ranks.index(best)
        segments[place : place + 2] = [join(*segments[place : place + 2])]
        del ranks[place]
        for near in range(max(place - 1, 0), min(place + 1, len(ranks))):
            ranks[near] = rank(near)
    return segments


def _cost(first: Segment, second: Segment) -> float:
    """Returns Ward's measure of what joining would blur: the squared difference, weighted by the shorter one."""
    top = max(first.bytes_per_s, second.bytes_per_s, 1.0)
    rate_gap = (first.bytes_per_s - second.bytes_per_s) / top
    stall_gap = (first.stall_ratio or 0.0) - (second.stall_ratio or 0.0)
    weight_seconds = first.seconds * second.seconds / (first.seconds + second.seconds or 1.0)
    return weight_seconds * (rate_gap**2 + stall_gap**2 + 1e-6)
