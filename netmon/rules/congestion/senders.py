"""Which ports wait, and how sure that is."""

from __future__ import annotations

from typing import Literal, NamedTuple

from netmon.model.thresholds import Thresholds
from netmon.state.ports import PortState
from netmon.state.rates import TICK_DOUBT
from netmon.state.window import MIN_WAIT_RATIO, Load, Slot, stalled
from netmon.topology.graph import End

# A healthy port waits for a few percent of its active time at most.
SLIGHT_STALL_RATIO = 0.06
# A counter that goes round many times between readings is lower in half of them. A slow drift wraps seldom.
_WRAPPING_RATIO = 0.3
# A blocked port that gets less of the time than the first to send would wait for more of it than the second.
_SILENT_RATIO, _BRIEF_WAIT_RATIO = 0.003, 0.2

# The wait is `measured`, or `overflowing` if its counter keeps wrapping or shot to its top, or else `unknown`.
WaitReading = Literal["measured", "overflowing", "unknown"]


class Sender(NamedTuple):
    """A port that waits, or might."""

    end: End
    load: Load
    wait: WaitReading
    is_host: bool
    tick_scales: tuple[float, ...]  # Its wait may have to be multiplied by any of these.
    since: float
    last_seen: float


def waits_for_others(slot: Slot) -> bool:
    """True if a host port sent next to nothing and waited only briefly, so that the wait was not its own.

    With SR-IOV, an adapter counts bytes for each function and waiting for the whole port.
    """
    is_silent = slot.sending_seconds < _SILENT_RATIO * slot.measured_seconds
    return is_silent and 0 < slot.waiting_seconds < _BRIEF_WAIT_RATIO * slot.measured_seconds


def own_slots(port: PortState, load: Load) -> list[Slot]:
    """Returns a host port's window without the wait of its virtual functions."""
    if load.wrapping_ratio >= _WRAPPING_RATIO:  # Its wait only seems brief.
        return port.slots
    return [slot._replace(waiting_seconds=0.0) if waits_for_others(slot) else slot for slot in port.slots]


def judge_sender(end: End, port: PortState, load: Load, is_host: bool, limits: Thresholds) -> Sender | None:
    """Returns None for a port that is idle, or is known not to wait."""
    if load.seconds < limits.congestion_seconds:
        return None
    in_doubt, seen_at = is_host and port.tick_is_in_doubt, port.seen_at
    scales = (1, 1 / TICK_DOUBT, TICK_DOUBT) if in_doubt else (1,)
    slots = own_slots(port, load) if is_host else port.slots
    if load.wait_exact:
        least = (SLIGHT_STALL_RATIO / 2, MIN_WAIT_RATIO / TICK_DOUBT) if in_doubt else (SLIGHT_STALL_RATIO,)
        spell = stalled(slots, *least)
        if spell.seconds < limits.congestion_seconds:
            return None
        last_seen = seen_at - spell.ended_seconds_ago
        return Sender(end, load, "measured", is_host, scales, last_seen - spell.seconds, last_seen)
    stalls = bool(load.wait_ratio) and stalled(slots, limits.stall_ratio).seconds >= limits.congestion_seconds
    if load.utilization_ratio < MIN_WAIT_RATIO and not stalls:
        return None
    overflows = stalls or port.wait_counter_shot_up or load.wrapping_ratio >= _WRAPPING_RATIO
    return Sender(
        end, load, "overflowing" if overflows else "unknown", is_host, scales, seen_at - load.seconds, seen_at
    )
