"""Reads a plan in whichever format its file has."""

from __future__ import annotations

from pathlib import Path

from netmon.base.errors import InputError
from netmon.base.text import file_name, read_bytes, read_text, to_text
from netmon.formats.ibdiagnet.folder import cabling_file
from netmon.formats.inputs import naming
from netmon.formats.plans import dot, netbox, tables, topo, workbook
from netmon.formats.topology import format_of
from netmon.topology.plan import Plan, PlannedCable, cables_of

_MARKED_FORMATS = ((netbox.MARK, netbox.parse_netbox), (dot.MARK, dot.parse_dot), (topo.MARK, topo.parse_topo))
_OLD_EXCEL_START = b"\xd0\xcf\x11\xe0"


def read_plan(path: Path, adapter_names: Path | None = None) -> Plan:
    names = {}
    if adapter_names:
        text = read_text(adapter_names)
        with naming(adapter_names):
            names = tables.parse_adapter_names(text)
    data = read_bytes(path := cabling_file(path))
    with naming(path):
        if not (cables := parse_plan(data)):
            raise InputError("the plan lists no cable")
    return Plan(file_name(path), cables, names)


def parse_plan(data: bytes) -> list[PlannedCable]:
    if data.startswith(workbook.ZIP_START):
        return workbook.parse_workbook(data)
    if data.startswith(_OLD_EXCEL_START):
        raise InputError("this workbook is in Excel's old format, or has a password; save it as XLSX or CSV")
    text = to_text(data)
    if known := format_of(text):
        topology = known.parse(text)
        if not topology.has_ports:
            raise InputError("Slurm's topology.conf shows no cables, so it cannot be a plan")
        return cables_of(topology)
    for mark, parse in _MARKED_FORMATS:
        if mark.search(text):
            return parse(text)
    if (cables := tables.parse_csv(text)) is None:
        raise InputError(
            f"expected a topology, a .topo or DOT file, NetBox's cables, or a table with {tables.HEADINGS}"
        )
    return cables
