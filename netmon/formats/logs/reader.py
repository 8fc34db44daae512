"""Reads a log in pieces, in bounded memory, and passes each line to the registered log formats."""

from __future__ import annotations

import re

from netmon.base.text import decoder
from netmon.formats.failures.marks import Digest
from netmon.formats.logs import headings, libraries, nccl_tests
from netmon.formats.logs.base import Handler, log_formats
from netmon.formats.logs.sections import Sections
from netmon.model.logs import CounterReading, Section
from netmon.model.tools import ToolOutput

MAX_LINE_CHARS = 16_000
# Scripts and dumps of settings are looked for only this far into a log, because almost any line could be one.
_SETUP_CHARS = 1 << 20
_NOISE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\[[\w@.-]{1,40},\d{1,6}\] ?<std(?:out|err)>:|\ufeff")


class Lines:
    """Turns a stream of bytes, cut at any point, into pieces of text that end at line ends."""

    def __init__(self, encoding: str = "utf-8") -> None:
        self._decoder = decoder(encoding)
        self._rest = ""

    def take(self, data: bytes) -> str:
        """Returns the lines that `data` completes. Empty data means the end of the stream."""
        text = self._rest + self._decoder.decode(data, final=not data)
        end = text.rfind("\n") + 1 if data and len(text) - text.rfind("\n") < MAX_LINE_CHARS else len(text)
        self._rest = text[end:]
        return text[:end]


class LogReader:
    def __init__(self) -> None:
        self._sections = sections = Sections()
        self._formats = formats = [known(sections) for known in log_formats()]
        sections.closers += [one.close for one in formats]
        self._handlers: list[Handler] = [(headings.MARKS, self._heading)]
        self._handlers += [handler for one in formats for handler in one.handlers()]
        self._setup_handlers = [handler for one in formats for handler in one.setup_handlers()]
        # These two help to take apart the lines that NCCL's threads wrote into.
        self._libraries = next(one for one in formats if isinstance(one, libraries.Reader))
        self._tests = next(one for one in formats if isinstance(one, nccl_tests.Reader))
        self._chars = 0
        self._cut_row = ""

    def feed(self, text: str) -> None:
        """Reads the next piece of the log, which must consist of whole lines."""
        if not text:
            return
        raw = text
        if "\x1b" in text or "<std" in text or "\ufeff" in text:
            text = _NOISE.sub("", text)
        text = text.replace("\t", " ").replace("\xa0", " ")
        handlers = self._handlers + (self._setup_handlers if self._chars < _SETUP_CHARS else [])
        self._chars += len(text)
        digest = Digest(text + self._cut_row)
        for one in self._formats:
            one.raw_piece(raw, digest)
        marks = [(mark, handle) for own, handle in handlers for mark in digest.possible(own)]
        if not marks and "NCCL " not in text:
            return
        for line in text.split("\n"):
            if "NCCL " in line:
                line = self._without_nccl(line[:MAX_LINE_CHARS])
            elif self._cut_row and line.strip():
                line, self._cut_row = f"{self._cut_row} {line}", ""
            if not line:
                continue
            last = None
            for mark, handle in marks:
                if mark in line and handle is not last:
                    last = handle
                    handle(" ".join(line[:MAX_LINE_CHARS].split()))

    def _without_nccl(self, line: str) -> str:
        """Handles the NCCL message in a line, and returns what is left for the other handlers.

        NCCL's threads write into the middle of other programs' lines, and other programs write into the middle of
        theirs.
        """
        before, found, message = line.partition("NCCL INFO ")
        if not found:
            before, found, message = line.partition("NCCL WARN ")
            if not found:
                return line
        self._libraries.nccl_message(message)
        if "GB/s" in line or "[config]" in line or "(ms)" in line:
            return line
        if before.count(" ") > 4 and (row := self._tests.row_before_nccl(before)):
            self._cut_row = f"{self._cut_row} {row}"[:MAX_LINE_CHARS] if self._cut_row else row
        return ""

    def _heading(self, line: str) -> None:
        sections = self._sections
        if nodes := headings.heading_nodes(line):
            if sections.measured or sections.current.heading_nodes not in (None, nodes):
                sections.split(Section())
            sections.current.heading_nodes = nodes

    def finish(self) -> list[Section]:
        self.feed("\n#\n" if self._cut_row else "")
        for one in self._formats:
            one.end()
        return self._sections.finish()

    def readings(self) -> list[CounterReading]:
        return [reading for one in self._formats for reading in one.readings()]

    def tool_output(self) -> ToolOutput | None:
        return next(filter(None, (one.tool_output() for one in self._formats)), None)
