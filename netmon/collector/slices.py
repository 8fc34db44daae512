"""Shares the event loop between long work and the requests that arrive meanwhile."""

from __future__ import annotations

import asyncio
import time

SLICE_SECONDS = 0.004
_NAP_SECONDS, _IDLE_NAP_SECONDS = 0.001, 0.003
# What long work gets of a loop that is never idle, where one nap can last seconds.
_LEAST_SHARE = 0.1


class Slices:
    def __init__(self) -> None:
        self.seconds = SLICE_SECONDS  # how long the present slice may last
        self._started_at = time.monotonic()

    async def pause(self) -> None:
        """Until a nap ends on time, which shows that no request is waiting."""
        paused_at = woke_at = time.monotonic()
        while True:
            await asyncio.sleep(_NAP_SECONDS)
            slept_at, woke_at = woke_at, time.monotonic()
            earned_seconds = (woke_at - paused_at) * _LEAST_SHARE
            if woke_at - slept_at < _IDLE_NAP_SECONDS or earned_seconds >= SLICE_SECONDS:
                break
        self._started_at, self.seconds = woke_at, max(SLICE_SECONDS, earned_seconds)

    async def pause_if_due(self) -> None:
        if time.monotonic() - self._started_at >= self.seconds:
            await self.pause()
