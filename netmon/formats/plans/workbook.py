"""Reads a plan from an XLSX workbook. Each sheet with a plan's headings is a part of it."""

from __future__ import annotations

import datetime
import io
import warnings
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import closing

from netmon.base.errors import DamagedError, InputError, TooLargeError
from netmon.formats.plans.tables import HEADINGS, parse_rows
from netmon.topology.plan import PlannedCable

ZIP_START = b"PK\x03\x04"
_MAX_UNPACKED_BYTES = 128 << 20
_MAX_COLUMNS, _MAX_ROWS = 64, 1 << 20  # No workbook of Excel's has more rows.
_DATE = "\0date"


def parse_workbook(data: bytes) -> list[PlannedCable]:
    try:
        sheets = _sheets(data)
    except InputError:
        raise
    except Exception as error:  # noqa: BLE001 (openpyxl passes on whatever its ZIP and XML readers raise)
        raise DamagedError(f"this is not an XLSX workbook, or it is damaged: {str(error)[:200]}") from None
    if all(own is None for own in sheets):
        raise InputError(f"no sheet has {HEADINGS}")
    cables = [cable for own in sheets for cable in own or ()]
    if dated := next((cable for cable in cables if _DATE in (cable.a.port, cable.b.port)), None):
        raise InputError(f"{dated.origin}: a port such as 1/2 was saved as a date; format its column as text")
    return cables


def _sheets(data: bytes) -> list[list[PlannedCable] | None]:
    import openpyxl

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
            raise TooLargeError(f"the workbook unpacks to more than {_MAX_UNPACKED_BYTES >> 20} MiB")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It warns of styles and extensions, which a plan does not need.
        with closing(openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)) as book:
            # The bounds are given because some programs write a wrong size into a sheet.
            return [
                _sheet(own.title, own.iter_rows(1, _MAX_ROWS, 1, _MAX_COLUMNS, values_only=True))
                for own in book.worksheets
            ]


def _sheet(title: str, rows: Iterable[Sequence[object]]) -> list[PlannedCable] | None:
    filled = ((number, row) for number, row in enumerate(rows, 1) if any(row))
    return parse_rows((f"sheet {title}, row {number}", list(map(_text, row))) for number, row in filled)


def _text(value: object) -> str:
    return "" if value is None else _DATE if isinstance(value, datetime.date) else str(value)
