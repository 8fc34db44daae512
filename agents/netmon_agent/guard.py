"""Runs calls that may hang in a driver. Nothing can interrupt such a call, so it is left behind in its thread."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

# One thread is far cheaper than many, so the calls are spread out only once it has taken this long.
_IN_TURN_SECONDS = 0.05


class Guard(Generic[K, T]):
    """For one caller at a time."""

    def __init__(self) -> None:
        self._running: set[K] = set()

    def run(self, calls: Mapping[K, Callable[[], T]], patience_seconds: float) -> dict[K, tuple[T | Exception, float]]:
        """Each call's result and duration. One that hangs is left out, and is not made again until it returns."""
        now = time.monotonic()
        waiting = deque(key for key in calls if key not in self._running)
        self._running.update(waiting)
        results: dict[K, tuple[T | Exception, float]] = {}

        def work() -> None:
            while True:
                try:
                    key = waiting.popleft()
                except IndexError:
                    return
                results[key] = attempt(calls[key])
                self._running.remove(key)

        if waiting:
            threads = [_start(work)]
            threads[0].join(_IN_TURN_SECONDS)
            threads += [_start(work) for _ in range(len(waiting))]
            for thread in threads:
                thread.join(max(now + patience_seconds - time.monotonic(), 0))
        return results.copy()


def attempt(call: Callable[[], T]) -> tuple[T | Exception, float]:
    started = time.monotonic()
    try:
        result: T | Exception = call()
    except Exception as error:  # noqa: BLE001 (handed to the caller)
        result = error.with_traceback(None)
    return result, time.monotonic() - started


def _start(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name="netmon-read", daemon=True)
    thread.start()
    return thread
