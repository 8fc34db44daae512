"""Extracts the output of perfquery and ibqueryerrors from a log. Job scripts often run them before and after a job."""

from __future__ import annotations

import re
from collections.abc import Iterator

from netmon.base.errors import InputError
from netmon.formats.logs.base import Handler, LogFormat
from netmon.formats.logs.sections import Sections
from netmon.formats.port_counters import parse_counters
from netmon.model.logs import CounterReading
from netmon.model.report import Port

_MAX_CHARS = 32 << 20
_HEADING = re.compile(r"# Port[\w ]{0,40} counters: .*")
_FIELD = re.compile(r"\b[A-Z]\w{1,40}:\.\S*$")
_ERRORS = re.compile(r"GUID 0x\w+ port \w+:.*|## Summary: \d+ nodes checked")


class Reader(LogFormat):
    names = ("perfquery", "ibqueryerrors")

    def __init__(self, sections: Sections) -> None:
        super().__init__(sections)
        self._perfquery: list[str] = []
        self._ibqueryerrors: list[str] = []
        self._chars = 0

    def handlers(self) -> list[Handler]:
        return [((" counters: ", ":.", "GUID 0x", "## Summary:"), self._keep)]

    def _keep(self, line: str) -> None:
        found = _HEADING.search(line) or (_FIELD.search(line) if self._perfquery else None)
        lines = self._perfquery if found else self._ibqueryerrors
        if found := found or _ERRORS.search(line):
            self._chars += len(found[0])
            if self._chars <= _MAX_CHARS:
                lines.append(found[0])

    def readings(self) -> Iterator[CounterReading]:
        if self._chars > _MAX_CHARS:
            raise InputError(f"it has more than {_MAX_CHARS >> 20} MiB of counters: keep the first and last reading")
        if self._perfquery:
            yield _reading("\n".join(self._perfquery), omits_zeros=False)
        for sweep in re.split(r"(?<=nodes checked)", "\n".join(self._ibqueryerrors)):
            if sweep:
                yield _reading(sweep, omits_zeros=True)


def _reading(text: str, omits_zeros: bool) -> CounterReading:
    try:
        ports = parse_counters(text)
    except InputError as error:  # drop the line number, which counts only the extracted lines
        raise InputError(str(error).partition(": ")[2]) from None
    return CounterReading(
        ports=[
            (p.guid or f"LID {p.lid or '?'}", Port(port=p.port, counters=p.counters, counter_bits=p.counter_bits))
            for p in ports
        ],
        omits_zeros=omits_zeros,
    )
