"""Reads the errors in a rank's log, and the Python stacks that it prints."""

from __future__ import annotations

import re
from typing import TextIO

from netmon.base.text import printable
from netmon.formats.failures.scanner import Scanner
from netmon.model.failures import Errors
from netmon.model.traces import Traces

_PIECE_CHARS, _LINE_CHARS = 1 << 20, 16_000
_TOP_FRAME = re.compile(r'\(most recent call first\).{0,200}\n.{0,200}File "(.{1,300})", line (\d+) in (\S+)')


def read_log(file: TextIO, name: str, rank: int | None, traces: Traces) -> None:
    """Adds what a log shows to `traces`. `rank` is from the file's name."""
    scanner = Scanner()
    for piece in iter(lambda: file.read(_PIECE_CHARS) + file.readline(_LINE_CHARS), ""):
        scanner.feed(piece)
        traces.has_errors |= "raised the following async exception" in piece
        if rank is not None and (frames := _TOP_FRAME.findall(piece)):  # Python prints the main thread last.
            traces.places[rank] = printable("{}:{}, in {}".format(*frames[-1]))
    if (errors := scanner.finish()) != Errors():
        traces.logs[name] = errors
        traces.timed_out |= any(event.signature == "watchdog" for event in errors.events)
        traces.roll_calls += errors.roll_calls
