"""Passes a log to the reader of errors, which `netmon why` uses too."""

from __future__ import annotations

from netmon.formats.failures.scanner import Scanner
from netmon.formats.logs.base import LogFormat
from netmon.formats.logs.sections import Sections
from netmon.model.failures import Errors


class Reader(LogFormat):
    names = ("a failed job",)

    def __init__(self, sections: Sections) -> None:
        super().__init__(sections)
        self._scanner = Scanner()

    def raw_piece(self, text: str, kinds: bytes) -> None:
        self._scanner.feed(text, kinds)

    def end(self) -> None:
        if (errors := self._scanner.finish()) != Errors():
            self._sections.current.errors = errors
