"""One HTTP connection: uvicorn's own, with deadlines, and with a short way for the usual report."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable, Collection
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEADER_SECONDS, IDLE_SECONDS = 30.0, 75
_CHECK_SECONDS = 2.0
_HELD_BYTES = 1 << 16
_OK = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"


async def close_overdue(connections: Collection[Any]) -> None:
    """Looks at all the deadlines now and then, which is cheaper than a timer for each request."""
    while True:
        await asyncio.sleep(_CHECK_SECONDS)
        now = asyncio.get_running_loop().time()
        for connection in [connection for connection in connections if connection.expires_at < now]:
            connection.transport.abort()


class Connection(HttpToolsProtocol):
    """It expires if it is idle, or if a request's headers take too long. uvicorn would keep that one for ever.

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
        self.expires_at = self.loop.time() + HEADER_SECONDS

    @property
    def _is_serving(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def on_message_begin(self) -> None:
        super().on_message_begin()
        if not self._is_serving:
            self.expires_at = self.loop.time() + HEADER_SECONDS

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
        held, self._held, self.expires_at = self._held or [], None, math.inf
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
                self._held, self.expires_at = None, self.loop.time() + IDLE_SECONDS
                # Kept until the next report, they would age, and bring on full runs of the garbage collector.
                self.scope = self.headers = None  # type: ignore[assignment]
                return self.transport.write(_OK % (len(reply), reply))
            self._serve()
        return super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if not self._is_serving:
            self.expires_at = self.loop.time() + IDLE_SECONDS
