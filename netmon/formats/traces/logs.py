"""Reads what PyTorch logs when a collective fails, and the Python stacks that a rank prints."""

from __future__ import annotations

import re
from typing import TextIO

from netmon.base.text import plain, printable
from netmon.model.traces import Traces

_LINE_CHARS = 4000
_IDLE = re.compile(
    r"\[rank(\d{1,6})\].{0,400}dump signal.{0,200}enqueued NCCL work: (\d+), last completed NCCL work: \2\b"
)
_FRAME = re.compile(r'File "(.{1,300})", line (\d+) in (\S+)')


def read_log(file: TextIO, rank: int | None, traces: Traces) -> None:
    """Adds what a log shows to `traces`. `rank` is from the file's name."""
    is_top_frame = False
    for line in iter(lambda: file.readline(_LINE_CHARS), ""):
        if "NCCL" in line:
            traces.timed_out |= "Watchdog caught collective operation timeout" in line
            traces.has_errors |= "raised the following async exception" in line
            if found := _IDLE.search(plain(line)):
                traces.idle.add(int(found[1]))
        # Python prints the main thread last.
        elif is_top_frame and rank is not None and (found := _FRAME.search(line)):
            traces.places[rank] = printable(f"{found[1]}:{found[2]}, in {found[3]}")
        is_top_frame = "(most recent call first)" in line
