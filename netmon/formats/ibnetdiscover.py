"""Parses the output of `ibnetdiscover`, in its default layout and with `-p`, and writes the default layout."""

from __future__ import annotations

import re
from typing import NamedTuple

from netmon.formats.inputs import bad_line, numbered_lines
from netmon.formats.pastes import Wrappable
from netmon.formats.topology import TopologyFormat
from netmon.formats.wiring import NodeType, Wiring
from netmon.model.links import normal_guid
from netmon.topology.graph import Adapter, End, Topology

_HEX = r"[0-9a-fA-F]{1,16}"
_TYPES: dict[str, NodeType] = {"S": "switch", "H": "adapter", "C": "adapter", "R": "router"}
_SHARP_DEVICE_ID = 0xCF09

# Switch  65 "S-0002c90300000a10"   # "MF0;leaf1:MQM9701/U1" enhanced port 0 lid 3 lmc 0
RECORD_START = re.compile(r'^[ \t]*(?:Switch|Ca|Rt)[ \t]+\d+[ \t]+"', re.MULTILINE)
_RECORD = re.compile(rf'(Switch|Ca|Rt)\s+(\d{{1,3}})\s+"[SHR]-({_HEX})"(.*)')
# [1]  "H-0002c90300000b20"[1](0002c90300000b20)   # "gpu01 mlx5_5" lid 41 4xNDR
# [1](0002c90300000b20)  "S-0002c90300000a10"[1]   # lid 41 lmc 0 "MF0;leaf1:MQM9701/U1" lid 3 4xNDR
# ibdiagnet puts a label first, as in [1](1/1/1) or [1](B134D0F0/0/0/1)(0002c90300000b20). A lone label may pass for a
# GUID, which does no harm, since a switch port's is not used.
_LABEL = r"(?:\([\w/]{1,40}\))??"
_PORT_NUMBER = rf"\[(\d{{1,3}})\](?:\[ext \d+\])?{_LABEL}(?:\s*\(({_HEX})\))?"
_PORT = re.compile(rf'{_PORT_NUMBER}\s*"([SHR])-({_HEX})"{_PORT_NUMBER}\s*(#.*)?')
# The lookahead skips a shell's job notices, such as "[1]+ Done".
_PORT_START = re.compile(r"\[\d+\](?!\s*[+-]?\s*(?:Done|Exit|\d+$))")
_DEVICE_ID = re.compile(r"devid=0x([0-9a-fA-F]{1,4})\b")
_LID = re.compile(r"\blid (\d{1,5})\b")
_RATE = re.compile(r"\b(\d{1,2})x([A-Z]DR(?:10)?)\b")

# CA    41  1 0x0002c90300000b20 4x EDR - SW     3 12 0x0002c90300000a10 ( 'gpu01 HCA-1' - 'leaf1' )
# SW     3 30 0x0002c90300000a10 4x SDR                                    'leaf1'
PORTS_START = re.compile(r"^[ \t]*(?:SW|CA|RT)[ \t]+\d", re.MULTILINE)
_END = rf"(SW|CA|RT)\s+(\d{{1,5}})\s+(\d{{1,3}})\s+0x({_HEX})"
_PORTS_LINE = re.compile(rf"{_END}\s+(?:(\d{{1,2}})x|\?+)\s+(\S+)\s+(?:-\s+{_END}\s+\(\s*'(.*?)' - '(.*)'\s*\)|'(.*)')")


class _Record(NamedTuple):
    number: int
    type_: NodeType
    guid: str
    description: str
    device_id: int | None
    ports: list[tuple[int, re.Match[str]]]


def parse_records(text: str) -> Topology:
    """Parses the default layout. A missing line is an error, because this layout always lists a whole fabric."""
    wiring = Wiring()
    records = _records(text, wiring)
    links = []
    for record in records:
        for number, found in record.ports:
            before, _, after = _split_comment(found[7] or "")
            guid = record.guid if record.type_ == "switch" else normal_guid(found[2] or record.guid)
            near = End(guid, int(found[1]))
            wiring.add(number, record.type_, near, record.description, _lid(before), record.guid)
            if record.device_id == _SHARP_DEVICE_ID and guid in wiring.adapters:
                wiring.adapters[guid].kind = "sharp"
            links.append((number, record.guid, near, found, _RATE.search(after)))
    # A port is found by its node's GUID, since old versions do not print the port's own.
    ends = {(node_guid, near.port): near for _, node_guid, near, _, _ in links}
    for number, _, near, found, rate in links:
        far_guid, far_port = normal_guid(found[4]), int(found[5])
        far = ends.get((far_guid, far_port))
        if far is None:
            raise bad_line(number, f"port {far_port} of {far_guid} has no line of its own, so the text is cut short")
        wiring.connect(number, near, far, int(rate[1]) if rate else None, rate[2] if rate else None)
    for record in records:
        if not record.ports:
            raise bad_line(
                record.number, f"{record.guid} has no port lines: the text is cut short, or its link is down"
            )
    for number, problem in wiring.faults():
        raise bad_line(number, problem)
    return wiring.topology("ibnetdiscover")


