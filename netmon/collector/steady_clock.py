"""The collector's time of day, without the wall clock's jumps."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable

log = logging.getLogger(__name__)
_SLEW_RATIO = 0.05
_JUMP_SECONDS = 5.0
_BOOT_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def since_boot() -> float:
    """Returns the seconds since the boot. On Linux they include the time that the machine was suspended."""
    return time.clock_gettime(_BOOT_CLOCK)


class SteadyClock:
    """Follows the wall clock, and catches up with its jumps slowly.

    A jump back would keep dead nodes fresh, and a jump forward would make live ones stale.
    """

    def __init__(self, wall: Callable[[], float] = time.time, steady: Callable[[], float] = since_boot) -> None:
        self._wall, self._steady = wall, steady
        self._read_at = steady()
        self._offset_seconds = wall() - self._read_at
        self._is_off = False

    def __call__(self) -> float:
        now = self._steady()
        off_seconds = self._wall() - now - self._offset_seconds
        most_seconds, self._read_at = (now - self._read_at) * _SLEW_RATIO, now
        self._offset_seconds += max(-most_seconds, min(off_seconds, most_seconds))
        was_off, self._is_off = self._is_off, abs(off_seconds) > _JUMP_SECONDS
        if self._is_off and not was_off:
            log.warning("the clock jumped by %+.0f s: netmon's times follow slowly, or after a restart", off_seconds)
        return now + self._offset_seconds
