"""Parses ibdiagnet's db_csv, in which each table stands between the lines START_NAME and END_NAME."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from netmon.base.errors import InputError
from netmon.formats.inputs import bad_line
from netmon.model.links import normal_guid

TABLE_START = re.compile(r"^START_([A-Z][A-Z0-9_]*)[ \t,]*$", re.MULTILINE)
_NUMBER = re.compile(r"0x([0-9a-fA-F]{1,32})|(-?[0-9]{1,39})")


def _key(column: str) -> str:
    """Returns one spelling of a column's name. The tables differ in case, and between PortNum and PortNumber."""
    return column.strip().lower().replace("portnumber", "portnum")


class Row(NamedTuple):
    line: int
    table: str
    columns: dict[str, int]
    cells: list[str]

    def text(self, column: str) -> str | None:
        """Returns a cell, or None if it is empty or N/A, or the table has no such column."""
        place = self.columns.get(_key(column))
        cell = "" if place is None else self.cells[place].strip()
        return None if cell in ("", "N/A") else cell

    def number(self, column: str) -> int | None:
        """Returns a decimal or hexadecimal cell, or None where `text` does, or where ibdiagnet could not read it."""
        cell = self.text(column)
        if cell is None or cell == "ERR":
            return None
        if not (found := _NUMBER.fullmatch(cell)):
            raise bad_line(self.line, f"{column} in {self.table} is not a number", cell)
        return int(found[1], 16) if found[1] else int(found[2])

    def guid(self, column: str = "NodeGUID") -> str:
        try:
            return normal_guid(self.text(column) or "")
        except InputError as error:
            raise bad_line(self.line, f"{column} in {self.table}: {error}") from None

    def port(self, column: str = "PortNum") -> int:
        number = self.number(column)
        if number is None or not 0 <= number <= 255:
            raise bad_line(self.line, f"{column} in {self.table} is not a port number", self.text(column) or "")
        return number


class Database:
    """The tables of one db_csv. Each is parsed only when it is asked for, since most are large and of no use here."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._spans: dict[str, tuple[int, int, int]] = {}  # the number of the START line, and the table's offsets
        line, counted, stop = 1, 0, 0
        while found := TABLE_START.search(text, stop):
            line, counted = line + text.count("\n", counted, found.start()), found.start()
            stop = text.find(f"\nEND_{found[1]}", found.end())
            if stop < 0:
                raise bad_line(line, f"the table {found[1]} has no end, so the file is cut short")
            if found[1] == "NODES" and "NODES" in self._spans:
                raise bad_line(line, "the table NODES comes twice, so the file joins several runs of ibdiagnet")
            self._spans[found[1]] = (line, found.end() + 1, stop)
        if not self._spans:
            raise bad_line(1, "expected ibdiagnet's db_csv, which has lines such as START_NODES")

    def __contains__(self, table: str) -> bool:
        return table in self._spans

    def __iter__(self) -> Iterator[str]:
        return iter(self._spans)

    def rows(self, table: str) -> Iterator[Row]:
        """Yields a table's rows, and nothing if the file has no such table."""
        first, start, stop = self._spans.get(table, (0, 0, 0))
        heading: list[str] = []
        columns: dict[str, int] = {}
        for number, line in enumerate(self._text[start:stop].split("\n"), first + 1):
            if not line.strip() or line.startswith("#"):
                continue
            cells = _cells(number, line)
            if not heading:
                heading, columns = cells, {_key(name): place for place, name in enumerate(cells)}
            elif len(cells) < len(heading):
                raise bad_line(number, f"a row of {table} has {len(cells)} of its {len(heading)} columns", line)
            else:
                yield Row(number, table, columns, cells)


def _cells(number: int, line: str) -> list[str]:
    # Each line is parsed alone, so that a stray quote in a description cannot swallow the rows after it.
    try:
        return next(csv.reader([line]))
    except csv.Error as error:
        raise bad_line(number, str(error)) from None
