"""Turns successive raw readings of one port into what happened between them.

The agent and `explain` use this. The engine uses `meter.py`, which does the same for many ports at once.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct

from netmon.base.units import data_bytes_per_s
from netmon.model.counters import COUNTERS, PAUSED, WAIT_32, WAIT_64, names_of
from netmon.model.report import Port

_TX, _RX, _WAIT = names_of("tx"), names_of("rx"), names_of("wait")
EVENT_COUNTERS = frozenset(names_of("error", "downed", "discard", "transport", "pushback"))
_FULL = {name: (1 << counter.bits) - 1 for name, counter in COUNTERS.items()}
FULL_32, FULL_64 = (1 << 32) - 1, (1 << 64) - 1
# Readings are not taken at exactly their stated time, so a full link can seem a little overfull.
SLACK = 1.25
TICK_DOUBT = 8  # an adapter's wait tick may be this many times off
UNSEEN_WRAP_RATIO = 0.05

# at_least: the 32-bit counter wrapped or was cleared, so an unknown part of the wait is missing.
WaitState = Literal["known", "at_least", "saturated", "unknown"]


class Interval(Struct, gc=False):
    """One port between two readings. None is unknown."""

    end: float
    seconds: float
    capacity_bytes_per_s: float | None = None
    tx_bytes: int | None = None
    rx_bytes: int | None = None
    wait_bytes: float | None = None  # what it could have sent in the time that it waited
    wait_state: WaitState = "unknown"
    wait_ticks: int | None = None
    events: dict[str, int] | None = None


def capacity_bytes_per_s(port: Port) -> float | None:
    if not port.rate_gbps:
        return None
    return data_bytes_per_s(port.rate_gbps, port.speed, getattr(port, "link_layer", None))


def _full(name: str, bits: Mapping[str, int]) -> int:
    return (1 << bits[name]) - 1 if name in bits else _FULL[name]


def is_saturated(port: Port, name: str) -> bool:
    return COUNTERS[name].sticks and port.counters.get(name) == _full(name, port.counter_bits)


def count_since(before: int, now: int, full: int, sticks: bool) -> int:
    """Returns the events between two readings. After a reset, only those since the reset are known."""
    if now <= full if before > full else now - before > full:
        return 0  # It leapt by more than it can hold, or has come back from such a misreading.
    if now >= before:
        return now - before
    wrapped = not sticks and before > full - (full >> 2)
    return now + max(full + 1 - before, 0) if wrapped else now


def _wraps_unseen(range_bytes: float, interval: Interval) -> bool:
    """True if a few percent of wait would take the counter all the way round between two readings."""
    return range_bytes < UNSEEN_WRAP_RATIO * (interval.capacity_bytes_per_s or 0) * interval.seconds


class _Baseline(Struct, gc=False):
    count: int
    clock: float


class PortMeter:
    """Keeps the last value of each counter, since a reading may leave the slow-moving ones out."""

    __slots__ = ("_clock", "_flows", "_gaps", "_last_events", "_overfull", "tick_scale")

    def __init__(self) -> None:
        self._clock: float | None = None
        self._flows: dict[str, _Baseline] = {}
        self._last_events: dict[str, int] = {}
        self._overfull = self._gaps = 0
        self.tick_scale = 1.0

    def advance(self, port: Port, clock: float) -> Interval | None:
        """Returns None for the first reading, and for one that is not newer than the last."""
        if self._clock is not None and clock <= self._clock:
            return None
        first, interval = self._clock is None, Interval(clock, clock - (self._clock or 0.0))
        self._clock = clock
        capacity = interval.capacity_bytes_per_s = capacity_bytes_per_s(port)
        interval.tx_bytes = self._data_bytes(port, _TX, interval, capacity)
        interval.rx_bytes = self._data_bytes(port, _RX, interval, capacity)
        if getattr(port, "link_layer", None) == "Ethernet":
            self._paused(port, interval, capacity)
        else:
            self._wait(port, interval, capacity)
        interval.events = self._events(port)
        return None if first else interval

    def _swap(self, name: str, now: int, interval: Interval) -> tuple[int, float] | None:
        """Returns the counter's last value, and the share of the time since then that this interval is."""
        last = self._flows.get(name)
        if last is None:
            self._flows[name] = _Baseline(now, interval.end)
            return None
        before, share = last.count, interval.seconds / (interval.end - last.clock)
        last.count, last.clock = now, interval.end
        return before, share

    def _data_bytes(self, port: Port, names: Iterable[str], interval: Interval, capacity: float | None) -> int | None:
        for name in names:
            if name not in port.counters:
                continue
            now, full = port.counters[name], _full(name, port.counter_bits)
            if now >= full:
                return None
            last = self._swap(name, now, interval)
            if last is None or now == last[0] == FULL_32:  # an old adapter's 32-bit counter, stuck
                return None
            before, share = last
            moved = (now - before) * COUNTERS[name].unit_bytes
            if share == 1 and capacity and 0 <= moved <= capacity * interval.seconds:  # nearly always
                return moved
            # A decrease is a wrap only if the link could have carried that much; else it is a reset.
            moved = ((now - before) % (full + 1)) * COUNTERS[name].unit_bytes
            if capacity is None:
                return round(moved * share) if now >= before else None
            limit = capacity * interval.seconds / share * SLACK
            if now < before and limit > (full + 1) * COUNTERS[name].unit_bytes:
                return None  # so narrow a counter may have wrapped any number of times
            return round(moved * share) if moved <= limit or (now >= before and moved <= 4 * limit) else None
        return None

    def _wait(self, port: Port, interval: Interval, capacity: float | None) -> None:
        # Each variant keeps its baseline, so that a port can fall back from one to the next.
        for name in _WAIT:
            now = port.counters.get(name)
            if now is None:
                continue
            full = _full(name, port.counter_bits)
            last = self._swap(name, now if now < full else full, interval)
            if interval.wait_ticks is not None:
                continue
            if now >= full:
                interval.wait_state = "saturated"
                if last is not None and last[0] < full:  # it filled in this interval
                    interval.wait_ticks = round((full - last[0]) * last[1])
            elif last is not None and now >= last[0]:
                interval.wait_state, interval.wait_ticks = "known", round((now - last[0]) * last[1])
                if now - last[0] > full >> 4 and _wraps_unseen(full * port.wait_tick_bytes, interval):
                    interval.wait_state = "at_least"
            elif last is not None and (name == WAIT_32 or full == FULL_32):
                # Wrapped or cleared, it has counted at least up to where it stands.
                interval.wait_state, interval.wait_ticks = "at_least", round(now * last[1])
        if port.wait_gaps > self._gaps and interval.wait_state == "known" and WAIT_64 not in port.counters:
            interval.wait_state = "at_least"
        self._gaps = port.wait_gaps
        if interval.wait_ticks is not None:
            interval.wait_bytes = self._scaled(interval.wait_ticks * port.wait_tick_bytes, interval, capacity)

    def _paused(self, port: Port, interval: Interval, capacity: float | None) -> None:
        """Sets the wait from the PFC pause time. RoCE has no credits, so its port_xmit_wait stays at zero."""
        now = port.counters.get(PAUSED)
        last = None if now is None else self._swap(PAUSED, min(now, FULL_64), interval)
        if now is not None and last is not None and capacity and last[0] <= now < FULL_64:
            paused_seconds = min((now - last[0]) * last[1] / 1e6, interval.seconds)
            interval.wait_state, interval.wait_bytes = "known", paused_seconds * capacity

    def _scaled(self, wait_bytes: float, interval: Interval, capacity: float | None) -> float:
        """Returns the wait with its tick corrected. If sending and waiting exceed the time, the tick is shorter."""
        if capacity is None:
            return wait_bytes * self.tick_scale
        room = capacity * interval.seconds
        sent = interval.tx_bytes or 0
        if self.tick_scale == 1 and sent + wait_bytes > room * SLACK and sent <= room * 1.02:
            self._overfull += 1
            if self._overfull >= 2 or wait_bytes > 4 * room:  # a little, once, may be a late reading
                self.tick_scale = 1 / TICK_DOUBT
        else:
            self._overfull = 0
        scaled = wait_bytes * self.tick_scale
        return scaled if scaled <= room - sent else max(room - sent, 0.0)

    def _events(self, port: Port) -> dict[str, int] | None:
        events = None
        last = self._last_events
        for name, now in port.counters.items():
            if name not in EVENT_COUNTERS or now == last.get(name):
                continue
            full = _full(name, port.counter_bits)
            before, last[name] = last.get(name), min(now, FULL_64)
            count = 0 if before is None else count_since(before, last[name], full, COUNTERS[name].sticks)
            if count:
                events = events or {}
                events[name] = count
        return events


def stall_ratio(tx_bytes: float | None, wait_bytes: float | None) -> float | None:
    """Returns the share of its active time that a port waited, which is the same for bursty and steady jobs."""
    if tx_bytes is None or wait_bytes is None:
        return None
    return wait_bytes / (tx_bytes + wait_bytes) if wait_bytes else 0.0
