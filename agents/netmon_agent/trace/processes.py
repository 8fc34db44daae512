"""Reads what /proc says of a rank's process. A pid of 0, which stands for one out of sight, gives nothing."""

from __future__ import annotations

import math
import re
from pathlib import Path

from netmon_agent.sources.sysfs import read_bytes

# Unlike rchar and wchar, these count only what goes to or comes from storage, and no socket or pipe.
_STORAGE_BYTES = re.compile(rb"^(?:read|write)_bytes: (\d+)", re.MULTILINE)
_MAX_CHILDREN = 64
# A log is far slower than this, and a checkpoint faster even on a crowded file system.
_CHECKPOINT_BYTES_PER_S = 2e6
_FLUSH_SECONDS = 10.0  # A write counts when it enters the page cache, and the flush after it shows nothing.


def is_stopped(pid: int) -> bool:
    return read_bytes(Path(f"/proc/{pid}/stat"), 512).rpartition(b") ")[2][:1] in (b"T", b"t")


class FileActivity:
    """Tells whether a process and its main thread's children use files at the pace of a checkpoint."""

    def __init__(self) -> None:
        self._last: tuple[float, dict[int, int]] | None = None
        self._busy_at = -math.inf

    def is_busy(self, pid: int, now: float) -> bool:
        children = read_bytes(Path(f"/proc/{pid}/task/{pid}/children"), 4096).split()[:_MAX_CHILDREN]
        totals = {own: _storage_bytes(own) for own in (pid, *map(int, children))}
        if self._last:
            then, earlier = self._last
            moved_bytes = sum(max(total - earlier.get(own, 0), 0) for own, total in totals.items())
            if moved_bytes > _CHECKPOINT_BYTES_PER_S * (now - then):
                self._busy_at = now
        self._last = now, totals
        return now - self._busy_at < _FLUSH_SECONDS


def _storage_bytes(pid: int) -> int:
    return sum(map(int, _STORAGE_BYTES.findall(read_bytes(Path(f"/proc/{pid}/io"), 512))))
