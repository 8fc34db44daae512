"""Parses ibdiagnet's listings of the cabling: the files lst, net_dump and net_dump_ext."""

from __future__ import annotations

import re

from netmon.formats.ibdiagnet.cabling import FORMAT, SOURCE
from netmon.formats.inputs import bad_line, numbered_lines
from netmon.formats.topology import TopologyFormat
from netmon.formats.wiring import NodeType, Wiring
from netmon.model.links import LANE_GBPS, normal_guid
from netmon.topology.graph import End, Topology

_HEX = "[0-9a-fA-F]"
_TYPES: dict[str, NodeType] = {"SW": "switch", "CA": "adapter", "RT": "router"}
_SPEEDS = {f"{gbps:g}": name for name, gbps in LANE_GBPS.items() if name != "FDR10"} | {"FDR10": "FDR10"}

# { SW Ports:41 SystemGUID:a0 NodeGUID:a0 PortGUID:a0 VenID:02c9 DevID:d2f2 Rev:a0 {leaf1} LID:00b6 PN:0c } { CA ...
_LST_START = re.compile(r"^[ \t]*\{ (?:SW|CA|RT)\S* Ports:", re.MULTILINE)
_LST_END = (
    rf"\{{ (SW|CA|RT)\S* Ports:({_HEX}{{1,2}}) \S+ NodeGUID:({_HEX}{{1,16}}) PortGUID:({_HEX}{{1,16}}) \S+ "
    rf"DevID:({_HEX}{{1,4}}){_HEX}* \S+ \{{(.{{0,200}}?)\}} LID:({_HEX}{{1,4}}) PN:({_HEX}{{1,2}}) \}}"
)
_LST_LINE = re.compile(rf"{_LST_END} {_LST_END} PHY=(\S+) LOG=\S+ SPD=(\S+)")
# "leaf1", Mellanox, 0xb0cf0e0300e5b940, LID 24
_DUMP_SWITCH = re.compile(rf'^"(.*)", [^,\n]*, 0x({_HEX}{{1,16}}), LID (\d{{1,5}})[ \t]*$', re.MULTILINE)
_EXT_START = re.compile(r"^Ty +: # +: #IB\b", re.MULTILINE)
_LID_AND_MORE = re.compile(r"(\d{1,5}) *\((.*?) *\)")


def _rate(width: str, speed: str) -> tuple[int | None, str | None]:
    found = re.fullmatch(r"(\d{1,2})x", width)
    return int(found[1]) if found else None, _SPEEDS.get(speed)


def _check_whole(text: str) -> None:
    """These files list a cable only once, or an adapter only as a neighbour, so only their last line shows a cut."""
    if "# File created at" in text and "# File closed at" not in text:
        raise bad_line(text.count("\n") + 1, "the closing line is missing, so the file is cut short")


def parse_lst(text: str) -> Topology:
    _check_whole(text)
    wiring = Wiring()
    for number, line in numbered_lines(text):
        if not line.startswith("{"):
            continue
        if not (found := _LST_LINE.match(line)):
            raise bad_line(number, "a link's line is damaged", line)
        near, far = (_lst_end(wiring, number, found.groups()[start : start + 8]) for start in (0, 8))
        wiring.connect_both(number, near, far, *_rate(found[17], found[18]))
    return wiring.topology(SOURCE)


def _lst_end(wiring: Wiring, number: int, fields: tuple[str, ...]) -> End:
    type_, port_count, node_guid, port_guid, device_id, description, lid, port = fields
    end = End(normal_guid(node_guid if type_ == "SW" else port_guid), int(port, 16))
    wiring.add(number, _TYPES[type_], end, description, int(lid, 16), normal_guid(node_guid))
    if switch := wiring.switches.get(end.guid):
        switch.device_id, switch.port_count = int(device_id, 16) or None, int(port_count, 16)
    return end


