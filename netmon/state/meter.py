"""Turns the raw counters of many ports at once into what happened since their last readings.

This is the arithmetic of `rates.PortMeter`, which gives the reason for each step, on arrays. That one remains for the
agent, which must not load NumPy, and a property test holds the two equal.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from netmon.model.counters import COUNTERS, PAUSED, WAIT_32, WAIT_64, names_of
from netmon.state.columns import Array, Columns, Index
from netmon.state.rates import EVENT_COUNTERS, FULL_32, FULL_64, SLACK, TICK_DOUBT, UNSEEN_WRAP_RATIO
from netmon.state.readings import COUNTER_NUMBERS, KEPT_COUNTERS, Batch

UNKNOWN, KNOWN, AT_LEAST, SATURATED = range(4)  # These are the values of `rates.WaitState`.
_TX, _RX, _WAIT = (names_of(meaning) for meaning in ("tx", "rx", "wait"))
_IS_EVENT = np.array([name in EVENT_COUNTERS for name in KEPT_COUNTERS])
_STICKS = np.array([COUNTERS[name].sticks for name in KEPT_COUNTERS])
_FULL_32, _FULL_64 = np.uint64(FULL_32), np.uint64(FULL_64)


class Events(NamedTuple):
    """The event counters that changed or were read for the first time, with an entry for each."""

    places: Array
    counters: Array
    counts: Array
    is_stuck: Array
    falls: Array


class Intervals(NamedTuple):
    """What each port of a batch did since its last reading. NaN is unknown."""

    tx_bytes: Array
    rx_bytes: Array
    wait_bytes: Array
    wait_ticks: Array
    wait_state: Array
    waits_are_stuck: Array  # The port has a wait counter, and each that it has is at its top.
    events: Events


class Meter(Columns):
    """Keeps the last value of each counter, since a reading may leave the slow-moving ones out."""

    def __init__(self) -> None:
        self.is_known = np.zeros((len(KEPT_COUNTERS), 0), bool)
        self.last_counts = np.zeros((len(KEPT_COUNTERS), 0), np.uint64)
        self.last_clocks = np.zeros((len(KEPT_COUNTERS), 0))
        self.wait_gaps = np.zeros(0, np.uint64)
        self.overfull_readings = np.zeros(0, np.int64)
        self.tick_is_corrected = np.zeros(0, bool)

    def advance(self, rows: Array, at: Index, batch: Batch, clocks: Array, seconds: Array) -> Intervals:
        """`at` selects the same `rows`, of which none may be given twice.

        `seconds` is the time since each port's last reading.
        """
        with np.errstate(all="ignore"):  # The branch of a `where` that is not chosen may divide by zero.
            return _Step(self, rows, at, batch, clocks, seconds).run()


class _Step:
    def __init__(self, meter: Meter, rows: Array, at: Index, batch: Batch, clocks: Array, seconds: Array) -> None:
        self._meter, self._rows, self._batch, self._clocks, self._seconds = meter, rows, batch, clocks, seconds
        self._at = at
        self._lines = {KEPT_COUNTERS[number]: line for line, number in enumerate(batch.counters.tolist())}
        self._room_bytes = batch.capacity_bytes_per_s * seconds

    def run(self) -> Intervals:
        batch = self._batch
        tx_bytes, rx_bytes = self._data_bytes(_TX), self._data_bytes(_RX)
        ticks, state, stuck = self._wait_ticks()
        wait_bytes = self._scaled(ticks * batch.wait_tick_bytes, tx_bytes)
        # The pause counter is an event too, and must count as one before its baseline moves.
        events, counts = self._events()
        self._add_pauses(wait_bytes, state)
        at = events.counters, self._rows[events.places]
        self._meter.is_known[at], self._meter.last_counts[at] = True, counts
        return Intervals(tx_bytes, rx_bytes, wait_bytes, ticks, state, stuck, events)

    def _read(self, *names: str) -> Iterator[tuple[str, Array, Array, Array]]:
        """Yields each of these counters that some port has: its name, which ports have it, their counts and its top."""
        batch = self._batch
        for name in names:
            if (line := self._lines.get(name)) is not None:
                yield name, batch.is_read[line], batch.counts[line], batch.full[line]

    def _swap(self, name: str, wanted: Array, now: Array) -> tuple[Array, Array, Array]:
        """Stores a counter's new values for the ports that are wanted.

        Returns which of them had an old one, the old one, and the share of the time since then that this interval is.
        """
        meter, at, clocks, number = self._meter, self._at, self._clocks, COUNTER_NUMBERS[name]
        is_known, counts, last_clocks = meter.is_known[number], meter.last_counts[number], meter.last_clocks[number]
        old = is_known[at] & wanted, counts[at].copy(), self._seconds / (clocks - last_clocks[at])
        if not wanted.all():
            at, now, clocks = self._rows[wanted], now[wanted], clocks[wanted]
        is_known[at], counts[at], last_clocks[at] = True, now, clocks
        return old

    def _data_bytes(self, names: tuple[str, ...]) -> Array:
        result, is_open = np.full(len(self._rows), np.nan), np.ones(len(self._rows), bool)
        for name, is_read, now, full in self._read(*names):
            is_known, before, share = self._swap(name, is_open & is_read & (now < full), now)
            is_open &= ~is_read
            unit_bytes = float(COUNTERS[name].unit_bytes)
            moved, limit = ((now - before) & full) * unit_bytes, self._room_bytes / share * SLACK
            is_possible = ~(moved > 4 * limit)
            if (fell := now < before).any():
                is_possible[fell] = ((moved <= limit) & (limit <= (full + 1.0) * unit_bytes))[fell]
            is_stuck = (now == before) & (now == _FULL_32)
            np.rint(moved * share, out=result, where=is_known & is_possible & ~is_stuck)
        return result

    def _wait_ticks(self) -> tuple[Array, Array, Array]:
        batch, count = self._batch, len(self._rows)
        ticks, state = np.full(count, np.nan), np.full(count, UNKNOWN, np.int8)
        has_counter, has_room, has_wide = np.zeros((3, count), bool)
        for name, is_read, now, full in self._read(*_WAIT):
            is_read, now = is_read & ~batch.is_roce, np.minimum(now, full)
            is_known, before, share = self._swap(name, is_read, now)
            is_open, is_full = is_read & np.isnan(ticks), now == full
            has_counter |= is_read
            has_room |= is_read & ~is_full
            has_wide |= is_read & (name == WAIT_64)
            if not is_open.any():
                continue
            rose = is_known & (before <= now) & ((before < full) | ~is_full)
            fell = is_known & ~is_full & ~rose & ((name == WAIT_32) | (full == _FULL_32))
            wraps_unseen = full * batch.wait_tick_bytes < UNSEEN_WRAP_RATIO * self._room_bytes
            is_lower_bound = fell | (rose & wraps_unseen & (now - before > full >> np.uint64(4)))
            sets_ticks = is_open & (rose | fell)
            state[sets_ticks] = KNOWN
            state[is_open & is_lower_bound] = AT_LEAST
            state[is_open & is_full] = SATURATED
            np.rint((now - before * rose) * share, out=ticks, where=sets_ticks)
        state[(batch.wait_gaps > self._meter.wait_gaps[self._at]) & (state == KNOWN) & ~has_wide] = AT_LEAST
        self._meter.wait_gaps[self._at] = batch.wait_gaps
        return ticks, state, has_counter & ~has_room

    def _scaled(self, wait_bytes: Array, tx_bytes: Array) -> Array:
        meter, at = self._meter, self._at
        room, sent = self._room_bytes, np.fmax(tx_bytes, 0)
        is_corrected, before = meter.tick_is_corrected[at], meter.overfull_readings[at]
        is_overfull = ~is_corrected & (sent + wait_bytes > room * SLACK) & (sent <= room * 1.02)
        overfull = np.where(np.isnan(wait_bytes + room), before, (before + 1) * is_overfull)
        is_corrected = is_corrected | (is_overfull & ((overfull >= 2) | (wait_bytes > 4 * room)))
        meter.overfull_readings[at], meter.tick_is_corrected[at] = overfull, is_corrected
        scaled = np.where(is_corrected, wait_bytes / TICK_DOUBT, wait_bytes)
        return np.where(scaled > room - sent, np.maximum(room - sent, 0), scaled)

    def _add_pauses(self, wait_bytes: Array, state: Array) -> None:
        for name, is_read, now, _ in self._read(PAUSED):
            is_known, before, share = self._swap(name, is_read & self._batch.is_roce, now)
            capacity = self._batch.capacity_bytes_per_s
            is_valid = is_known & (capacity > 0) & (before <= now) & (now < _FULL_64)
            paused_seconds = np.minimum((now - before) * share / 1e6, self._seconds)
            wait_bytes[is_valid], state[is_valid] = (paused_seconds * capacity)[is_valid], KNOWN

    def _events(self) -> tuple[Events, Array]:
        """Also returns the raw count of each."""
        batch, meter = self._batch, self._meter
        lines = np.flatnonzero(_IS_EVENT[batch.counters])
        numbers = batch.counters[lines]
        at = (numbers, self._at) if isinstance(self._at, slice) else np.ix_(numbers, self._at)
        is_known, before, now = meter.is_known[at], meter.last_counts[at], batch.counts[lines]
        changed = np.divmod(np.flatnonzero(batch.is_read[lines] & (~is_known | (before != now))), len(self._rows))
        is_known, before, now = is_known[changed], before[changed], now[changed]
        lines, places = lines[changed[0]], changed[1]
        counters, full = batch.counters[lines], batch.full[lines, places]
        wrapped = ~_STICKS[counters] & (before > full - (full >> np.uint64(2))) & (before <= full)
        counts = np.where(now >= before, now - before, now + (full - before + np.uint64(1)) * wrapped)
        is_misread = np.where(before > full, now <= full, (now > before) & (now - before > full))
        counts, falls = counts * (is_known & ~is_misread), (before - now) * (is_known & (now < before) & ~wrapped)
        return Events(places, counters, counts, _STICKS[counters] & (now == full), falls), now
