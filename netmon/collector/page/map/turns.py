"""Keeps a long piece of work from holding up the collector's event loop."""

from __future__ import annotations

import asyncio
import time

_TURN_SECONDS = 0.02


class Turns:
    def __init__(self) -> None:
        self._began_at, self._earlier_seconds = time.monotonic(), 0.0

    @property
    def worked_seconds(self) -> float:
        return self._earlier_seconds + time.monotonic() - self._began_at

    async def give_way(self) -> None:
        if time.monotonic() - self._began_at > _TURN_SECONDS:
            self._earlier_seconds = self.worked_seconds
            await asyncio.sleep(0.001)
            self._began_at = time.monotonic()