class _Row(dict[str, str]):
    """A line's cells by their headings. The last is a description, which may itself hold colons."""

    def __init__(self, number: int, headings: list[str], line: str) -> None:
        cells = [cell.strip() for cell in line.split(":", len(headings) - 1)]
        if not headings or len(cells) < len(headings):
            raise bad_line(number, "a port's line is damaged", line)
        super().__init__(zip(headings, cells, strict=True))
        self.line, self.description = number, cells[-1].removeprefix('"').removesuffix('"')

    def __missing__(self, heading: str) -> str:
        raise bad_line(self.line, f"there is no column {heading}")

    def match(self, heading: str, pattern: str | re.Pattern[str]) -> re.Match[str]:
        if not (found := re.fullmatch(pattern, self[heading])):
            raise bad_line(self.line, f"the column {heading} is damaged", self[heading])
        return found

    def guid(self, heading: str) -> str:
        return normal_guid(self.match(heading, rf"0x{_HEX}{{1,16}}")[0])

    def port(self, heading: str) -> int:
        """Returns the last number, since an adapter's port is labelled with its PCI address: B184D0F0/0/0/1."""
        return int(self.match(heading, r"(?:.*/)?(\d{1,3})")[1])


def _count_port(wiring: Wiring, end: End) -> None:
    if switch := wiring.switches.get(end.guid):
        switch.port_count = max(switch.port_count or 0, end.port)


def parse_net_dump(text: str) -> Topology:
    _check_whole(text)
    wiring, guid = Wiring(), ""
    headings: list[str] = []
    rows: dict[End, _Row] = {}
    for number, line in numbered_lines(text):
        if found := _DUMP_SWITCH.match(line):
            guid = wiring.add(number, "switch", End(normal_guid(found[2]), 0), found[1], int(found[3])).guid
        elif re.match(r"# +: IB#", line):
            headings = [cell.strip() for cell in line.split(":")]
        elif guid and not line.startswith("#"):
            row = _Row(number, headings, line)
            rows[End(guid, row.port("IB#"))] = row
    by_label = {(end.guid, row["#"]): end for end, row in rows.items()}
    for near, row in rows.items():
        _count_port(wiring, near)
        if not row["Neighbor Guid"]:
            continue
        if (guid := row.guid("Neighbor Guid")) not in wiring.switches:
            lid = int(row.match("NLID", r"\d{0,5}")[0] or 0)
            far = wiring.add(row.line, "adapter", End(guid, row.port("N#")), row.description, lid)
            wiring.connect_both(row.line, near, far, *_rate(row["LWA"], row["LSA"]))
        elif (guid, row["N#"]) in by_label:
            wiring.connect(row.line, near, by_label[guid, row["N#"]], *_rate(row["LWA"], row["LSA"]))
        else:
            raise bad_line(row.line, f"the far end, port {row['N#'][:20]} of {guid}, has no line of its own")
    return wiring.topology(SOURCE)


def parse_net_dump_ext(text: str) -> Topology:
    """This file names a far end by its LID, so it shows the cabling only after a subnet manager has run."""
    _check_whole(text)
    wiring = Wiring()
    headings: list[str] = []
    rows: dict[End, _Row] = {}
    by_label: dict[tuple[int, str], End] = {}
    for number, line in numbered_lines(text):
        if _EXT_START.match(line):
            headings = [cell.strip() for cell in line.split(":")]
        elif headings and line[:2] in _TYPES:
            row = _Row(number, headings, line)
            end, lid = End(row.guid("GUID"), row.port("#IB")), int(row.match("LID", _LID_AND_MORE)[1])
            if by_label.setdefault((lid, row["#"]), end) != end:
                raise bad_line(number, f"two devices have the LID {lid}, so this file does not show the cabling")
            rows[wiring.add(number, _TYPES[line[:2]], end, row.description, lid)] = row
            _count_port(wiring, end)
    for near, row in rows.items():
        if row["Conn LID (#)"]:
            far_lid, label = row.match("Conn LID (#)", _LID_AND_MORE).groups()
            if (far := by_label.get((int(far_lid), label))) is None:
                raise bad_line(row.line, f"the far end, port {label[:20]} at LID {far_lid}, has no line of its own")
            wiring.connect(row.line, near, far, *_rate(row["LWA"], row["LSA"]))
    return wiring.topology(SOURCE)


LST_FORMAT = TopologyFormat(FORMAT.name, _LST_START, parse_lst)
NET_DUMP_FORMAT = TopologyFormat(FORMAT.name, _DUMP_SWITCH, parse_net_dump)
NET_DUMP_EXT_FORMAT = TopologyFormat(FORMAT.name, _EXT_START, parse_net_dump_ext)
