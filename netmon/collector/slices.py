"""Shares the event loop between long work and the requests that arrive meanwhile."""

from __future__ import annotations

import asyncio
import time

SLICE_SECONDS = 0.004
_PAUSE_SECONDS = 0.001
# On an overloaded loop one pause can last seconds, and slices of a fixed length would never get the work done.
_SHARE_OF_PAUSE = 0.25


class Slices:
    def __init__(self) -> None:
        self.seconds = SLICE_SECONDS  # how long the present slice may last
        self._started_at = time.monotonic()

    async def pause(self) -> None:
        paused_at = time.monotonic()
        await asyncio.sleep(_PAUSE_SECONDS)
        self._started_at = time.monotonic()
        self.seconds = max(SLICE_SECONDS, (self._started_at - paused_at) * _SHARE_OF_PAUSE)

    async def pause_if_due(self) -> None:
        if time.monotonic() - self._started_at >= self.seconds:
            await self.pause()
