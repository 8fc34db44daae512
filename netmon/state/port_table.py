"""The recent past of many ports, a row for each. There is one table for hosts and one for switches.

Each port keeps time by its own readings (`observed_seconds`), so a backlog or a recording is judged like live data.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from netmon.model.counters import COUNTERS, FAULT_COUNTERS, GAUGES
from netmon.model.thresholds import Thresholds
from netmon.state import window
from netmon.state.columns import Array, Columns, grown
from netmon.state.meter import AT_LEAST, KNOWN, SATURATED, Events, Intervals, Meter
from netmon.state.rates import TICK_DOUBT
from netmon.state.readings import KEPT_COUNTERS, Batch
from netmon.state.window import CNPS, MARKS, MEASURED, PAUSING, RAW_WAITING, SECONDS, SENDING, WAITING, WRAPS, Slot

# Each counter adds to the total of its signal, or else of its meaning.
_TOTAL_OF = [COUNTERS[name].signal or COUNTERS[name].meaning for name in KEPT_COUNTERS]
TOTALS: dict[str, int] = {name: number for number, name in enumerate(dict.fromkeys(_TOTAL_OF))}
_TOTAL_NUMBERS = np.array([TOTALS[name] for name in _TOTAL_OF])
_SLOT_FIELDS = np.array([Slot._fields.index(name) if name in Slot._fields else -1 for name in _TOTAL_OF])
_FAULT_NUMBERS = np.array([FAULT_COUNTERS.index(name) if name in FAULT_COUNTERS else -1 for name in KEPT_COUNTERS])

CALM, MAY_WAIT, WAITS = range(3)  # MAY_WAIT is a busy port whose wait is unknown.
SEEN_DOWN = "seen_down"  # This event is a port that was found down. Its own counter may be stuck, absent or read later.
_MAX_EVENTS = 256
_MAX_INTERVAL_SECONDS = 150.0  # An average over a longer gap says little about now.
_SLOW_PACE_SECONDS = 25.0
_ABRUPT_FILL_TICKS = 1 << 28  # A healthy port's 32-bit wait counter drifts to its top too, but in smaller steps.
_NEGLIGIBLE_WAIT_RATIO = 0.03  # No rule heeds a wait that is less than this share of what a port sent.
_GROWTH_FACTOR = 4


class Event(NamedTuple):
    """The errors or link losses of one reading."""

    observed_seconds: float
    seen_at: float
    counts: dict[str, int]


class Stamps(NamedTuple):
    """The times of the reports that a batch comes from, with an entry for each port."""

    clocks: Array
    clock_ids: Array
    seen_at: Array
    stale_at: Array


class PortColumns(Columns):
    """What the rules read. A snapshot holds a copy of it."""

    def __init__(self) -> None:
        # Who the port is, and what is expected of it.
        self.owner = np.zeros(0, np.int32)  # This is the number of its node or switch, from 1. A free row has 0.
        self.number = np.zeros(0, np.int32)  # This is a switch port's own number.
        self.fabric = np.zeros(0, np.int16)
        self.role = np.zeros(0, np.int8)  # This is a host port's place in `nodes.ROLES`.
        self.is_cabled = np.zeros(0, bool)  # A topology shows, or showed, a cable on this switch port.
        self.has_finding = np.zeros(0, bool)  # The engine sets this for a switch port whose cable has one.
        self.best_gbps = np.zeros(0)  # This is the highest rate that it was seen up at, or 0 if it never was.
        # What was read, and when.
        self.link = np.zeros(0, object)
        self.is_up = np.zeros(0, bool)
        self.is_missing = np.zeros(0, bool)  # Its node's reports no longer list it.
        self.has_counters = np.zeros(0, bool)
        self.rate_gbps = np.zeros(0)
        self.capacity_bytes_per_s = np.zeros(0)  # This is the last that was known.
        self.seen_at, self.stale_at = np.zeros(0), np.zeros(0)  # These go by the collector's clock.
        self.observed_seconds = np.zeros(0)
        self.steady_seconds = np.zeros(0)  # It has had its present state and rate for this long.
        self.gauges, self.has_gauge = np.zeros((len(GAUGES), 0)), np.zeros((len(GAUGES), 0), bool)
        # What the counters showed. Totals count from when the port was first seen, and never go down.
        self.totals, self.has_total = np.zeros((len(TOTALS), 0)), np.zeros((len(TOTALS), 0), bool)
        self.is_stuck = np.zeros((len(FAULT_COUNTERS), 0), bool)
        self.has_events = np.zeros(0, bool)
        self.events: dict[int, tuple[Event, ...]] = {}
        self.sums = np.zeros((len(Slot._fields), 0))
        self.slots = [np.zeros((len(Slot._fields), 0))]
        self.slot_rows: dict[int, int] | None = None  # A copy has the slots of only some rows, at these places.
        self.waiting = np.zeros(0, np.int8)
        self.wait_state = np.zeros(0, np.int8)
        self.wait_is_hidden = np.zeros(0, bool)  # Its wait counter is stuck, or wraps faster than it is read.
        self.tick_is_in_doubt = np.zeros(0, bool)
        # Up to these observed times, a wait and a wait counter that shot to its top count as recent.
        self.waited_until, self.filled_until = np.zeros(0), np.zeros(0)

    def take(self, rows: Array) -> PortColumns:
        """The slots are most of the bytes, so only those of the ports that may be waiting are copied."""
        taken = super().take(rows)
        waiting = np.flatnonzero(taken.waiting)
        taken.slots = [slot.take(rows[waiting], axis=-1) for slot in self.slots]
        taken.slot_rows = dict(zip(waiting.tolist(), range(len(waiting)), strict=True))
        taken.events = {new: self.events[int(rows[new])] for new in np.flatnonzero(taken.has_events).tolist()}
        return taken


class Applied(NamedTuple):
    """The rows that took a reading."""

    rows: Array
    has_news: Array  # A fault counter moved, or what can be read of the port changed.
    began_to_stall: bool


class PortTable:
    """Hands out the rows of a PortColumns, and applies readings to them."""

    def __init__(self, limits: Thresholds) -> None:
        self._limits = limits
        self.columns, self._meter, self._clocks = PortColumns(), Meter(), _Clocks()
        self.size = 0  # No row from here on is in use.
        self._free: list[int] = []
        self._has_gauges = False

    def __len__(self) -> int:
        return self.size - len(self._free)

    def in_use(self) -> PortColumns:
        """Returns the columns without the rows that are only room to grow. It is a view, not a copy."""
        return self.columns.first(self.size)

    def add_rows(self, count: int, owner: int) -> list[int]:
        reused = [self._free.pop() for _ in range(min(count, len(self._free)))]
        rows = reused + list(range(self.size, self.size + count - len(reused)))
        self.size += count - len(reused)
        if self.size > (room := len(self.columns.owner)):
            room = max(self.size, room * _GROWTH_FACTOR)
            for part in (self.columns, self._meter, self._clocks):
                part.grow(room)
            self.columns.slots = [grown(slot, room) for slot in self.columns.slots]
        self.columns.owner[rows] = owner
        return rows

    def remove_rows(self, rows: list[int]) -> None:
        self.restart(np.array(rows, np.intp))
        self.columns.clear(np.array(rows, np.intp))
        for row in rows:
            self.columns.events.pop(row, None)
        self._free += rows

    def restart(self, rows: Array) -> None:
        """Forgets the counters' last values and the window, as after a reboot. Totals and events remain."""
        columns = self.columns
        self._meter.clear(rows)
        self._clocks.clear(rows)
        for array in (*columns.slots, columns.sums, columns.has_gauge, columns.is_stuck, columns.waiting):
            array[..., rows] = 0

    def yields_to(self, rows: Array, clock_id: int, seen_at: float) -> Array:
        """Says which ports take a reading from this sweeper.

        With two sweepers on one switch, a port keeps to one of them, or it would never have two comparable readings.
        """
        is_overdue = seen_at - self.columns.seen_at[rows] > 1.5 * self._clocks.last_seconds[rows]
        return (self._clocks.ids[rows] == clock_id) | (self.columns.sums[SECONDS, rows] == 0) | is_overdue  # type: ignore[no-any-return]

    def advance(self, rows: Array, batch: Batch, stamps: Stamps, wanted: Array | None = None) -> Applied:
        """Applies each reading that is wanted and newer than its port's last. Of two for one port, the first counts."""
        columns, clocks = self.columns, stamps.clocks + batch.offsets_seconds
        is_first = self._clocks.ids[rows] != stamps.clock_ids  # Clocks with different ids cannot be compared.
        is_taken = np.zeros(len(rows), bool)
        is_taken[np.unique(rows, return_index=True)[1]] = True
        is_taken &= (is_first | (clocks > self._clocks.last[rows])) & (True if wanted is None else wanted)
        if not is_taken.all():
            rows, clocks, is_first, batch = rows[is_taken], clocks[is_taken], is_first[is_taken], batch.only(is_taken)
            stamps = Stamps(*(column[is_taken] for column in stamps))
        if is_first.any():
            self.restart(rows[is_first])
        seconds = np.where(is_first, 0.0, clocks - self._clocks.last[rows])
        self._clocks.ids[rows], self._clocks.last[rows] = stamps.clock_ids, clocks
        self._clocks.last_seconds[rows] = seconds
        columns.seen_at[rows], columns.stale_at[rows] = stamps.seen_at, stamps.stale_at
        columns.observed_seconds[rows] += np.minimum(seconds, _MAX_INTERVAL_SECONDS)

        was_corrected, was_calm = self._meter.tick_is_corrected[rows], columns.waiting[rows] != WAITS
        before = columns.wait_is_hidden[rows], columns.has_counters[rows]
        intervals = self._meter.advance(rows, batch, clocks, seconds)
        went_down = self._note_links(rows, batch, seconds)
        self._note_gauges(rows, batch)
        has_news = self._note_events(rows, intervals.events, went_down)
        self._note_totals(rows, intervals)
        with np.errstate(all="ignore"):  # Where the rate is unknown or absurd, the result is not used.
            newest = _slot(batch, intervals, seconds)
            self._note_window(rows, batch, intervals, newest, was_corrected)
        has_news |= (before[0] != columns.wait_is_hidden[rows]) | (before[1] != columns.has_counters[rows])
        stalls = newest[WAITING] > self._limits.located_stall_ratio * (newest[WAITING] + newest[SENDING])
        return Applied(rows, has_news, bool((stalls & was_calm).any()))

    def _note_links(self, rows: Array, batch: Batch, seconds: Array) -> Array:
        """Returns which ports have gone down since their last reading."""
        columns, is_up = self.columns, batch.is_up
        was_up = columns.is_up[rows]
        is_steady = (is_up == was_up) & (~is_up | (batch.rate_gbps == columns.rate_gbps[rows])) & (seconds > 0)
        # At a slow pace one reading has to do, or a dead link would pass for healthy until the next.
        changed_seconds = np.where(seconds >= _SLOW_PACE_SECONDS, self._limits.state_seconds, 0.0)
        columns.steady_seconds[rows] = np.where(is_steady, columns.steady_seconds[rows] + seconds, changed_seconds)
        columns.link[rows], columns.is_up[rows], columns.rate_gbps[rows] = batch.links, is_up, batch.rate_gbps
        columns.best_gbps[rows] = np.maximum(columns.best_gbps[rows], batch.rate_gbps * is_up)
        columns.is_missing[rows] = False
        columns.has_counters[rows] |= batch.has_counters
        has_rate = batch.capacity_bytes_per_s > 0
        columns.capacity_bytes_per_s[rows[has_rate]] = batch.capacity_bytes_per_s[has_rate]
        return was_up & ~is_up & (seconds > 0)

    def _note_gauges(self, rows: Array, batch: Batch) -> None:
        """A gauge is not in every reading, so its value stands until it is as old as the window for errors."""
        columns, until = self.columns, self._clocks.gauges_until
        for place, gauge, value in batch.gauges:
            at = gauge, rows[place]
            columns.gauges[at], until[at] = value, columns.observed_seconds[at[1]] + self._limits.error_window_seconds
        self._has_gauges |= bool(batch.gauges)
        if self._has_gauges:
            columns.has_gauge[:, rows] = columns.observed_seconds[rows] < until[:, rows]

    def _note_events(self, rows: Array, events: Events, went_down: Array) -> Array:
        """Keeps errors and link losses as objects, since few ports have any. Returns which ports' counters moved."""
        columns, has_news = self.columns, np.zeros(len(rows), bool)
        found: dict[int, dict[str, int]] = {row: {SEEN_DOWN: 1} for row in rows[went_down].tolist()}
        if len(events.places):
            faults = Events(*(column[_FAULT_NUMBERS[events.counters] >= 0] for column in events))
            has_news[faults.places] = True
            columns.is_stuck[_FAULT_NUMBERS[faults.counters], rows[faults.places]] = faults.is_stuck
            for place, counter, count, _ in zip(
                *(column[faults.counts > 0].tolist() for column in faults), strict=True
            ):
                found.setdefault(int(rows[place]), {})[KEPT_COUNTERS[counter]] = count
        for row in {*found, *rows[columns.has_events[rows]].tolist()}:
            now = float(columns.observed_seconds[row])
            kept = [e for e in columns.events.pop(row, ()) if e.observed_seconds > now - self._limits.event_seconds]
            kept += [Event(now, float(columns.seen_at[row]), found[row])] if row in found else []
            columns.has_events[row] = bool(kept)
            if kept:
                columns.events[row] = tuple(kept[-_MAX_EVENTS:])
        return has_news

    def _note_totals(self, rows: Array, intervals: Intervals) -> None:
        columns, events = self.columns, intervals.events
        for name, amounts in (("tx", intervals.tx_bytes), ("rx", intervals.rx_bytes), ("wait", intervals.wait_ticks)):
            is_known = ~np.isnan(amounts)
            columns.totals[TOTALS[name]][rows[is_known]] += amounts[is_known]
            columns.has_total[TOTALS[name]][rows[is_known]] = True
        if len(events.places):
            at = _TOTAL_NUMBERS[events.counters], rows[events.places]
            np.add.at(columns.totals, at, events.counts.astype(float))
            columns.has_total[at] = True

    def _note_window(
        self, rows: Array, batch: Batch, intervals: Intervals, newest: Array, was_corrected: Array
    ) -> None:
        columns, limits, state = self.columns, self._limits, intervals.wait_state
        observed, is_corrected = columns.observed_seconds[rows], self._meter.tick_is_corrected[rows]
        slots, corrected_now = columns.slots, rows[is_corrected & ~was_corrected]
        for slot in slots if len(corrected_now) else ():
            slot[WAITING, corrected_now] = slot[RAW_WAITING, corrected_now] / TICK_DOUBT

        waited = (state == AT_LEAST) | (intervals.wait_bytes > _NEGLIGIBLE_WAIT_RATIO * np.fmax(intervals.tx_bytes, 0))
        columns.waited_until[rows[waited]] = observed[waited] + limits.load_window_seconds
        if (filled := (state == SATURATED) & (intervals.wait_ticks >= _ABRUPT_FILL_TICKS)).any():
            longest_seconds = np.max([slot[RAW_WAITING, rows] for slot in slots], axis=0)
            drift_ticks = longest_seconds * batch.capacity_bytes_per_s / batch.wait_tick_bytes
            drift_ticks = np.where(slots[0][SECONDS, rows] > 0, drift_ticks, 4 * _ABRUPT_FILL_TICKS)
            filled &= intervals.wait_ticks >= 2 * drift_ticks
            columns.filled_until[rows[filled]] = observed[filled] + limits.error_window_seconds

        if (after_a_gap := newest[SECONDS] > _MAX_INTERVAL_SECONDS).any():
            for slot in slots:
                slot[:, rows[after_a_gap]] = 0
            newest[:, after_a_gap] = 0
        sums = columns.sums[:, rows] = window.push(slots, rows, newest, limits.load_window_seconds)

        has_window, waited_until = sums[SECONDS] > 0, columns.waited_until[rows]
        is_pushed_back = batch.is_roce & (sums[CNPS] + sums[MARKS] + sums[PAUSING] > 0)
        may_wait = (state != KNOWN) & (sums[SENDING] > 0) & (sums[SENDING] >= window.MIN_WAIT_RATIO * sums[MEASURED])
        waits = has_window & ((observed < waited_until) | is_pushed_back)
        columns.waiting[rows] = np.where(waits, WAITS, may_wait * MAY_WAIT)
        is_hidden = (state == SATURATED) | (sums[WRAPS] > 1)
        columns.wait_is_hidden[rows] = np.where(has_window, is_hidden, intervals.waits_are_stuck)
        columns.wait_state[rows], columns.tick_is_in_doubt[rows] = state, ~is_corrected


