"""Runs calls that may hang in a driver. Such a call cannot be interrupted, so its thread is abandoned."""

from __future__ import annotations

import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from queue import SimpleQueue
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

# Calls run one after another, because one thread is far cheaper than many. After this long, each remaining call gets
# its own thread.
_IN_TURN_SECONDS = 0.05


class Guard(Generic[K, T]):
    """Runs calls with a time limit. Only one thread may use it at a time."""

    def __init__(self) -> None:
        self._running: set[K] = set()
        # One thread is reused, because starting one would be a third of the cost of a reading.
        self._kept: _Worker | None = None

    def run(self, calls: Mapping[K, Callable[[], T]], patience_seconds: float) -> dict[K, tuple[T | Exception, float]]:
        """Returns each call's result and duration.

        A call that hangs is left out, and is not repeated until it returns.
        """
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
            first, self._kept = (self._kept or _Worker()).give(work), None
            first.wait(_IN_TURN_SECONDS)
            workers = [first, *(_Worker().give(work) for _ in range(len(waiting)))]
            for worker in reversed(workers):
                if worker.wait(max(now + patience_seconds - time.monotonic(), 0)):
                    self._kept = worker
        return results.copy()


def attempt(call: Callable[[], T]) -> tuple[T | Exception, float]:
    started = time.monotonic()
    try:
        result: T | Exception = call()
    except Exception as error:  # noqa: BLE001 (handed to the caller)
        result = error.with_traceback(None)
    return result, time.monotonic() - started


class _Worker:
    """A thread that ends once this object is dropped and its work is done."""

    def __init__(self) -> None:
        self._inbox: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._at_work = threading.Lock()
        threading.Thread(target=_serve, args=(self._inbox, self._at_work), name="netmon-read", daemon=True).start()
        weakref.finalize(self, self._inbox.put, None)

    def give(self, work: Callable[[], None]) -> _Worker:
        self._at_work.acquire()
        self._inbox.put(work)
        return self

    def wait(self, seconds: float) -> bool:
        """Waits up to `seconds`, and returns True if the work is done."""
        if done := self._at_work.acquire(timeout=seconds):
            self._at_work.release()
        return done


def _serve(inbox: SimpleQueue[Callable[[], None] | None], at_work: threading.Lock) -> None:
    while work := inbox.get():
        try:
            work()
        finally:
            del work  # It refers to the guard, which could otherwise never be freed.
            at_work.release()
