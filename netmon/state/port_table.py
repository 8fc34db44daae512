"""The recent past of many ports, a row for each. There is one table for hosts and one for switches.

Each port keeps time by its own readings (`observed_seconds`), so a backlog or a recording is judged like live data.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from netmon.model.counters import COUNTERS, GAUGES
from netmon.model.thresholds import SLOWEST_PACE_SECONDS, Thresholds
from netmon.state import window
from netmon.state.clock import Stamp
from netmon.state.columns import Array, Columns, Index, grown, index_of
from netmon.state.event_counter import EventCounter
from netmon.state.meter import AT_LEAST, KNOWN, SATURATED, Intervals, Meter
from netmon.state.port_columns import MAY_WAIT, TOTAL_OF, TOTALS, WAITS, PortColumns
from netmon.state.rates import TICK_DOUBT
from netmon.state.readings import KEPT_COUNTERS, Batch
from netmon.state.window import CNPS, MARKS, MEASURED, PAUSING, RAW_WAITING, SECONDS, SENDING, WAITING, WRAPS, Slot

_TOTAL_NUMBERS = np.array([TOTALS[name] for name in TOTAL_OF])
_SLOT_FIELDS = np.array([Slot._fields.index(name) if name in Slot._fields else -1 for name in TOTAL_OF])
# An agent reads the data counters every time, and the error counters less often.
DATA, ERROR, _WAIT, _OTHER = range(4)
_GROUPS = np.array(
    [{"tx": DATA, "error": ERROR, "wait": _WAIT}.get(COUNTERS[name].meaning, _OTHER) for name in KEPT_COUNTERS]
)

# A link that has been up for this long since its node's boot has trained. It is three readings at the default pace.
_TRAINED_SECONDS = 10.0
_MAX_INTERVAL_SECONDS = 150.0  # An average over a longer gap says little about now.
_SLOW_PACE_SECONDS = 25.0
_ABRUPT_FILL_TICKS = 1 << 28  # A healthy port's 32-bit wait counter drifts to its top too, but in smaller steps.
_NEGLIGIBLE_WAIT_RATIO = 0.03  # No rule heeds a wait that is less than this share of what a port sent.
_GROWTH_FACTOR = 4
_FASTEST_GBPS = 3200.0  # This is four times XDR. A rate above it is a misreading.


class Stamps(NamedTuple):
    """The times of the reports that a batch comes from, with an entry for each port."""

    clocks: Array
    clock_ids: Array
    seen_at: Array
    stale_at: Array

    @classmethod
    def of(cls, stamps: Sequence[Stamp], port_counts: Sequence[int]) -> Stamps:
        counts = np.array(port_counts, np.intp)
        fields = ("clock", "clock_id", "seen_at", "stale_at")
        return cls(*(np.array(list(map(attrgetter(name), stamps))).repeat(counts) for name in fields))


class _LastReadings(Columns):
    """What only a port's next reading needs to know of the last."""

    def __init__(self) -> None:
        self.clock_ids, self.clocks = np.zeros(0, np.int64), np.zeros(0)  # These are the sender's own.
        self.seconds = np.zeros(0)  # It came this long after the one before.
        self.gauges_until = np.zeros((len(GAUGES), 0))  # These are in observed seconds.
        self.most_error_counters = np.zeros(0, np.int8)  # A reading with fewer leaves some out.


class Applied(NamedTuple):
    """The rows that took a reading."""

    rows: Array
    has_news: Array  # A judged counter moved, or what can be read of the port changed.
    shows_more: Array  # It has a higher rate than ever before, or its first counters.
    has_counted: Array  # Its judged counters or its events changed.
    began_to_stall: bool
    newest: Array  # This has the fields of `Slot` for the reading alone.


