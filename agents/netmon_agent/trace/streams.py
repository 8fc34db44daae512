"""Reads from a socket whose other end is not trusted, with a limit on size and on time."""

from __future__ import annotations

import socket
import time

from netmon.base.errors import DamagedError, TooLargeError

_MAX_HEAD_BYTES = 8 << 10


class Stream:
    """The time limit is for all reads together, so a peer gains nothing by sending slowly."""

    def __init__(self, connection: socket.socket, seconds: float) -> None:
        self._connection = connection
        self._data = bytearray()
        self.allow(seconds)

    def allow(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        self._connection.settimeout(seconds)

    def until(self, mark: bytes) -> bytes:
        """Returns what comes before the mark, which ends a line or a header."""
        while (end := self._data.find(mark)) < 0:
            if len(self._data) > _MAX_HEAD_BYTES or not self._receive():
                raise DamagedError("its answer has no proper start")
        return self.exactly(end + len(mark))[:end]

    def exactly(self, size_bytes: int) -> bytes:
        while len(self._data) < size_bytes:
            if not self._receive():
                raise DamagedError("its answer is cut short")
        data = bytes(memoryview(self._data)[:size_bytes])
        del self._data[:size_bytes]
        return data

    def rest(self, max_bytes: int) -> bytes:
        while self._receive():
            if len(self._data) > max_bytes:
                raise TooLargeError(f"its answer is larger than {max_bytes >> 20} MiB")
        return self.exactly(len(self._data))

    def _receive(self) -> bool:
        if (seconds := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError("timed out")
        self._connection.settimeout(seconds)
        self._data += (chunk := self._connection.recv(256 << 10))
        return bool(chunk)