def _records(text: str, wiring: Wiring) -> list[_Record]:
    records: list[_Record] = []
    device_id = None
    for number, line in numbered_lines(text):
        if line.count('"') == 3 and (_PORT_START.match(line) or RECORD_START.match(line)):
            raise bad_line(number, "the line ends inside a name, so it is wrapped or cut short", line)
        if _PORT_START.match(line):
            found = _PORT.fullmatch(line)
            if not found or not records:
                raise bad_line(number, "a port's line is damaged" if records else "a port belongs to no node", line)
            records[-1].ports.append((number, found))
        elif RECORD_START.match(line):
            found = _RECORD.fullmatch(line)
            if not found:
                raise bad_line(number, "a node's line is damaged", line)
            _, description, after = _split_comment(found[4])
            record = _Record(number, _TYPES[line[0]], normal_guid(found[3]), description, device_id, [])
            if record.type_ == "switch":
                wiring.add(number, "switch", End(record.guid, 0), description, _lid(after))
                switch = wiring.switches[record.guid]
                switch.device_id, switch.port_count = device_id or None, int(found[2])
            records.append(record)
            device_id = None
        elif found := _DEVICE_ID.match(line):
            device_id = int(found[1], 16)
    return records


def _split_comment(comment: str) -> tuple[str, str, str]:
    """Returns the text before, inside and after the quotes. A description may itself contain quotes."""
    before, quote, rest = comment.partition('"')
    if not quote:
        return comment, "", comment
    inside, _, after = rest.rpartition('"')
    return before, inside, after


def _lid(text: str) -> int | None:
    found = _LID.search(text)
    return int(found[1]) if found else None


def parse_ports(text: str) -> Topology:
    """Parses the `-p` layout. Missing lines are only noted in `gaps`, because people filter this layout with grep."""
    wiring = Wiring()
    for number, line in numbered_lines(text):
        if not PORTS_START.match(line):
            continue
        found = _PORTS_LINE.fullmatch(line)
        if not found:
            raise bad_line(number, "expected a port of `ibnetdiscover -p`, with its names in single quotes", line)
        near = _add_end(wiring, number, found.group(1, 2, 3, 4), found[11] or found[13] or "")
        if found[7]:
            far = _add_end(wiring, number, found.group(7, 8, 9, 10), found[12])
            wiring.connect(number, near, far, int(found[5]) if found[5] else None, found[6])
    return wiring.topology("ibnetdiscover")


def _add_end(wiring: Wiring, number: int, fields: tuple[str, ...], description: str) -> End:
    type_, lid, port, guid = fields
    return wiring.add(number, _TYPES[type_[0]], End(normal_guid(guid), int(port)), description, int(lid))


def format_records(topology: Topology) -> str:
    """Returns the topology in the default layout, sorted so that the same fabric always gives the same text."""
    lines = []
    for guid, switch in sorted(topology.switches.items()):
        lines += ["", f"devid=0x{switch.device_id or 0:x}", f"switchguid={guid}({guid[2:]})"]
        count = switch.port_count or max(topology.cabled_ports(guid), default=0)
        lines.append(f'Switch\t{count} "S-{guid[2:]}"\t\t# "{switch.description}" port 0 lid {switch.lid or 0}')
        lines += [f"[{port}]\t{_far_text(topology, End(guid, port), '')}" for port in topology.cabled_ports(guid)]
    for guid, adapter in sorted(topology.adapters.items()):
        lines += ["", f"devid=0x{_SHARP_DEVICE_ID:x}"] if adapter.kind == "sharp" else [""]
        type_ = "Rt" if adapter.kind == "router" else "Ca"
        lines.append(f'{type_}\t{adapter.port} {_node_text(adapter)}\t\t# "{adapter.description}"')
        lines.append(f"[{adapter.port}]({guid[2:]})\t{_far_text(topology, adapter.end, f'lid {adapter.lid or 0} ')}")
    return "\n".join(lines[1:]) + "\n"


def _node_text(adapter: Adapter) -> str:
    return f'"{"R" if adapter.kind == "router" else "H"}-{(adapter.node_guid or adapter.guid)[2:]}"'


def _far_text(topology: Topology, near: End, own_lid: str) -> str:
    far, cable = topology.peer(near), topology.cable(near)
    assert far and cable
    node = topology.switches.get(far.guid) or topology.adapters[far.guid]
    if isinstance(node, Adapter):
        name = f"{_node_text(node)}[{far.port}]({far.guid[2:]})"
    else:
        name = f'"S-{far.guid[2:]}"[{far.port}]'
    rate = f"{cable.lanes}x{cable.speed}" if cable.lanes and cable.speed else "???"
    return f'{name}\t\t# {own_lid}"{node.description}" lid {node.lid or 0} {rate}'


_LONG_RECORDS = (
    Wrappable(r'Switch\s+\d+\s+"S-', r'" (?:\w+ )?port 0 lid \d+(?: lmc \d|$)'),
    Wrappable(r'(?:Ca|Rt)\s+\d+\s+"[HR]-', r'#\s+".*"'),
    Wrappable(r'\[\d+\]\S{0,60}\s+"[SHR]-', r'#\s+(?:lid \d+ (?:lmc \d )?)?".*" lid \d+ (?:\d+x[A-Z]DR|\S*\?\?\?)'),
)
_LONG_PORTS = (Wrappable(r"(?<!- )\b(?:SW|CA|RT) +\d+ +\d+ 0x\w{16} +[\d?]+x? ", _PORTS_LINE.pattern),)
RECORDS_FORMAT = TopologyFormat("the output of ibnetdiscover", RECORD_START, parse_records, _LONG_RECORDS)
PORTS_FORMAT = TopologyFormat("the output of ibnetdiscover", PORTS_START, parse_ports, _LONG_PORTS)
