"""Reads a rank's entry in the trace folder. Its owner may be any user, so no link in it is followed."""

from __future__ import annotations

import fcntl
import os
import socket
import stat
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct

from netmon.base.errors import DamagedError
from netmon.model.report import MAX_RANKS, Name, RankNumber
from netmon_agent.trace.hook import netmon_rank as hook

_MAX_RECORD_BYTES = 128 << 10
_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid


class Group(Struct, frozen=True):
    ranks: Raw = Raw(b"[]")  # Decoded, the ranks of all entries could take a gigabyte.
    nccl: bool = False
    gloo: bool = False

    def members(self) -> tuple[int, ...]:
        """Returns no ranks for the default group, and for one that is too large to list."""
        try:
            return tuple(msgspec.json.decode(self.ranks, type=list[RankNumber]))
        except msgspec.DecodeError:
            raise DamagedError("its record is damaged") from None


class Record(Struct, frozen=True):
    """What a rank says of itself."""

    job: Name
    rank: RankNumber
    world_size: Annotated[int, Meta(gt=0, le=MAX_RANKS)]
    pid: int = 0  # This is in the rank's own namespace.
    since_ns: int = 0  # Calls from before this time belong to process groups that were destroyed.
    has_unrecorded_calls: bool = False
    groups: Annotated[dict[Annotated[str, Meta(max_length=190)], Group], Meta(max_length=hook.MAX_GROUPS)] = {}


class Entry:
    """Its methods raise OSError if a file is missing, or is not what a rank makes."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._record: tuple[tuple[int, int], Record] | None = None
        self.written_at = 0.0  # This is the wall-clock time of the record.

    @contextmanager
    def _folder(self) -> Iterator[int]:
        fd = os.open(self._path, hook.FOLDER_FLAGS)
        try:
            yield fd
        finally:
            os.close(fd)

    @contextmanager
    def _open(self, name: str, flags: int, is_right_type: Callable[[int], bool]) -> Iterator[int]:
        with self._folder() as folder_fd:
            fd = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder_fd)
            try:
                status = os.fstat(fd)
                if not is_right_type(status.st_mode) or status.st_uid != os.fstat(folder_fd).st_uid:
                    raise PermissionError(f"its {name} is not one that a rank makes")
                yield fd
            finally:
                os.close(fd)

    def living_pid(self) -> int | None:
        """Returns the rank's pid in the agent's namespace, 0 if it has none there, or None if the rank is dead."""
        with self._open(hook.LOCK, os.O_RDONLY, stat.S_ISREG) as fd:
            kind, *_, pid = _FLOCK.unpack(fcntl.fcntl(fd, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_RDLCK, 0, 0, 0, 0)))
        return None if kind == fcntl.F_UNLCK else max(int(pid), 0)

    def record(self) -> Record:
        with self._open(hook.RECORD, os.O_RDONLY, stat.S_ISREG) as fd:
            status = os.fstat(fd)
            version = status.st_ino, status.st_mtime_ns
            if not self._record or self._record[0] != version:
                self._record, self.written_at = (version, _decode(os.read(fd, _MAX_RECORD_BYTES))), status.st_mtime
        return self._record[1]

    def connect(self, connection: socket.socket) -> None:
        # Connecting through a descriptor reaches the file that was checked, and keeps the path short.
        with self._open(hook.SOCKET, os.O_PATH, stat.S_ISSOCK) as fd:
            connection.connect(f"/proc/self/fd/{fd}")

    def remove(self) -> None:
        with suppress(OSError), self._folder() as fd:
            hook.remove_entry(self._path, fd)


def _decode(data: bytes) -> Record:
    try:
        record = msgspec.json.decode(data, type=Record)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise DamagedError("its record is damaged") from None
    if record.rank >= record.world_size or not record.job.isprintable():
        raise DamagedError("its record is damaged")
    return record
