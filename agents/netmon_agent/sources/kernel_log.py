"""Reads NVIDIA's Xid errors from the kernel's log. NVML reports an Xid only to a process that was already listening."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from netmon.formats.xids import parse_xid
from netmon.model.check import Xid

KMSG = Path("/dev/kmsg")
_MAX_RECORDS = 500_000
# 4,812,93411203,-;NVRM: Xid (PCI:0018:01:00): 149, NETIR_LINK_EVT Fatal XC0 i0 Link 08 (0x004505c6 ...)
# A priority above 7 marks a line that a process wrote.
_RECORD = re.compile(rb"[0-7],\d+,(\d+),[^;]*;(NVRM: Xid .*)")


def read_xids() -> list[Xid] | None:
    """Returns the Xid errors in the log, or None if it cannot be read. Reading it usually needs root."""
    now = time.monotonic()
    try:
        found = [match for line in _lines() if (match := _RECORD.match(line))]
    except OSError:
        return None
    xids = (parse_xid(match[2].decode(errors="replace"), max(now - int(match[1]) / 1e6, 0)) for match in found)
    return [xid for xid in xids if xid]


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
