"""Passes a log to the reader of errors, which `netmon why` uses too."""

from __future__ import annotations

from netmon.formats.failures.marks import Digest
from netmon.formats.failures.scanner import Scanner
from netmon.formats.logs.base import LogFormat
from netmon.formats.logs.sections import Sections
from netmon.formats.pastes import Wrappable
from netmon.model.failures import Errors


class Reader(LogFormat):
    names = ("a failed job",)
    long_lines = (
        Wrappable(r"ProcessGroupNCCL\.cpp:\d+\]", r"got stuck for \d+|ran for \d+ milli|last completed (?:NCCL )?work"),
        Wrappable(r"NCCL WARN NET/IB ?: Got", r"async|vendor"),
    )

    def __init__(self, sections: Sections) -> None:
        super().__init__(sections)
        self._scanner = Scanner()

    def raw_piece(self, text: str, digest: Digest) -> None:
        self._scanner.feed(text, digest)

    def end(self) -> None:
        if (errors := self._scanner.finish()) != Errors():
            self._sections.current.errors = errors
