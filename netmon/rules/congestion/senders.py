"""Which ports wait, and how sure that is."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from netmon.model.thresholds import Thresholds
from netmon.state.load import MIN_WAIT_RATIO, Load, stalled_seconds
from netmon.state.rates import TICK_DOUBT
from netmon.state.tracks import PortTrack
from netmon.topology.graph import End

# A healthy port waits for a few percent of its active time at most.
SLIGHT_STALL_RATIO = 0.06
# A counter that goes round many times between readings is lower in half of them; a slow drift wraps seldom.
_WRAPPING_RATIO = 0.3

# measured: its wait is known. overflowing: its counter keeps wrapping, or shot to its top. unknown: stuck or absent.
Sight = Literal["measured", "overflowing", "unknown"]


class Sender(NamedTuple):
    """A port that waits, or might."""

    end: End
    load: Load
    sight: Sight
    is_host: bool
    tick_scales: tuple[float, ...]  # what its wait may have to be multiplied by
    since: float


def judge_sender(end: End, track: PortTrack[Any], load: Load, is_host: bool, limits: Thresholds) -> Sender | None:
    """None for a port that is idle, or is known not to wait."""
    if load.seconds < limits.congestion_seconds:
        return None
    in_doubt = is_host and not track.tick_is_corrected
    scales = (1, 1 / TICK_DOUBT, TICK_DOUBT) if in_doubt else (1,)
    doubt = TICK_DOUBT if in_doubt else 1
    if load.wait_exact:
        seconds = stalled_seconds(track.intervals, SLIGHT_STALL_RATIO / (2 if in_doubt else 1), MIN_WAIT_RATIO / doubt)
        waits = seconds >= limits.congestion_seconds
        return Sender(end, load, "measured", is_host, scales, track.seen_at - seconds) if waits else None
    stalls = stalled_seconds(track.intervals, limits.stall_ratio) >= limits.congestion_seconds
    if load.utilization_ratio < MIN_WAIT_RATIO and not stalls:
        return None
    filled = track.filled_at is not None and track.observed_seconds - track.filled_at < limits.error_window_seconds
    sight: Sight = "overflowing" if stalls or filled or load.wrapping_ratio >= _WRAPPING_RATIO else "unknown"
    return Sender(end, load, sight, is_host, scales, track.seen_at - load.seconds)
