"""Finds mlxlink's output in a log, for any number of ports, whole or in part. `formats.mlxlink` parses its fields."""

from __future__ import annotations

import json
import re

from netmon.base.errors import InputError
from netmon.formats import cable_values, mlxlink
from netmon.formats.logs.tools.base import Parser
from netmon.model.report import PcieLink
from netmon.model.tools import MAX_ITEMS, ListedCable, PciDevice, ToolOutput

_PREFIX = r"(?:\[[^\]]{1,80}\] |\S{1,64}[Z:] ){0,2}"  # A logger puts a time or a name first.
_FIELD = re.compile(_PREFIX + r"([A-Z][\w ()\[\].,/-]{1,50}?) ?: (.*)")
_COMMAND = re.compile(r"\bm(?:lx|st)link\b.*? (?:-d|--device)[ =]?(\S{1,80})(?:.* (?:-p|--port)[ =]?(\S{1,12}))?")
_JSON_START = re.compile(r'\{\s*"(?:result|status)"\s*:')
_JSON_FIELD = re.compile(r'"([A-Z][^"\n]{1,50})" ?: ?"([^"\n]{0,200})"')
_PCIE_SPEED, _PCIE_WIDTH = "Link Speed Active (Enabled)", "Link Width Active (Enabled)"
# Other tools print no such fields. A port's output starts anew where one of these, or its state, comes again.
_OWN = ("Status Opcode", "Raw Physical BER", "Effective Physical BER", "Rx Power Current [dBm]", _PCIE_SPEED)
_MAX_FIELDS = 300


class Mlxlink(Parser):
    marks = ("Operational Info", *_OWN)

    def __init__(self, output: ToolOutput) -> None:
        super().__init__(output)
        self._fields: dict[str | None, dict[str, str]] = {}
        self._names: dict[str | None, str] = {}

    def piece(self, text: str) -> None:
        end = 0
        for start in _JSON_START.finditer(text):
            if start.start() < end:
                continue
            try:
                _, end = json.JSONDecoder().raw_decode(text, start.start())
                self._add(None, mlxlink.json_fields(text[start.start() : end]))
            except (ValueError, InputError, RecursionError):  # People paste only the start of it.
                following = _JSON_START.search(text, start.start() + 1000)
                end = following.start() if following else len(text)
                self._add(None, dict(reversed(_JSON_FIELD.findall(text, start.start(), end))))

    def line(self, host: str | None, line: str) -> None:
        if max(len(self._fields), len(self._names)) > MAX_ITEMS:
            return
        if "link " in line and (found := _COMMAND.search(line[:300])):
            self._close(host)
            self._names[host] = "/".join(filter(None, found.groups()))
        elif line.endswith("Operational Info"):
            self._close(host)
        elif found := _FIELD.match(line[:400]):
            if found[1] in (*_OWN, "State") and found[1] in self._fields.get(host, ()):
                self._close(host)
            if len(fields := self._fields.setdefault(host, {})) < _MAX_FIELDS:
                fields.setdefault(found[1], found[2])

    def end(self) -> None:
        for host in list(self._fields):
            self._close(host)

    def _close(self, host: str | None) -> None:
        self._add(host, self._fields.pop(host, {}))

    def _add(self, host: str | None, fields: dict[str, str]) -> None:
        if _PCIE_SPEED in fields:
            now, best = (*map(int, re.findall(r"Gen ?(\d)", fields[_PCIE_SPEED])), None, None)[:2]
            width, widest = (*map(int, re.findall(r"(\d\d?)X", fields.get(_PCIE_WIDTH, ""))), None, None)[:2]
            link = PcieLink(generation=now, max_generation=best, width=width, max_width=widest)
            self._output.pci.add(host, "mlxlink", PciDevice(self._names.pop(host, None), "adapter", link))
        elif any(name in fields for name in _OWN) or {"State", "FEC"} <= fields.keys():
            state, downs = cable_values.name(fields.get("State")), cable_values.count(fields.get("Link Down Counter"))
            cable = ListedCable(self._names.pop(host, None), mlxlink.reading_of(fields), state, downs)
            self._output.cables.add(host, cable.name or "", cable)