class _Clocks(Columns):
    """The sender's own time of each port's last reading."""

    def __init__(self) -> None:
        self.ids = np.zeros(0, np.int64)
        self.last, self.last_seconds = np.zeros(0), np.zeros(0)
        self.gauges_until = np.zeros((len(GAUGES), 0))  # These are in observed seconds.


def _slot(batch: Batch, intervals: Intervals, seconds: Array) -> Array:
    """Returns the fields of `Slot` for each port."""
    capacity, state, events = batch.capacity_bytes_per_s, intervals.wait_state, intervals.events
    raw_wait_bytes = np.fmax(intervals.wait_ticks * batch.wait_tick_bytes, intervals.wait_bytes)
    moved_bytes = np.array([intervals.tx_bytes, intervals.rx_bytes, intervals.wait_bytes, raw_wait_bytes])
    is_measured = np.isfinite(intervals.tx_bytes / capacity)
    slot = np.zeros((len(Slot._fields), len(seconds)))
    slot[SECONDS], slot[MEASURED], slot[WRAPS] = seconds, seconds * is_measured, state == AT_LEAST
    moved_seconds = moved_bytes / capacity
    slot[SENDING : RAW_WAITING + 1] = np.where(is_measured & np.isfinite(moved_seconds), moved_seconds, 0)
    slot[window.INEXACT], slot[window.WRAPPED] = slot[MEASURED] * (state != KNOWN), slot[MEASURED] * (state == AT_LEAST)
    if (counted := _SLOT_FIELDS[events.counters] >= 0).any():
        np.add.at(slot, (_SLOT_FIELDS[events.counters[counted]], events.places[counted]), events.counts[counted])
    return slot
