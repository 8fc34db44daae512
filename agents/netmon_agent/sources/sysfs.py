"""Reads sysfs files at low cost, and backs off from files that fail."""

from __future__ import annotations

import errno
import os
import resource
import time
from collections.abc import Callable
from pathlib import Path

# Higher file descriptors are not kept open, so that sockets and probes can get ones within the range of select().
_KEEP_BELOW = min(768, resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 3 // 4)
_REFUSALS = (errno.EINVAL, errno.EOPNOTSUPP, errno.EACCES, errno.EPERM, errno.ENODATA)
_RETRY_SECONDS = (0.0, 2.0, 10.0, 60.0, 300.0)
# On some adapters each refused read writes an error to the kernel's log.
_RETRY_REFUSED_SECONDS = (600.0, 3600.0, 86400.0)
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


class Attribute:
    """A file that is read repeatedly through one descriptor. `problem` says why the last read returned None."""

    __slots__ = ("_answered", "_copy", "_failures", "_fd", "_retry_at", "path", "problem")

    def __init__(self, path: Path) -> None:
        self._fd = -1
        self.path = path
        self.problem: str | None = None
        self._answered = self._copy = False
        self._failures = 0
        self._retry_at = 0.0

    def __del__(self) -> None:
        # The file is closed here, because only now is it certain that no thread is still reading it.
        self._close()

    def count(self) -> int | None:
        data = self._read()
        if data is None:
            return None
        if not data.isdigit() or (value := int(data)) >> 64:
            self._fail(f"it reads {_text(data)[:40]!r}", refused=data.startswith(b"N/A"))
            return None
        self._answered, self._failures, self.problem = True, 0, None
        return value

    def text(self) -> str | None:
        data = self._read()
        if data is None:
            return None
        self._answered, self._failures, self.problem = True, 0, None
        return _text(data)

    def retry_now(self) -> None:
        self._retry_at = 0.0

    def _read(self) -> bytes | None:
        if self._failures and time.monotonic() < self._retry_at:
            return None
        try:
            # In sysfs a read of a removed file fails. In a copy on disk it would keep returning the last value.
            if self._copy and self._fd >= 0 and not os.fstat(self._fd).st_nlink:
                self._close()
            if self._fd < 0:
                self._fd = os.open(self.path, os.O_RDONLY)
                status = os.fstat(self._fd)
                self._copy = (status.st_size, status.st_blocks) != (_PAGE_BYTES, 0)
            data = os.pread(self._fd, 128, 0)
        except OSError as error:
            self._fail(error.strerror or str(error), refused=error.errno in _REFUSALS)
            return None
        if self._fd >= _KEEP_BELOW:
            self._close()
        return data.strip()

    def _fail(self, problem: str, refused: bool) -> None:
        self._close()
        delays = _RETRY_REFUSED_SECONDS if refused and not self._answered else _RETRY_SECONDS
        self._retry_at = time.monotonic() + delays[min(self._failures, len(delays) - 1)]
        self._failures += 1
        self.problem = problem

    def _close(self, close: Callable[[int], None] = os.close) -> None:  # bound early: `os` is gone at exit
        fd, self._fd = self._fd, -1
        if fd >= 0:
            close(fd)


def read_bytes(path: Path | str, limit: int = 255) -> bytes:
    """Returns the start of a file, or no bytes if it cannot be read. Not every device has every file."""
    try:
        fd = os.open(path, os.O_RDONLY)  # a file object would double the cost
        try:
            return os.read(fd, limit)
        finally:
            os.close(fd)
    except OSError:
        return b""


def is_live(sysfs_root: Path) -> bool:
    """True if the tree is this machine's own sysfs, wherever it is mounted, and not a copy."""
    try:
        with Path("/proc/self/mountinfo").open("rb") as mounts:
            devices = {line.split()[2].decode() for line in mounts if b" - sysfs " in line}
        device = sysfs_root.stat().st_dev
    except OSError:
        return sysfs_root == Path("/sys")
    return f"{os.major(device)}:{os.minor(device)}" in devices


def read_text(path: Path | str) -> str | None:
    return _text(read_bytes(path)) or None


def names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208 (a third of the time)
    except OSError:
        return []


def _text(data: bytes) -> str:
    return data.decode(errors="replace").strip()
