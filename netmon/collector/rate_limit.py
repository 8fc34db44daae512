"""Turns away an address that sends too many requests, before their bodies are read."""

from __future__ import annotations

import time
from collections.abc import Callable

from starlette.types import ASGIApp, Receive, Scope, Send

from netmon.collector.bodies import json_response

# The window is long enough for all the agents behind one address to reconnect at once.
WINDOW_SECONDS = 10


class RateLimit:
    def __init__(self, app: ASGIApp, per_second: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._app, self._per_second, self._clock = app, per_second, clock
        self._counts: dict[str, int] = {}
        self._ends_at = 0.0

    def admits(self, scope: Scope) -> bool:
        """Counts a request, and says whether its address is within the limit."""
        if not (client := scope.get("client")):
            return True
        if (now := self._clock()) >= self._ends_at:
            self._counts, self._ends_at = {}, now + WINDOW_SECONDS
        count = self._counts[client[0]] = self._counts.get(client[0], 0) + 1
        return count <= self._per_second * WINDOW_SECONDS

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self.admits(scope) or scope["path"] == "/healthz":
            return await self._app(scope, receive, send)
        detail = f"this address sends more than {self._per_second} requests a second (max_requests_per_second)"
        refusal = json_response({"detail": detail}, 429)
        refusal.headers["Retry-After"] = str(int(self._ends_at - self._clock()) + 1)
        return await refusal(scope, receive, send)