class PortTable:
    """Hands out the rows of a PortColumns, and applies readings to them."""

    def __init__(self, limits: Thresholds) -> None:
        self._limits = limits
        self.columns, self._meter, self._last = PortColumns(), Meter(), _LastReadings()
        self.events = EventCounter(self.columns, self._meter, limits)
        self.size = 0  # No row from here on is in use.
        self._free: list[int] = []
        self._has_gauges = False
        self._in_use = self.columns.first(0)

    def __len__(self) -> int:
        return self.size - len(self._free)

    def in_use(self) -> PortColumns:
        """Returns the columns without the rows that are only room to grow. It is a view, not a copy."""
        if len(self._in_use.owner) != self.size:
            self._in_use = self.columns.first(self.size)
        return self._in_use

    def add_rows(self, count: int, owner: int) -> list[int]:
        reused = [self._free.pop() for _ in range(min(count, len(self._free)))]
        rows = reused + list(range(self.size, self.size + count - len(reused)))
        self.size += count - len(reused)
        if self.size > (room := len(self.columns.owner)):
            room = max(self.size, room * _GROWTH_FACTOR)
            for part in (self.columns, self._meter, self._last, self.events):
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
        self._last.clear(rows)
        self.events.clear(rows)
        for array in (*columns.slots, columns.sums, columns.has_gauge, columns.is_stuck, columns.waiting):
            array[..., rows] = 0
        columns.has_stuck_counters[rows] = False

    def yields_to(self, rows: Array, stamps: Stamps) -> Array:
        """Says which ports take a reading from this sweeper.

        With two sweepers on one switch, a port keeps to one of them, or it would never have two comparable readings.
        """
        at = index_of(rows)
        is_overdue = stamps.seen_at - self.columns.seen_at[at] > 1.5 * self._last.seconds[at]
        return (self._last.clock_ids[at] == stamps.clock_ids) | (self.columns.sums[SECONDS, at] == 0) | is_overdue  # type: ignore[no-any-return]

    def advance(self, rows: Array, batch: Batch, stamps: Stamps, wanted: Array | None = None) -> Applied:
        """Applies each reading that is wanted and newer than its port's last. Of two for one port, the first counts."""
        columns, last, at, clocks = self.columns, self._last, index_of(rows), stamps.clocks + batch.offsets_seconds
        is_first = last.clock_ids[at] != stamps.clock_ids  # Clocks with different ids cannot be compared.
        is_taken = _is_first_of_its_row(rows)
        is_taken &= (is_first | (clocks > last.clocks[at])) & (True if wanted is None else wanted)
        if not is_taken.all():
            rows, clocks, is_first, batch = rows[is_taken], clocks[is_taken], is_first[is_taken], batch.only(is_taken)
            at, stamps = rows, Stamps(*(column[is_taken] for column in stamps))
        if (has_new_clock := is_first & (last.clock_ids[at] != 0)).any():
            self.restart(rows[has_new_clock])
        seconds = np.where(is_first, 0.0, clocks - last.clocks[at])
        last.clock_ids[at], last.clocks[at], last.seconds[at] = stamps.clock_ids, clocks, seconds
        follows_a_gap = ~is_first & (columns.stale_at[at] < stamps.seen_at)
        columns.seen_at[at], columns.stale_at[at] = stamps.seen_at, stamps.stale_at
        columns.observed_seconds[at] += np.minimum(seconds, _MAX_INTERVAL_SECONDS)

        was_corrected, was_calm = self._meter.tick_is_corrected[at].copy(), columns.waiting[at] != WAITS
        was_hidden = columns.wait_is_hidden[at].copy()
        intervals = self._meter.advance(rows, at, batch, clocks, seconds)
        went_down, shows_more = self._note_links(rows, at, batch, seconds)
        has_errors_read, has_news = self._note_counters(at, batch, seconds)
        self._note_gauges(rows, batch)
        # Counters that were reset while nobody read them cannot say whether the link has trained again.
        columns.is_training[at] |= follows_a_gap & np.isnan(intervals.tx_bytes) & columns.has_total[TOTALS["tx"]][at]
        has_moved, has_new_events = self.events.note(rows, intervals.events, went_down, seconds)
        columns.is_training[at] = ~batch.is_up | (columns.is_training[at] & ~has_errors_read)
        self._note_totals(rows, at, intervals)
        with np.errstate(all="ignore"):  # Where the rate is unknown or absurd, the result is not used.
            newest = _slot(batch, intervals, seconds)
            self._note_window(rows, at, batch, intervals, newest, was_corrected)
        has_news |= has_moved | shows_more | (was_hidden != columns.wait_is_hidden[at])
        stalls = newest[WAITING] > self._limits.located_stall_ratio * (newest[WAITING] + newest[SENDING])
        began_to_stall = bool((stalls & was_calm).any())
        return Applied(rows, has_news, shows_more, has_moved | has_new_events, began_to_stall, newest)

    def _note_links(self, rows: Array, at: Index, batch: Batch, seconds: Array) -> tuple[Array, Array]:
        """Returns which ports have gone down since their last reading, and which have shown more than before."""
        columns, is_up, state_seconds = self.columns, batch.is_up, self._limits.state_seconds
        was_up, steady_seconds, best_gbps = columns.is_up[at].copy(), columns.steady_seconds[at], columns.best_gbps[at]
        if len(returned := rows[is_up & ~was_up & (steady_seconds >= state_seconds)]):
            columns.note_return(returned, columns.observed_seconds[returned])
            columns.returned_at_boot[returned] = columns.is_starting[returned]
        if (is_resumed := (seconds == 0) & ~(is_up | was_up)).any():
            # A link that is down on both sides of a short restart, of the collector or of the sender, has stayed down.
            gap_seconds = columns.seen_at[at] - columns.changed_at[at] - steady_seconds
            is_resumed &= (gap_seconds > 0) & (gap_seconds <= SLOWEST_PACE_SECONDS)
            seconds = np.where(is_resumed, gap_seconds, seconds)
        changed = rows[(is_up != was_up) | (seconds == 0)]
        columns.changed_at[changed] = columns.seen_at[changed]
        columns.up_at[at] = np.where(is_up, columns.seen_at[at], columns.up_at[at])
        is_steady = (is_up == was_up) & (~is_up | (batch.rate_gbps == columns.rate_gbps[at])) & (seconds > 0)
        # At a slow pace one reading has to do, or a dead link would pass for healthy until the next.
        steady_seconds = np.where(is_steady, steady_seconds + seconds, (seconds >= _SLOW_PACE_SECONDS) * state_seconds)
        columns.steady_seconds[at] = steady_seconds
        columns.is_starting[at] &= ~is_up | (steady_seconds < _TRAINED_SECONDS)
        columns.is_retired[at] &= ~is_up
        columns.link[at], columns.is_up[at], columns.rate_gbps[at] = batch.links, is_up, batch.rate_gbps
        # A higher rate must be read twice, or one wild report would make the usual rate look degraded for good.
        is_faster = is_up & (batch.rate_gbps > best_gbps) & (batch.rate_gbps <= _FASTEST_GBPS)
        is_faster &= is_steady | (best_gbps == 0)
        columns.best_gbps[rows[is_faster]] = batch.rate_gbps[is_faster]
        columns.is_missing[at] = False
        has_first_counters = batch.has_counters & ~columns.has_counters[at]
        columns.has_counters[at] |= has_first_counters
        capacity = batch.capacity_bytes_per_s
        columns.capacity_bytes_per_s[at] = np.where(capacity > 0, capacity, columns.capacity_bytes_per_s[at])
        return was_up & ~is_up & (seconds > 0), is_faster | has_first_counters

    def _note_counters(self, at: Index, batch: Batch, seconds: Array) -> tuple[Array, Array]:
        """Returns which ports' error counters were read, and which have lost or regained their counters."""
        columns, limits, groups = self.columns, self._limits, _GROUPS[batch.counters]
        lacks_data = ~batch.has_counters
        for group, name in ((DATA, "tx"), (_WAIT, "wait")):
            lacks_data |= ~batch.is_read[groups == group].any(axis=0) & columns.has_total[TOTALS[name]][at]
        error_counters = batch.is_read[groups == ERROR].sum(axis=0, dtype=np.int8)
        lacks_errors = error_counters < self._last.most_error_counters[at]
        self._last.most_error_counters[at] = np.maximum(error_counters, self._last.most_error_counters[at])
        seconds, uncounted = np.minimum(seconds, _MAX_INTERVAL_SECONDS), columns.uncounted_seconds
        for group, lacks in ((DATA, lacks_data), (ERROR, lacks_errors)):
            uncounted[group][at] = np.where(batch.is_up & lacks, uncounted[group][at] + seconds, 0.0)
        # One reading without them is no loss, however slow the pace.
        are_lost = uncounted[DATA][at] > np.maximum(limits.stale_seconds, seconds)
        are_lost |= uncounted[ERROR][at] > limits.error_window_seconds
        has_changed = are_lost != columns.counters_are_lost[at]
        columns.counters_are_lost[at] = are_lost
        return (error_counters > 0) & ~lacks_errors, has_changed

    def _note_gauges(self, rows: Array, batch: Batch) -> None:
        """A gauge is not in every reading, so its value stands until it is as old as the window for errors."""
        columns, until = self.columns, self._last.gauges_until
        for place, gauge, value in batch.gauges:
            at = gauge, rows[place]
            columns.gauges[at], until[at] = value, columns.observed_seconds[at[1]] + self._limits.error_window_seconds
        self._has_gauges |= bool(batch.gauges)
        if self._has_gauges:
            columns.has_gauge[:, rows] = columns.observed_seconds[rows] < until[:, rows]

    def set_gauges(self, row: int, values: Mapping[str, float], seconds: float) -> None:
        """Replaces a port's gauges with those of a reading of its cable, which stand for so many observed seconds."""
        columns, until = self.columns, self._last.gauges_until
        columns.gauges[:, row] = [values.get(name, 0.0) for name in GAUGES]
        columns.has_gauge[:, row] = is_given = [name in values and seconds > 0 for name in GAUGES]
        until[:, row] = [own and columns.observed_seconds[row] + seconds for own in is_given]
        self._has_gauges = True

    def _note_totals(self, rows: Array, at: Index, intervals: Intervals) -> None:
        columns, events = self.columns, intervals.events
        for name, amounts in (("tx", intervals.tx_bytes), ("rx", intervals.rx_bytes), ("wait", intervals.wait_ticks)):
            is_known = ~np.isnan(amounts)
            columns.totals[TOTALS[name]][at] += np.where(is_known, amounts, 0.0)
            columns.has_total[TOTALS[name]][at] |= is_known
        if len(events.places):
            cells = _TOTAL_NUMBERS[events.counters], rows[events.places]
            np.add.at(columns.totals, cells, events.counts.astype(float))
            columns.has_total[cells] = True

    def _note_window(
        self, rows: Array, at: Index, batch: Batch, intervals: Intervals, newest: Array, was_corrected: Array
    ) -> None:
        columns, limits, state = self.columns, self._limits, intervals.wait_state
        observed, is_corrected = columns.observed_seconds[at], self._meter.tick_is_corrected[at]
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
        sums = window.push(slots, columns.sums, at, newest, limits.load_window_seconds)

        has_window, waited_until = sums[SECONDS] > 0, columns.waited_until[at]
        is_pushed_back = batch.is_roce & (sums[CNPS] + sums[MARKS] + sums[PAUSING] > 0)
        may_wait = (state != KNOWN) & (sums[SENDING] > 0) & (sums[SENDING] >= window.MIN_WAIT_RATIO * sums[MEASURED])
        waits = has_window & ((observed < waited_until) | is_pushed_back)
        columns.waiting[at] = np.where(waits, WAITS, may_wait * MAY_WAIT)
        is_hidden = (state == SATURATED) | (sums[WRAPS] > 1)
        columns.wait_is_hidden[at] = np.where(has_window, is_hidden, intervals.waits_are_stuck)
        columns.wait_state[at], columns.tick_is_in_doubt[at] = state, ~is_corrected


def _is_first_of_its_row(rows: Array) -> Array:
    if (rows[1:] > rows[:-1]).all():  # This is the usual case, and needs no sorting.
        return np.ones(len(rows), bool)
    is_first = np.zeros(len(rows), bool)
    is_first[np.unique(rows, return_index=True)[1]] = True
    return is_first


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
