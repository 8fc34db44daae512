"""One HTTP connection: uvicorn's own, with deadlines, and with a short way for the most frequent requests."""

from __future__ import annotations

import asyncio
import math
import os
import selectors
from collections.abc import Callable, Collection
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEADER_SECONDS, IDLE_SECONDS = 30.0, 75
_CHECK_SECONDS = 2.0
ROUND_SECONDS = 0.15
_TURN_REPORTS = 32  # Other requests get their turn after this many.
_PACED_SECONDS = 0.5  # A sender that is quicker than this has a backlog, or speaks for many nodes.
_READ_BYTES = 1 << 16

# The function turns a request's body into a whole response, or returns None. The body may have up to that many bytes.
ShortWay = tuple[Callable[[bytes], bytes | None], int]


async def close_overdue(connections: Collection[Any]) -> None:
    """Looks at all the deadlines now and then, which is cheaper than a timer for each request."""
    while True:
        await asyncio.sleep(_CHECK_SECONDS)
        now = asyncio.get_running_loop().time()
        for connection in [connection for connection in connections if connection.expires_at < now]:
            connection.transport.abort()


async def read_round(resting: selectors.BaseSelector) -> None:
    """Takes what the agents have sent since the last round. Waking for each report would cost more than taking it."""
    ready = [key.data for key, _ in resting.select(0)]
    for start in range(0, len(ready), _TURN_REPORTS):
        if start:
            await asyncio.sleep(0)
        # Each step is done for all before the next, so that its code stays in the processor's cache.
        turn = [(connection, connection.read()) for connection in ready[start : start + _TURN_REPORTS]]
        for connection, data in turn:
            connection.take(data)
        for connection, _ in turn:
            connection.flush()


class Connection(HttpToolsProtocol):
    """It expires if it is idle, or if a request's headers take too long. uvicorn would keep that one for ever.

    A task, ASGI and FastAPI together cost more than all the rest of taking a report. So `offer` first gets each
    request's method, URL and scope. Unless it has a short way that answers, the request goes the usual way, so all
    that is unusual is left to the one route.

    Between an agent's reports its connection rests: it is in `resting`, and the event loop does not watch it.
    """

    def __init__(
        self,
        offer: Callable[[bytes, bytes, Any], ShortWay | None],
        resting: selectors.BaseSelector,
        **uvicorn_arguments: Any,
    ) -> None:
        super().__init__(**uvicorn_arguments)
        self._offer, self._resting = offer, resting
        self._way: ShortWay | None = None  # It is set while a request is held for the short way.
        self._held: list[bytes] = []  # They are joined once, since a sweep may come in hundreds of pieces.
        self._held_bytes, self._unsent = 0, b""
        self._resting_fd: int | None = None
        self._is_in_round = False  # The round then sends the response.
        self._reported_at = -math.inf
        self._usual_head: tuple[bytes, bytes] | None = None  # This is what stands before and after the body's length.
        self._usual_way: ShortWay | None = None
        self.expires_at = self.loop.time() + HEADER_SECONDS

    @property
    def _is_serving(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def data_received(self, data: bytes) -> None:
        """A sender's headers differ only in the body's length, so those of a short way are parsed only once."""
        if self.scope is not None or self.flow.write_paused:  # The parser has begun a request, or one is being served.
            super().data_received(data)
            return
        start = data.find(b"\r\n\r\n") + 4
        body_bytes = len(data) - start
        before, length, after = data[:start].partition(b"\r\nContent-Length: %d\r\n" % body_bytes)
        head = (before, after) if length or not body_bytes else None  # Otherwise it is not one whole request.
        way = self._usual_way if head and head == self._usual_head else None
        if way and body_bytes <= way[1] and (response := way[0](data[start:])):
            self._send(response, body_bytes)
        else:
            self._usual_way = None
            super().data_received(data)
            self._usual_head = head

    def on_message_begin(self) -> None:
        self.flush()
        super().on_message_begin()
        if not self._is_serving:
            self.expires_at = self.loop.time() + HEADER_SECONDS

    def on_headers_complete(self) -> None:
        self._way = self._offer(self.parser.get_method(), self.url, self.scope) if self._is_plain() else None
        if self._way is None:
            self._serve()

    def _is_plain(self) -> bool:
        parser = self.parser
        if self._is_serving or self.expect_100_continue or self.flow.write_paused or parser.should_upgrade():
            return False
        return parser.get_http_version() == "1.1" and parser.should_keep_alive()

    def _serve(self) -> None:
        self._wake()
        held, self._held, self._held_bytes = b"".join(self._held), [], 0
        self._way, self.expires_at = None, math.inf
        super().on_headers_complete()
        if held:
            super().on_body(held)

    def on_body(self, body: bytes) -> None:
        if self._way is None:
            return super().on_body(body)
        self._held.append(body)
        self._held_bytes += len(body)
        return self._serve() if self._held_bytes > self._way[1] else None

    def on_message_complete(self) -> None:
        if self._way is not None:
            if response := self._way[0](b"".join(self._held)):
                request_bytes, self._held, self._held_bytes = self._held_bytes, [], 0
                self._usual_head, self._usual_way = None, self._way
                return self._send(response, request_bytes)
            self._serve()
        return super().on_message_complete()

    def _send(self, response: bytes, request_bytes: int) -> None:
        now = self.loop.time()
        if request_bytes:
            is_paced, self._reported_at = now - self._reported_at >= _PACED_SECONDS, now
            self._rest() if is_paced and request_bytes < _READ_BYTES else self._wake()
        self._way, self.expires_at = None, now + IDLE_SECONDS
        # Kept until the next report, they would age, and bring on full runs of the garbage collector.
        self.scope = self.headers = None  # type: ignore[assignment]
        self._unsent = response
        if not self._is_in_round:
            self.flush()

    def flush(self) -> None:
        unsent, self._unsent = self._unsent, b""
        if unsent and not self.transport.is_closing():
            self.transport.write(unsent)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if not self._is_serving:
            self.expires_at = self.loop.time() + IDLE_SECONDS

    def connection_lost(self, exc: Exception | None) -> None:
        self._wake()
        super().connection_lost(exc)

    def _rest(self) -> None:
        """TLS is left out, since only the event loop can decrypt it."""
        if self._resting_fd is None and self.scheme == "http" and not self.transport.is_closing():
            self.transport.pause_reading()
            descriptor = self.transport.get_extra_info("socket").fileno()
            self._resting_fd = self._resting.register(descriptor, selectors.EVENT_READ, self).fd

    def _wake(self) -> None:
        if self._resting_fd is not None:
            self._resting.unregister(self._resting_fd)
            self._resting_fd = None
            if not self.transport.is_closing():
                self.transport.resume_reading()

    def read(self) -> bytes:
        """Returns what has come in while it rested."""
        try:
            return b"" if self._resting_fd is None else os.read(self._resting_fd, _READ_BYTES)
        except OSError:
            return b""

    def take(self, data: bytes) -> None:
        """Takes what `read` gave. The event loop sees to all but a whole report, such as a close."""
        reported_at, self._is_in_round = self._reported_at, True
        try:
            if data and not self.transport.is_closing():
                self.data_received(data)
        except Exception:
            self.logger.exception("a request crashed, which is a bug")
            self.transport.abort()
        self._is_in_round = False
        if self._reported_at == reported_at:
            self._wake()
