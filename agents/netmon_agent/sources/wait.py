"""Polls the 32-bit wait counter often enough to see it wrap. A blocked 400G port fills it in under a second."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from msgspec import Struct

from netmon_agent.sources.sysfs import Attribute

BUSY_POLL_SECONDS = 0.025  # the shortest interval between polls
_SLOWEST_BUSY_POLL_SECONDS = 0.1
IDLE_POLL_SECONDS = 0.5
_STAY_BUSY_SECONDS = 10.0
_RANGE = 1 << 32
# A smaller step is trusted, because a counter that has wrapped ends this close to its last value only once in 4,096
# times.
_QUIET_TICKS = 1 << 20
_TICK_DOUBT = 8  # an adapter's tick may be this much shorter than a switch's
_SURGE = 4  # the most by which a port's wait is assumed to exceed its recent rate


class WaitSum:
    """Adds up the steps between readings of the counter.

    It never counts wait that may not have happened. `gaps` counts the times that it may have missed some.
    """

    def __init__(self) -> None:
        self.total = 0
        self.gaps = 0
        self.busy_until = 0.0
        self.max_ticks_per_s = float(_RANGE)
        self._last: tuple[int, float] | None = None
        self._recent_ticks_per_s = 0.0
        self._sticks = False

    @property
    def stuck(self) -> bool:
        return self._last is not None and self._last[0] == _RANGE - 1

    def add(self, raw: int, now: float) -> None:
        last, self._last = self._last, (raw, now)
        if last is None:
            self.total = raw
            return
        before, seconds = last[0], now - last[1]
        if raw == before:
            self._sticks |= self.stuck
            if self._recent_ticks_per_s:  # Every poll of an idle port comes here.
                self._recent_ticks_per_s *= 0.5**seconds
            return
        step = (raw - before) % _RANGE
        if raw < before and not self._wrapped(step, raw, seconds):
            step = raw
            self.gaps += 1
        elif step >= _QUIET_TICKS and seconds * self.max_ticks_per_s >= _RANGE:
            self.gaps += 1
        self.total += step
        if step >= _QUIET_TICKS:
            self.busy_until = now + _STAY_BUSY_SECONDS
        ticks_per_s = step / max(seconds, BUSY_POLL_SECONDS)
        self._recent_ticks_per_s = max(ticks_per_s, self._recent_ticks_per_s * 0.5**seconds)

    def _wrapped(self, step: int, raw: int, seconds: float) -> bool:
        """Returns True if a fall in the counter was a wrap and not a reset.

        A reset can happen at any value. So a fall is a wrap only if the step that it implies fits the recent rate.
        """
        if self._sticks or step - raw == 1:  # from all-ones
            return False
        seconds = max(seconds, BUSY_POLL_SECONDS)
        usual = max(self._recent_ticks_per_s * seconds, raw)
        return step <= min(usual * _SURGE, self.max_ticks_per_s * seconds * 1.25)


class WaitReading(Struct, gc=False):
    raw: int
    unwrapped: int | None
    gaps: int


class WaitCounter:
    """One port's wait counter. Both the sampler and the poller read it."""

    def __init__(self, file: Attribute) -> None:
        self.file = file
        self.followed = False
        self.poll_seconds = BUSY_POLL_SECONDS  # while it is busy
        self._sum = WaitSum()
        self._lock = threading.Lock()  # readings must be added in the order they were taken

    def follow(self, bytes_per_s: float, tick_bytes: float, sending: bool) -> None:
        self.followed = True
        self._sum.max_ticks_per_s = bytes_per_s / max(tick_bytes / _TICK_DOUBT, min(tick_bytes, 1))
        # Poll twice in the shortest time that a wrap can take, so that a late poll misses nothing.
        half_wrap_seconds = _RANGE / self._sum.max_ticks_per_s / 2
        self.poll_seconds = min(max(half_wrap_seconds, BUSY_POLL_SECONDS), _SLOWEST_BUSY_POLL_SECONDS)
        if sending:
            self._sum.busy_until = time.monotonic() + _STAY_BUSY_SECONDS

    def busy(self, now: float) -> bool:
        return now < self._sum.busy_until and not self._sum.stuck and not self.file.problem

    def poll(self) -> None:
        with self._lock:
            self._add()

    def read(self) -> WaitReading | None:
        with self._lock:
            raw = self._add()
            if raw is None:
                return None
            if raw >= _RANGE:  # a driver with a wider counter
                return WaitReading(raw, raw, 0)
            return WaitReading(raw, None if self._sum.stuck else self._sum.total, self._sum.gaps)

    def _add(self) -> int | None:
        raw = self.file.count()
        if raw is not None and raw < _RANGE:
            self._sum.add(raw, time.monotonic())
        return raw


class WaitPoller:
    def __init__(self, counters: Callable[[], list[WaitCounter]]) -> None:
        self._counters = counters
        self._stopped = False
        threading.Thread(target=self._run, name="netmon-wait", daemon=True).start()

    def stop(self) -> None:
        self._stopped = True

    def _run(self) -> None:
        pause, all_due = IDLE_POLL_SECONDS, 0.0
        busy: list[WaitCounter] = []
        while True:
            time.sleep(pause)  # this takes half the CPU of waiting on an Event
            if self._stopped:
                return
            now, due = time.monotonic(), busy
            if now + pause >= all_due:  # the next poll would be too late for the idle ports
                due, all_due = self._counters(), now + IDLE_POLL_SECONDS
            busy, pause = [], IDLE_POLL_SECONDS
            for counter in due:
                if counter.followed:
                    counter.poll()
                    if counter.busy(now):
                        busy.append(counter)
                        pause = min(pause, counter.poll_seconds)
