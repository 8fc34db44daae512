"""Prints CSV that is safe to open in a spreadsheet. Names come from nodes, switches and jobs, and may be anything."""

from __future__ import annotations

import csv
import re
import sys
from collections.abc import Iterable, Sequence

from netmon.base.text import printable

Cell = str | float
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")  # Some spreadsheets also take the full-width signs.
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NUMBER_OR_DATE = re.compile(
    rf"[$(.]?\d[\d\s.,:/e+%)-]*(?:[ap]m)?|(?:\d+[-/ ]?)?{_MONTH}[-/ ]?\d[\d/ -]*|\d+[-/ ]?{_MONTH}|true|false",
    re.IGNORECASE,
)
_SHOWN_AS_TYPED = re.compile(r"[1-9]\d{0,10}(?: [1-9]\d*)*|0")  # Most job ids are such, and scripts want them plain.


def print_csv(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    print(",".join(headings))
    writer.writerows([_as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def _as_text(cell: str) -> str:
    """Puts an apostrophe before what a spreadsheet would run, or would turn into another number or a date."""
    cell = printable(cell)
    is_changed = _NUMBER_OR_DATE.fullmatch(cell.strip()) and not _SHOWN_AS_TYPED.fullmatch(cell)
    return f"'{cell}" if is_changed or _FORMULA.match(cell) else cell
