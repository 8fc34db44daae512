"""Reads a plan from the rows of a table: UFM's NDT, NVIDIA's P2P sheets, NetBox's exports, or a site's own sheet."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from netmon.base.errors import InputError
from netmon.base.text import printable
from netmon.topology.plan import PlannedCable, PlannedEnd

Rows = Iterable[tuple[str, Sequence[str]]]  # Each row comes with its place, such as "line 12".
Columns = tuple[int, int, int, int]  # These hold one end's device and port, and then the other's.

HEADINGS = "headings such as StartDevice, StartPort, EndDevice and EndPort"
_SIDES = (
    *(("start", "end"), ("a", "z"), ("a", "b"), ("from", "to"), ("1", "2"), ("local", "remote"), ("local", "peer")),
    *(("source", "destination"), ("source", "dest"), ("source", "target"), ("src", "dst"), ("src", "dest")),
    *(("", "remote"), ("", "peer")),
)
_DEVICE_WORDS = ("device", "devicename", "nodename", "node", "hostname", "host", "switch", "name", "")
_PORT_WORDS = ("port", "portname", "interface", "termination", "name")  # NetBox's side_a_name is a port.
_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES, _MOST_TITLE_CHARS = 200, 100_000


def _word(heading: str) -> str:
    return re.sub(r"[^a-z0-9]", "", heading[:100].lower().removeprefix("#fields:")).replace("side", "")


def _side_columns(words: list[str], side: str) -> tuple[int, int] | None:
    def places(names: Sequence[str]) -> Iterator[int]:
        return (words.index(word) for name in names for word in (side + name, name + side) if word and word in words)

    device = next(places(_DEVICE_WORDS), None)
    port = next((place for place in places(_PORT_WORDS) if place != device), None)
    return None if device is None or port is None else (device, port)


def find_columns(row: Sequence[str]) -> Columns | None:
    """Returns the columns of a plan if this row is its heading."""
    words = [_word(cell) for cell in row]
    if "hcaport" in words[1:]:  # NVIDIA's sheet repeats its headings: Rack, U, Name, HCA/Port, Rack, U, Name, Port.
        at = words.index("hcaport", 1)
        far_at = words.index("port", at + 2) if "port" in words[at + 2 :] else at + 4
        return at - 1, at, far_at - 1, far_at
    for near, far in _SIDES:
        if (a := _side_columns(words, near)) and (b := _side_columns(words, far)):
            return *a, *b
    return None


def parse_rows(rows: Rows) -> list[PlannedCable] | None:
    """Returns None if no row is a plan's heading. Titles, notes and ports that lead nowhere are passed over."""
    columns, heading, cables = None, [""], []
    for number, (origin, row) in enumerate(rows):
        if columns is None:
            if number > _MOST_TITLE_LINES:
                return None
            if columns := find_columns(row):
                heading = [_word(cell) for cell in _cells(row, columns)]
            continue
        a, a_port, b, b_port = cells = _cells(row, columns)
        if not ((a or a_port) and (b or b_port)) or (_word(a) == heading[0] and _word(b) == heading[2]):
            continue
        if not all(cells):
            raise InputError(f"{origin}: a cable needs two devices and two ports: {printable(', '.join(cells))[:120]}")
        cables.append(PlannedCable(PlannedEnd(a, a_port), PlannedEnd(b, b_port), origin))
    return cables if columns else None


def _cells(row: Sequence[str], columns: Columns) -> list[str]:
    cells = (" ".join(row[column].split()) if column < len(row) else "" for column in columns)
    # NetBox shows an empty cell as a dash, and a spreadsheet may save the port 7 as 7.0.
    return ["" if cell in ("-", "\u2014") else re.sub(r"^(\d+)[.,]0+$", r"\1", cell) for cell in cells]


def _csv_rows(text: str, delimiter: str, strict: bool = True) -> Rows:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    try:
        for row in reader:
            yield f"line {reader.line_num}", row
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}") from None


def parse_csv(text: str) -> list[PlannedCable] | None:
    """The delimiter is the one that splits some line into a plan's headings."""
    for delimiter in _DELIMITERS:
        head = islice(_csv_rows(text[:_MOST_TITLE_CHARS], delimiter, strict=False), _MOST_TITLE_LINES)
        if any(find_columns(row) for _, row in head):
            return parse_rows(_csv_rows(text, delimiter))  # Or a stray quote would silently swallow the rest.
    return None


def parse_adapter_names(text: str) -> dict[str, str]:
    """Parses NVIDIA's HCA mapping file, which has lines such as `1,mlx5_3` under the heading `port,hca-name`."""
    names = {}
    for origin, row in _csv_rows(text.replace(";", ",").replace("\t", ","), ","):
        cells = [cell.strip() for cell in row if cell.strip()]
        if len(cells) == 2 and re.fullmatch("[0-9]{1,3}", cells[0]):
            names[str(int(cells[0]))] = cells[1]
        elif cells and names:
            raise InputError(f"{origin}: expected a port's number and its adapter, such as 1,mlx5_0")
    if not names:
        raise InputError("expected lines with a port's number and its adapter, such as 1,mlx5_0")
    return names
