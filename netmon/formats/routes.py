"""Parses and writes unicast forwarding tables, as `ibroute` and `dump_fts` print them."""

from __future__ import annotations

import re

from netmon.base.errors import InputError
from netmon.formats import pastes
from netmon.formats.inputs import bad_line, numbered_lines
from netmon.model.links import normal_guid
from netmon.topology.routes import MAX_UNICAST_LID, NO_ROUTE, Routes

# Unicast lids [0x0-0x91] of switch Lid 142 guid 0x0008f10500108c9e (leaf1):
# 0x0001 001 : (Channel Adapter portguid 0x0002c9030002da23: 'gpu01 HCA-1')
# 134 valid lids dumped
_START = "Unicast lids ["
_HEADING = re.compile(r"(0x[0-9a-fA-F]{1,4})-(0x[0-9a-fA-F]{1,4})\] of switch .{0,400}?guid (0x[0-9a-fA-F]{1,16})\b")
_ENTRY = re.compile(r"\n[ \t]*0x([0-9a-fA-F]{4})[ \t]+(\d{3})(?!\S)")
_ENTRY_LIKE = re.compile(r"\n[ \t]*0x[^\n]*")
_FOOTER = re.compile(r"\n[ \t]*(\d{1,6}) (?:valid )?lids dumped")
_TOOL_ERROR = re.compile(r"(?:iberror: |SubnGet\(\w{0,3}\) failed).{0,100}")
_LINE_START = re.compile(r"^[ \t]*Unicast lids \[", re.MULTILINE)
_LONG_LINES = (pastes.Wrappable(r"Unicast lids \[", r" guid 0x[0-9a-fA-F]{16}\b"),)
_MAX_TABLE_BYTES = 256 << 20


def parse_routes(text: str) -> Routes:
    """Returns the tables of any number of switches. An incomplete table is an error."""
    text = pastes.unwrapped(pastes.without_markup(text), _LONG_LINES)
    text = pastes.without_tool_errors(pastes.without_prefixes(text, [_LINE_START]))
    before, *tables = text.split(_START)
    if not tables:
        number, line = next(numbered_lines(text), (1, "the text is empty"))
        raise bad_line(number, "expected unicast tables from ibroute or dump_fts", line)
    routes, number, size = Routes(), before.count("\n") + 1, 0
    # Output is buffered and errors are not, so an error may stand anywhere.
    error = _TOOL_ERROR.search(text) if "iberror" in text or "SubnGet" in text else None
    for table in tables:
        one = _table(table, number, error[0] if error else "")
        size += sum(map(len, one.tables.values()))
        if size > _MAX_TABLE_BYTES:
            raise bad_line(number, "there are more tables than any subnet has")
        routes.update(one)
        number += table.count("\n")
    return routes


def _table(text: str, number: int, tool_error: str) -> Routes:
    def bad(offset: int, problem: str, line: str = "") -> InputError:
        return bad_line(number + text.count("\n", 0, offset + 1), problem, line)

    heading, footer = _HEADING.match(text), _FOOTER.search(text)
    if not heading:
        raise bad_line(number, "a table's heading is damaged", _START + text.partition("\n")[0])
    first, last = int(heading[1], 16), min(int(heading[2], 16), MAX_UNICAST_LID)
    ports = bytearray([NO_ROUTE]) * (last + 1)
    end = footer.start() if footer else len(text)
    entries = _ENTRY.findall(text, 0, end)
    # Some releases of ibroute ask for one block past the table's end, and fail in place of printing the last line.
    if not footer and not (tool_error and entries and int(entries[-1][0], 16) == last):
        problem = f"the table of {heading[3]} is cut short: no line says `lids dumped`"
        raise bad(len(text.rstrip()) - 1, problem, tool_error)
    count = int(footer[1]) if footer else len(_ENTRY_LIKE.findall(text))
    try:
        for lid, port in entries:
            ports[int(lid, 16)] = int(port)
    except (IndexError, ValueError):
        entries = []
    if len(entries) != count:
        for line in _ENTRY_LIKE.finditer(text, 0, end):
            entry = _ENTRY.match(line[0])
            if not entry or int(entry[1], 16) > last or int(entry[2]) > NO_ROUTE:
                raise bad(line.start(), "expected a LID of this table and a port", line[0])
        raise bad(end, f"the table of {heading[3]} should have {count} lines, and has {len(entries)}")
    guid = normal_guid(heading[3])
    return Routes({guid: bytes(ports)}, {guid: min(first, last)})


def format_routes(routes: Routes) -> str:
    """Returns the tables in the layout of `dump_fts -n`, which `parse_routes` reads back."""
    lines = []
    for guid, table in routes.tables.items():
        entries = [f"0x{lid:04x} {port:03d}" for lid, port in enumerate(table) if port != NO_ROUTE]
        lines.append(f"{_START}0x0-0x{max(len(table) - 1, 0):x}] of switch guid {guid} ():")
        lines += ["  Lid  Out   Destination", "       Port     Info", *entries, f"{len(entries)} valid lids dumped"]
    return "\n".join(lines) + "\n"
