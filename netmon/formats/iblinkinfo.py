"""Parses the output of `iblinkinfo`, in its default layout and with `-l`."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import NamedTuple

from netmon.formats.inputs import bad_line, numbered_lines
from netmon.formats.pastes import Wrappable
from netmon.formats.topology import TopologyFormat
from netmon.formats.wiring import NodeType, Wiring
from netmon.model.links import normal_guid
from netmon.topology.graph import End, Topology

# Switch: 0x0002c90300000a10 MF0;leaf1:MSB7700/U1:
#        3   12[  ] ==( 4X      25.78125 Gbps Active/  LinkUp)==>       4    1[  ] "gpu01 HCA-1" ( )
# With -l there are no headings; a line starts with a GUID and a quoted name, and the far end has a GUID too.
LINK_START = re.compile(r"\] ==\(")
_GUID = r"0x[0-9a-fA-F]{1,16}"
_HEADING = re.compile(rf"(?:Switch:? ({_GUID})|(CA|Router):) ?(.*):")
# ibdiagnet's copy may put a label in place of a port's number. An adapter's starts with its PCI address.
_LABEL = re.compile(r"\d/\d{1,3}\[[ \d]*\]")
_PORT = r"(\d{1,5})\s+(?:B\d{1,3}D\d{1,2}F\d/\d/)?(\d{1,3})\[[ \d]*\]"
_NEAR = re.compile(rf'(?:({_GUID})\s+(?:"(.*)"\s+)?)?{_PORT}')
_FAR = re.compile(rf'(?:({_GUID})\s+)?{_PORT}\s+"(.*)"\s*\(.*\)')
_NO_FAR = re.compile(r'\[ *\]\s+""\s*\(\s*\)|"Port not available"')
_RATE = re.compile(r"\s*(\d{1,2})X\s+([\d.]+) Gbps( \(FDR10\))?")
_SPEEDS = {
    "2.5": "SDR",
    "5.0": "DDR",
    "10.0": "QDR",
    "14.0625": "FDR",
    "25.78125": "EDR",
    "53.125": "HDR",
    "106.25": "NDR",
    "212.5": "XDR",
}


class _Side(NamedTuple):
    guid: str
    lid: int
    port: int
    description: str


class _Row(NamedTuple):
    number: int
    type_: NodeType | None  # None with -l, which does not print the type
    near: _Side
    far: _Side | None
    lanes: int | None
    speed: str | None


def parse(text: str) -> Topology:
    rows = _rows(text)
    # The default layout names a far end by LID alone, and before a subnet manager has run every LID is 0.
    mirrored = {(row.near[1:], row.far[1:]): row.near.guid for row in rows if row.far}
    by_lid = {row.near.lid: row.near.guid for row in rows if row.near.lid}
    for index, row in enumerate(rows):
        if row.far and not row.far.guid:
            guid = mirrored.get((row.far[1:], row.near[1:])) or by_lid.get(row.far.lid)
            rows[index] = row._replace(far=row.far._replace(guid=guid or f"lid-{row.far.lid or -row.number}"))
    types = _types(rows)
    wiring = Wiring()
    for row in rows:
        ends = [
            wiring.add(row.number, types[side.guid], End(side.guid, side.port), side.description, side.lid)
            for side in (row.near, row.far)
            if side
        ]
        if row.far:
            wiring.connect(row.number, ends[0], ends[1], row.lanes, row.speed)
    return wiring.topology("iblinkinfo")


def _types(rows: list[_Row]) -> dict[str, NodeType]:
    """Returns the type of each node by GUID.

    Where no heading gives the type, it is inferred: an adapter has a GUID for each port, and a switch has one GUID for
    all its ports.
    """
    ports: dict[str, set[int]] = defaultdict(set)
    types: dict[str, NodeType] = {}
    for side in (side for row in rows for side in (row.near, row.far) if side):
        ports[side.guid].add(side.port)
        is_switch = len(ports[side.guid]) > 1 or side.port > 4 or side.description.startswith("MF0;")
        types[side.guid] = "switch" if is_switch else "adapter"
    return types | {row.near.guid: row.type_ for row in rows if row.type_}


def _rows(text: str) -> list[_Row]:
    rows = []
    heading = None
    for number, line in numbered_lines(text):
        if "==(" in line or ")==>" in line:
            rows.append(_row(number, line, heading))
        elif line.startswith(("Switch: ", "Switch 0x", "CA: ", "Router: ")):
            heading = _HEADING.fullmatch(line)
            if not heading:
                raise bad_line(number, "a node's heading is damaged", line)
    return rows


def _row(number: int, line: str, heading: re.Match[str] | None) -> _Row:
    left, _, rest = line.rpartition("==(")
    link, _, right = rest.partition(")==>")
    near, far, rate = _NEAR.fullmatch(left.strip()), _FAR.fullmatch(right.strip()), _RATE.match(link)
    if not near or not (far or _NO_FAR.fullmatch(right.strip())):
        if _LABEL.search(line):
            raise bad_line(number, "a port has a label and no number: give ibdiagnet2.ibnetdiscover instead", line)
        raise bad_line(number, "a port's line is damaged", line)
    type_: NodeType | None = None
    guid, description = near[1], near[2]
    if description is None:
        if heading is None or bool(guid) == bool(heading[1]):
            raise bad_line(number, "the heading of this port's node is missing", line)
        type_ = "switch" if heading[1] else "router" if heading[2] == "Router" else "adapter"
        guid, description = guid or heading[1], heading[3]
    return _Row(
        number,
        type_,
        _Side(normal_guid(guid), int(near[3]), int(near[4]), description.strip()),
        _Side(normal_guid(far[1]) if far[1] else "", int(far[2]), int(far[3]), far[4].strip()) if far else None,
        int(rate[1]) if rate else None,
        ("FDR10" if rate[3] else _SPEEDS.get(rate[2])) if rate else None,
    )


_LONG_LINES = (
    Wrappable(r"\d\[[ \d]*\] ==\(", rf"\)==>\s+(?:{_FAR.pattern}|{_NO_FAR.pattern})"),
    Wrappable(r"^(?:Switch: 0x|CA: )", r":\s*$"),
)
_LINE_START = re.compile(rf'^[ \t]*(?:Switch:? 0x|CA: .*:$|{_GUID} +".*\] ==\()', re.MULTILINE)
FORMAT = TopologyFormat("iblinkinfo", LINK_START, parse, _LONG_LINES, _LINE_START)
