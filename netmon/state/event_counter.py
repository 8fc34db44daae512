"""Turns the rises of ports' judged counters into events, also across a restart of the collector."""

from __future__ import annotations

from itertools import compress

import numpy as np

from netmon.model.counters import JUDGED_COUNTERS
from netmon.model.roster import KnownCounts, KnownLoss
from netmon.model.thresholds import Thresholds
from netmon.state.columns import Array, Columns
from netmon.state.events import LINK_LOSSES, SEEN_DOWN, Event, least_leap, still_needed, without_leap
from netmon.state.meter import Events, Meter
from netmon.state.port_columns import PortColumns
from netmon.state.ports import PortState
from netmon.state.readings import KEPT_COUNTERS

_JUDGED_NUMBERS = np.array([JUDGED_COUNTERS.index(name) if name in JUDGED_COUNTERS else -1 for name in KEPT_COUNTERS])
_JUDGED_LINES = [KEPT_COUNTERS.index(name) for name in JUDGED_COUNTERS]


class EventCounter(Columns):
    def __init__(self, columns: PortColumns, meter: Meter, limits: Thresholds) -> None:
        self._columns, self._meter, self._limits = columns, meter, limits
        self._recalled = np.zeros((len(JUDGED_COUNTERS), 0), np.uint64)  # Each is 1 too high, since 0 is none.
        # A counter last fell from this value, at this observed time. Its next reading tells whether it was cleared.
        self._fell_from, self._fell_seconds = np.zeros_like(self._recalled), np.zeros(self._recalled.shape)

    def remember(self, rows: list[int], seen_at: float) -> KnownCounts:
        """`seen_at` is the time of the ports' last reading."""
        at, recalled = np.ix_(_JUDGED_LINES, rows), self._recalled[:, rows]
        is_known = self._meter.is_known[at] | (recalled > 0)
        counts = np.where(recalled > 0, recalled - np.uint64(1), self._meter.last_counts[at])
        places = np.flatnonzero(is_known.any(axis=0))
        is_shared = np.asarray(is_known[:, places].all(axis=1) & is_known.any(axis=1))
        values: dict[int, dict[str, int]] = {place: {} for place in places.tolist()}
        for line, place in np.argwhere((counts > 0) & is_known & is_shared[:, None]).tolist():
            values[place][JUDGED_COUNTERS[line]] = int(counts[line, place])
        columns = self._columns
        was_down = np.where(columns.is_training[rows], columns.best_gbps[rows] > 0, columns.has_events[rows])
        losses = {place: self._loss(rows[place], seen_at) for place in np.flatnonzero(was_down).tolist()}
        return KnownCounts(list(compress(JUDGED_COUNTERS, is_shared)), values, losses)

    def _loss(self, row: int, seen_at: float) -> KnownLoss:
        port = PortState(self._columns, row)
        down_at, returned_at = 0.0 if port.is_up else seen_at - port.steady_seconds, max(seen_at - port.back_seconds, 0)
        is_training, is_starting = bool(self._columns.is_training[row]), bool(self._columns.is_starting[row])
        return KnownLoss(down_at, returned_at, port.returned_at_boot, is_training, is_starting)

    def recall(self, rows: list[int], known: KnownCounts | None, seen_at: float, now: float) -> None:
        """Leaves out what is from a replay's future. Old counts are left out too, or their rise would be a burst."""
        if known is None or seen_at > now:
            return
        columns = self._columns
        for row, loss in ((rows[place], loss) for place, loss in known.losses.items() if 0 <= place < len(rows)):
            columns.is_training[row], columns.returned_at_boot[row] = loss.is_training, loss.returned_at_boot
            columns.is_starting[row] = loss.is_starting
            columns.changed_at[row], columns.steady_seconds[row] = loss.down_at, loss.down_at and seen_at - loss.down_at
            if loss.returned_at:
                columns.note_return(row, loss.returned_at - seen_at)
        if now - seen_at <= self._limits.flap_window_seconds:
            places = [place for place in known.values if 0 <= place < len(rows)]
            for name in set(known.names) & set(JUDGED_COUNTERS):
                counts = [(known.values[place].get(name, 0) + 1) % 2**64 for place in places]
                self._recalled[JUDGED_COUNTERS.index(name), [rows[place] for place in places]] = counts

    def note(self, rows: Array, events: Events, went_down: Array, seconds: Array) -> Array:
        """Returns which ports' judged counters moved, and which ports' events changed."""
        columns, changes = self._columns, np.zeros((2, len(rows)), bool)
        rises: dict[int, dict[str, int]] = {place: {SEEN_DOWN: 1} for place in np.flatnonzero(went_down).tolist()}
        if len(events.places):
            judged = Events(*(column[_JUDGED_NUMBERS[events.counters] >= 0] for column in events))
            changes[0, judged.places] = True
            judged = judged._replace(counts=self._since_recalled(judged, rows[judged.places]))
            columns.is_stuck[_JUDGED_NUMBERS[judged.counters], rows[judged.places]] = judged.is_stuck
            columns.has_stuck_counters[rows[judged.places]] = columns.is_stuck[:, rows[judged.places]].any(axis=0)
            wanted = (judged.counts > 0) | (judged.falls > 0) | columns.has_events[rows[judged.places]]
            for place, counter, count, _, fall in zip(*(column[wanted].tolist() for column in judged), strict=True):
                rise = self._true_rise(int(rows[place]), counter, count, fall, seconds[place])
                rises.setdefault(place, {})[KEPT_COUNTERS[counter]] = rise
        for place in {*rises, *np.flatnonzero(columns.has_events[rows]).tolist()}:
            row = int(rows[place])
            before = columns.events.get(row, ())
            after = self._with_rises(row, before, rises[place]) if place in rises else before
            changes[1, place] = after != before
            self._columns.set_events(row, still_needed(after, float(columns.observed_seconds[row]), self._limits))
        return changes

    def _true_rise(self, row: int, counter: int, count: int, fall: int, seconds: float) -> int:
        """Returns a counter's rise. If it is back where it was two readings ago, the one between is taken back."""
        columns, name, at = self._columns, KEPT_COUNTERS[counter], (_JUDGED_NUMBERS[counter], row)
        last_reading_seconds = columns.observed_seconds[row] - 1.5 * seconds
        value = int(self._meter.last_counts[counter, row])
        if fall and self._take_back(row, name, fall, last_reading_seconds):
            return 0
        if fall >= least_leap(name):
            self._fell_from[at], self._fell_seconds[at] = value + fall, columns.observed_seconds[row]
        # A full counter that was cleared may truly have filled up again.
        if fall or not self._fell_from[at] or self._fell_seconds[at] < last_reading_seconds or columns.is_stuck[at]:
            return count
        if not 0 <= (rise := value - int(self._fell_from[at])) <= 0.1 * count:
            return count
        self._take_back(row, name, value - count, last_reading_seconds)
        return rise

    def _take_back(self, row: int, name: str, count: int, since_seconds: float) -> bool:
        events = without_leap(self._columns.events.get(row, ()), name, count, since_seconds)
        if events is not None:
            self._columns.set_events(row, events)
        return events is not None

    def _since_recalled(self, judged: Events, rows: Array) -> Array:
        """Returns the counts. For a counter's first reading after a restart, that is its rise since it was stored."""
        at, recalled = (_JUDGED_NUMBERS[judged.counters], rows), self._recalled
        if not (stored := recalled[at]).any():
            return judged.counts
        recalled[at], now = 0, self._meter.last_counts[judged.counters, rows] + np.uint64(1)
        return np.where(stored > 0, np.maximum(now, stored) - stored, judged.counts)

    def _with_rises(self, row: int, events: tuple[Event, ...], rises: dict[str, int]) -> tuple[Event, ...]:
        """`rises` has each counter that has moved, with 0 for one that was cleared or is read for the first time."""
        columns = self._columns
        stuck = {name for name, is_stuck in zip(JUDGED_COUNTERS, columns.is_stuck[:, row], strict=True) if is_stuck}
        free = rises.keys() - stuck
        events = tuple(
            e._replace(filled=tuple(n for n in e.filled if n not in free)) if e.filled else e for e in events
        )
        counts = {name: count for name, count in rises.items() if count}
        # A link that goes down or trains counts errors and discards, which say nothing of how it runs.
        if columns.is_training[row] or not columns.is_up[row] or not LINK_LOSSES.isdisjoint(counts):
            counts = {name: n for name, n in counts.items() if name in LINK_LOSSES and not columns.is_starting[row]}
        times = float(columns.observed_seconds[row]), float(columns.seen_at[row])
        return (*events, Event(*times, counts, tuple(sorted(stuck & counts.keys())))) if counts else events
