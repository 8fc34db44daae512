"""The base class of the diagnostic tools' parsers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from netmon.model.tools import ToolOutput

PCI_ADDRESS = r"(?:[0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"


class Parser:
    # The parser sees every line of the pieces of a log that hold one of these, so a job's own lines must not.
    marks: ClassVar[Sequence[str]]
    reads_all_lines: ClassVar[bool] = True  # If not, it sees only the lines with a mark.

    def __init__(self, output: ToolOutput) -> None:
        self._output = output

    def piece(self, text: str) -> None:
        """Sees a whole piece of the log, before its lines."""

    def line(self, host: str | None, line: str) -> None:
        """Reads a line in which runs of white space have become one space."""
        raise NotImplementedError

    def end(self) -> None:
        """Adds what was held back to the output."""
