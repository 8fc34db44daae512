"""A port's traffic and waiting over the load window, kept as a few slots of time, newest first."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from netmon.state.columns import Array, Index

# Waiting for less of the time than this slows no job, whatever share of the port's own sending it is.
MIN_WAIT_RATIO = 0.01
_SEVERE_STALL_RATIO = 0.4
# Readings that come faster than the window has slots for share a slot, so a fast sender costs no more memory.
MAX_SLOTS = 16


class Slot(NamedTuple):
    """What a port did between two readings. Every field adds up, so the sum of the slots describes the window."""

    seconds: float
    measured_seconds: float  # For this long its traffic and its rate were known. The next six cover only this time.
    sending_seconds: float
    receiving_seconds: float
    waiting_seconds: float
    raw_waiting_seconds: float  # This is the wait as it was counted, before any correction of the tick.
    inexact_seconds: float  # For this long the wait is unknown, or only a lower bound.
    wrapped_seconds: float
    wraps: float  # This counts the readings at which the wait counter had wrapped.
    cnps: float
    ecn_marks: float
    pausing_us: float


SECONDS, MEASURED, SENDING, RECEIVING, WAITING, RAW_WAITING, INEXACT, WRAPPED, WRAPS, CNPS, MARKS, PAUSING = range(12)


def push(slots: list[Array], sums: Array, at: Index, newest: Array, window_seconds: float) -> Array:
    """Puts one more reading in front of these ports' slots, and drops what has left the window.

    Each slot is an array of fields by rows, and so is `sums`. A slot is added to the list when some port needs it.
    Returns these ports' new sums.
    """
    # On most ports the later fields are zero in every slot, and need not move.
    used = len(newest) if newest[INEXACT:].any() or sums[INEXACT:, at].any() else INEXACT
    front_seconds = slots[0][SECONDS, at]
    shares = (front_seconds > 0) & (front_seconds < window_seconds / (MAX_SLOTS - 1))
    any_shares, new_sums, newest = shares.any(), np.zeros_like(newest), newest[:used]
    total, moving = new_sums[:used], newest
    # Scattered rows are twice as quick to reach by their places in a flat array.
    cells = None if isinstance(at, slice) else np.arange(used)[:, None] * sums.shape[1] + at
    for place in range(MAX_SLOTS):
        if place == len(slots):
            if not moving[SECONDS][(total[SECONDS] < window_seconds) & ~shares].any():
                break
            slots.append(np.zeros(slots[0].shape))
        slot = slots[place]
        displaced = slot[:used, at].copy() if cells is None else slot.take(cells)
        if any_shares:  # These ports add the reading to their first slot, and their other slots stay where they are.
            moving = np.where(shares, displaced + newest * (place == 0), moving)
        if (is_old := total[SECONDS] >= window_seconds).any():
            moving = moving * ~is_old
        if cells is None:
            slot[:used, at] = moving
        else:
            slot.reshape(-1)[cells] = moving
        total += moving
        moving = displaced
    sums[:used, at] = total
    return new_sums


class Load(Struct, frozen=True, gc=False):
    """A port's window as shares of the time."""

    seconds: float
    capacity_bytes_per_s: float
    utilization_ratio: float
    rx_utilization_ratio: float
    wait_ratio: float  # Where `wait_exact` is false, this is a lower bound.
    wait_exact: bool
    wrapping_ratio: float  # For this share of the time, its wait counter wrapped between readings.

    @property
    def active_ratio(self) -> float:
        """The share of the time that it had data to send."""
        return self.utilization_ratio + self.wait_ratio

    @property
    def stall_ratio(self) -> float:
        return self.wait_ratio / self.active_ratio if self.wait_ratio else 0.0

    @property
    def tx_bytes_per_s(self) -> float:
        return self.utilization_ratio * self.capacity_bytes_per_s


def load_of(sums: Slot, capacity_bytes_per_s: float) -> Load | None:
    """Returns None if the traffic or the link's rate is unknown."""
    if not (seconds := sums.measured_seconds):
        return None
    shares = sums.sending_seconds / seconds, sums.receiving_seconds / seconds, sums.waiting_seconds / seconds
    return Load(seconds, capacity_bytes_per_s, *shares, not sums.inexact_seconds, sums.wrapped_seconds / seconds)


class Spell(NamedTuple):
    """A stretch of the window in which something held."""

    seconds: float
    ended_seconds_ago: float


def span(slots: Sequence[Slot], holds: Callable[[Slot], object]) -> Spell:
    """Returns the time from the first slot in which a condition holds to the last, with the pauses between them."""
    found = [place for place, slot in enumerate(slots) if holds(slot)]
    first, last = (found[0], found[-1]) if found else (0, -1)
    return Spell(sum(slot.seconds for slot in slots[first : last + 1]), sum(slot.seconds for slot in slots[:first]))


def stalled(slots: Sequence[Slot], stall_ratio: float, min_wait_ratio: float = MIN_WAIT_RATIO) -> Spell:
    """Returns for how long a port waited at least that share of its active time.

    Severe bursts count together with the pauses between them.
    """

    def stalls(slot: Slot, ratio: float = stall_ratio) -> bool:
        waited = slot.waiting_seconds
        return waited >= ratio * (slot.sending_seconds + waited) and waited >= min_wait_ratio * slot.seconds

    severe = span(slots, lambda slot: stalls(slot, max(stall_ratio, _SEVERE_STALL_RATIO)))
    seconds = sum(slot.seconds for slot in slots if stalls(slot))
    return Spell(max(seconds, severe.seconds), span(slots, stalls).ended_seconds_ago)
