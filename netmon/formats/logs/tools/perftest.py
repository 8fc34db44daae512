"""Reads the tables of perftest: ib_write_bw, ib_read_lat and their like. `known.py` has its errors."""

from __future__ import annotations

import re

from netmon.formats.logs.sections import NUMBER
from netmon.formats.logs.tools.base import Parser
from netmon.model.tools import MAX_ITEMS, Perftest, ToolOutput

_TITLE = re.compile(r"\b(?:RDMA_)?(Write|Read|Send|Atomic)\w{0,9}( [\w ]{0,50}?)? (BW|Latency) (?:\w+ ){0,2}Test\b")
_SETTING = re.compile(r"\b(Device|Number of qps|Mtu|Link type|GID index|Dual-port) ?: (\w{1,60})")
_ADDRESS = re.compile(r"\b(local|remote) address: LID (\w{1,8})|\bGID: ([\da-f:]{20,80})")
_COLUMN = re.compile(r"#\w+|(?:BW |MsgRate |[\d.]{1,5}% )?\w{1,20} ?\[[\w/%]{1,9}\]|tps average")
_ROW = re.compile(rf"(?:^| )(\d{{1,12}}(?: {NUMBER}){{3,12}})$")
# Older releases print MB/sec, and also mean 2**20 bytes.
_GBPS = {"Gb/sec": 1.0, "MB/sec": 8 * 2**20 / 1e9, "MiB/sec": 8 * 2**20 / 1e9}
_JSON_FIELD = re.compile(rf'"?(MsgSize|MsgRate|t_typical)"?: ({NUMBER}),?$')
_FIGURES = ("BW average", "t_typical", "t_avg")
_MAX_SIZES, _MAX_REPEATS = 64, 256


class Tables(Parser):
    marks = ("BW average[", "t_avg[usec]", "BW Test", " Latency Test", "BW_average", "t_typical")

    def __init__(self, output: ToolOutput) -> None:
        super().__init__(output)
        self._tests: dict[str | None, Perftest] = {}
        # For the table that is open on a host, this has its number of columns, the figure's column and its unit.
        self._columns: dict[str | None, tuple[int, int, float]] = {}
        self._uses_gpu: set[str | None] = set()
        self._json_size = 0

    def line(self, host: str | None, line: str) -> None:
        if max(len(self._output.perftests), len(self._tests), len(self._uses_gpu)) > MAX_ITEMS:
            return
        if re.search(r"--use_(?:cuda|rocm)|initializing CUDA|allocated GPU buffer|Use (?:ROCm|CUDA) memory : ON", line):
            self._uses_gpu.add(host)
        if title := _TITLE.search(line):
            test = self._begin(host)
            test.verb, test.is_latency = title[1].lower(), title[3] == "Latency"
            test.is_bidirectional = "Bidirectional" in title[0]
        elif "#bytes" in line:
            self._heading(host, _COLUMN.findall(line[line.index("#bytes") :]))
        elif found := _JSON_FIELD.match(line):
            self._json(host, found[1], float(found[2]))
        elif host in self._columns:
            self._row(host, line)
        elif host in self._tests:
            self._setup(self._tests[host], line)

    def _begin(self, host: str | None) -> Perftest:
        """Both ends may print into one log, so a test that has no figure yet goes on."""
        self._columns.pop(host, None)
        if host in self._tests and not self._tests[host].figures:
            return self._tests[host]
        self._tests[host] = Perftest(host)
        self._output.perftests.append(self._tests[host])
        return self._tests[host]

    def _setup(self, test: Perftest, line: str) -> None:
        test.settings.update(_SETTING.findall(line))
        # RoCE has no LIDs. The local addresses come first, one for each queue pair.
        if (found := _ADDRESS.search(line)) and len(test.addresses) < MAX_ITEMS:
            test.addresses += [found[1]] * (found[1] == "remote") + [found[2] or found[3]]

    def _heading(self, host: str | None, columns: list[str]) -> None:
        name = next((column for figure in _FIGURES for column in columns if column.startswith(figure)), None)
        unit = name.rstrip("]").partition("[")[2] if name else ""
        if name is None or unit not in (*_GBPS, "usec"):
            return
        test = self._tests[host] if host in self._tests and host not in self._columns else self._begin(host)
        test.is_latency, test.uses_gpu = unit == "usec", test.uses_gpu or host in self._uses_gpu
        if "remote" in test.addresses:
            first = test.addresses.index("remote")
            shared = set(test.addresses[:first]) & set(test.addresses[first:])
            test.is_loopback = any(address.strip("0x:") for address in shared)
        self._uses_gpu.discard(host)
        self._columns[host] = len(columns), columns.index(name), _GBPS.get(unit, 1.0)

    def _row(self, host: str | None, line: str) -> None:
        count, column, scale = self._columns[host]
        cells = found[1].split() if (found := _ROW.search(line[-300:])) else []
        # A row may lack its last columns, but a cut must not have shortened the figure itself.
        if len(cells) > count or len(cells) < min(column + 2, count) or not cells[1].isdecimal():
            return
        self._add(host, int(cells[0]), float(cells[column]) * scale)

    def _json(self, host: str | None, name: str, value: float) -> None:
        """The file of --out_json gives no unit for its bandwidth, but its message rate is always in millions."""
        if name == "MsgSize":
            self._json_size = int(value)
        elif self._json_size:
            is_latency = name == "t_typical"
            test = self._tests.get(host)
            if test is None or self._json_size in test.figures:
                test = self._begin(host)
            test.is_latency = is_latency
            self._add(host, self._json_size, value if is_latency else value * self._json_size * 8 / 1e3)
            self._json_size = 0

    def _add(self, host: str | None, size: int, figure: float) -> None:
        figures = self._tests[host].figures
        if (size in figures or len(figures) < _MAX_SIZES) and len(figures.setdefault(size, [])) < _MAX_REPEATS:
            figures[size].append(figure)
