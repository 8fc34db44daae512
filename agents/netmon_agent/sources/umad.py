"""Sends and receives management datagrams (MADs) of one class through libibumad."""

from __future__ import annotations

import ctypes
import errno
import os
from pathlib import Path
from typing import Protocol

from netmon.base.errors import NetmonError

LIBRARY = "libibumad.so.3"
UMAD_DIRECTORY = Path("/dev/infiniband")
# A packet is the kernel's struct ib_user_mad, which has the address and the outcome, and then the datagram.
HEADER_BYTES, MAD_BYTES = 64, 256
_NOTHING_YET = (-errno.ETIMEDOUT, -errno.EAGAIN, -errno.EINTR)


class MadError(NetmonError):
    """This host cannot send management datagrams."""


class Transport(Protocol):
    def send(self, packet: bytes, timeout_ms: int) -> None:
        """If no answer comes in time, `receive` returns the packet itself with an error in its header."""

    def receive(self, timeout_ms: int) -> bytes | None: ...

    def close(self) -> None: ...


class Umad:
    """It is not thread-safe."""

    def __init__(self, device: str | None, port: int | None, management_class: int) -> None:
        try:
            library = self._library = ctypes.CDLL(LIBRARY, use_errno=True)
        except OSError:
            raise MadError(f"{LIBRARY} is not installed (the package is libibumad3, or libibumad)") from None
        library.umad_init()
        self._fd: int = library.umad_open_port(os.fsencode(device) if device else None, port or 0)
        if self._fd < 0:
            raise MadError(os.strerror(-self._fd))
        # With no methods registered, only the answers to this process's own queries arrive.
        self._agent = library.umad_register(self._fd, management_class, 1, 0, None)
        if self._agent < 0 or library.umad_size() != HEADER_BYTES:
            self.close()
            raise MadError(os.strerror(-self._agent) if self._agent < 0 else "the kernel's ib_umad is too old")
        self._send, self._receive = library.umad_send, library.umad_recv
        self._buffer, self._length = ctypes.create_string_buffer(HEADER_BYTES + MAD_BYTES), ctypes.c_int()
        self._length_pointer = ctypes.byref(self._length)

    def send(self, packet: bytes, timeout_ms: int) -> None:
        self._buffer.raw = packet  # The library writes to the header.
        if self._send(self._fd, self._agent, self._buffer, MAD_BYTES, timeout_ms, 0) < 0:
            raise MadError(f"cannot send a query: {os.strerror(ctypes.get_errno())}")

    def receive(self, timeout_ms: int) -> bytes | None:
        self._length.value = MAD_BYTES
        result = self._receive(self._fd, self._buffer, self._length_pointer, timeout_ms)
        if result >= 0:
            return self._buffer.raw
        if result in _NOTHING_YET or ctypes.get_errno() == errno.EINTR:
            return None
        raise MadError(f"cannot receive an answer: {os.strerror(-result)}")

    def close(self) -> None:
        if self._fd >= 0:
            self._library.umad_close_port(self._fd)
            self._fd = -1
