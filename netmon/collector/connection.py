"""One HTTP connection: uvicorn's own, with deadlines, and with a short way for the usual report."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEADER_SECONDS, IDLE_SECONDS = 30.0, 75
_HELD_BYTES = 1 << 16
_OK = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"


class Connection(HttpToolsProtocol):
    """Closes a connection that is idle, or whose request's headers take too long. uvicorn would keep that for ever.

    A task, ASGI and FastAPI together cost more than all the rest of taking a report. So while `is_large`, a small POST
    of reports is first offered to `answer`, which gets its scope and body. If that returns None, the request goes the
    usual way, so every refusal comes from the one route.
    """

    def __init__(
        self, is_large: Callable[[], bool], answer: Callable[[Any, bytes], bytes | None], **uvicorn_arguments: Any
    ) -> None:
        super().__init__(**uvicorn_arguments)
        self._is_large, self._answer = is_large, answer
        self._held: list[bytes] | None = None
        self._expires_at = self.loop.time() + HEADER_SECONDS

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _watch(self) -> None:
        """Looks at the deadline now and then, which is cheaper than a timer for each request."""
        if (left_seconds := self._expires_at - self.loop.time()) <= 0:
            self.transport.abort()
        else:
            self._timer = self.loop.call_later(min(left_seconds, HEADER_SECONDS), self._watch)

    @property
    def _is_serving(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def on_message_begin(self) -> None:
        super().on_message_begin()
        if not self._is_serving:
            self._expires_at = self.loop.time() + HEADER_SECONDS

    def on_headers_complete(self) -> None:
        if self.url == b"/api/v1/reports" and self._is_large() and self._is_plain_post():
            self._held = []
        else:
            self._serve()

    def _is_plain_post(self) -> bool:
        parser = self.parser
        if self._is_serving or self.expect_100_continue or self.flow.write_paused or parser.should_upgrade():
            return False
        return parser.get_method() == b"POST" and parser.get_http_version() == "1.1" and parser.should_keep_alive()

    def _serve(self) -> None:
        held, self._held, self._expires_at = self._held or [], None, math.inf
        super().on_headers_complete()
        for piece in held:
            super().on_body(piece)

    def on_body(self, body: bytes) -> None:
        if self._held is None:
            return super().on_body(body)
        self._held = [b"".join([*self._held, body])]
        return self._serve() if len(self._held[0]) > _HELD_BYTES else None

    def on_message_complete(self) -> None:
        if self._held is not None:
            if reply := self._answer(self.scope, b"".join(self._held)):
                self._held, self._expires_at = None, self.loop.time() + IDLE_SECONDS
                return self.transport.write(_OK % (len(reply), reply))
            self._serve()
        return super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if not self._is_serving:
            self._expires_at = self.loop.time() + IDLE_SECONDS
