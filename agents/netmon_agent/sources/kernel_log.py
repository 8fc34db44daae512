"""Reads NVIDIA's Xid errors from the kernel's log. NVML reports an Xid only to a process that was already listening."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from netmon.model.check import Xid

KMSG = Path("/dev/kmsg")
_MAX_RECORDS = 500_000
# 4,812,93411203,-;NVRM: Xid (PCI:0018:01:00): 149, NETIR_LINK_EVT Fatal XC0 i0 Link 08 (0x004505c6 ...)
# A priority above 7 marks a line that a process wrote.
_XID = re.compile(rb"[0-7],\d+,(\d+),[^;]*;NVRM: Xid \((?:PCI:)?([0-9a-fA-F:]+)(?:\.\d)?\): (\d+),(.*)")
# Both patterns are longer than a process name can be. The line also holds that name, and any user can choose it.
_FATAL = re.compile(rb"\bFatal +XC\d+ +i\d+ +Link|NVLink: [Ff]atal error")


def read_xids() -> list[Xid] | None:
    """Returns the Xid errors in the log, or None if it cannot be read. Reading it usually needs root."""
    now = time.monotonic()
    try:
        found = [match for line in _lines() if (match := _XID.match(line))]
    except OSError:
        return None
    return [
        Xid(int(m[3]), m[2].decode().lower(), max(now - int(m[1]) / 1e6, 0), bool(_FATAL.search(m[4]))) for m in found
    ]


def _lines() -> Iterator[bytes]:
    fd = os.open(KMSG, os.O_RDONLY | os.O_NONBLOCK)
    try:
        for _ in range(_MAX_RECORDS):
            try:
                record = os.read(fd, 8192)
            except BrokenPipeError:  # the kernel overwrote the next record
                continue
            except BlockingIOError:
                return
            if not record:
                return
            yield from record.splitlines()
    finally:
        os.close(fd)
