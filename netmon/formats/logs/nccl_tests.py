"""Reads the output of nccl-tests, as text in any column layout and as JSON (-J)."""

from __future__ import annotations

import math
import re
import statistics
from collections import Counter
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple

from netmon.base.errors import InputError
from netmon.formats.logs.base import Handler, LogFormat
from netmon.formats.logs.sections import NUMBER, Sections
from netmon.formats.pastes import Wrappable
from netmon.model.collectives import bus_factor
from netmon.model.logs import FAR_BELOW_RATIO, Cliff, Rate, Section, shown_setting

_PROGRAM = re.compile(
    r"(?<![A-Za-z_])(all_reduce|all_gather|reduce_scatter|alltoallv?|sendrecv|broadcast|reduce|scatter|gather|hypercube)"
    r"_perf"
)
#  Rank  0 Group  0 Pid 4321 on gpu01 device  0 [0000:1b:00] NVIDIA H100 80GB HBM3
# People replace the host with anything or nothing, and Markdown takes the `#` for a heading.
_RANK = re.compile(
    r"\bRank (\d{1,6}) (?:Group (\d{1,6}) )?(?:Pid (\S{0,20}) ?)?on (.{0,255}?) ?device (\d+ \[[^\]]{0,40}\]) ?(.*)"
)
_ALGORITHM = re.compile(r"(?:^|-x |\bexport |\benv |\$ |=\S{1,200} )NCCL_ALGO=[\"']?([\w,^]{1,40})")
_SRUN = re.compile(r"\bsrun (?:\S+ ){0,30}?(?:--nodes[= ]|-N ?)([1-9]\d{0,4}) .*(?:_perf|\\$)")
_TYPES = ("float", "double", "half", "int8", "int32", "int64", "f8e")
#   4294967296      33554432    double    none      -1  42949.7  100.00   93.75       0  42949.7  100.00   93.75    N/A
_ROW = re.compile(
    r"(?<![\w.:])(\d{1,18}) \d+ (?:u?int\d+|half|float|double|bfloat16|f8e\dm\d)(?: ([a-z]+))?(?: (.*))?$"
)
_CELL = re.compile(rf"-1|{NUMBER}|N/A?|inf|-?nan")
_NUMBER = re.compile(NUMBER)
_NCCL_PREFIX = re.compile(r"[A-Za-z][\w.-]{0,80}:\d+:\d+ \[\d+\] (?:\S+ )?$")
_TIMESTAMP = re.compile(r" \d{4}-\d\d-\d\d.*")
# A row is printed in three parts, and some launchers put their tag before each.
_TAG = re.compile(r"(\[[^][]{1,60}\](?:<\w+>)?:?|(?<!\S)\S{1,80}:) ?\d+ \d+ [a-z]")
_MAX_ROWS = 4096
_SMALL_BYTES, _HUGE_BYTES = 16 << 20, 1 << 30
SEPARATE_JOBS = "several processes each call themselves rank 0, so each ran alone and sent nothing to the others"
_DEEPER_THAN_DIPS_RATIO = 0.05
_ROUNDING = 0.0051  # of a figure with two decimals


class Device(NamedTuple):
    group: int
    host: str
    gpu: str  # its number and its PCI address
    process: str = ""


class Row(NamedTuple):
    algorithm_gbytes_per_s: float
    bus_gbytes_per_s: list[float]  # out of place, then in place
    reduces: bool
    root: int | None
    checked: list[bool]


@dataclass
class Table:
    name: str | None = None  # the collective, if nccl-tests prints it
    hint: str | None = None  # the collective, from a command line above the table
    columns: list[str] = field(default_factory=list)
    devices: dict[int, Device] = field(default_factory=dict)  # by rank
    rows: dict[int, Row] = field(default_factory=dict)  # by size
    ended: bool = False
    printed_bytes: int = 0  # the largest size with figures, whether or not they could be read
    figure_sum: float = 0.0  # over all rows, including those of a repeated size
    figure_count: int = 0
    follows_empty: bool = False  # The table before it had a heading and no row.
    averages: int = 0  # It has so many last lines.
    is_mixed: bool = False  # Several jobs printed into it at once.

    def add(self, size_bytes: int, row: Row) -> None:
        self.rows[size_bytes] = row
        self.figure_sum += sum(row.bus_gbytes_per_s)
        self.figure_count += len(row.bus_gbytes_per_s)
        if len(self.rows) > _MAX_ROWS:
            del self.rows[next(iter(self.rows))]

    def collective(self, ranks: int | None) -> str:
        """Returns the name of the collective. Older releases do not print it, so it is inferred from the rows."""
        return self.name or self._inferred(ranks) or self.hint or "unknown"

    def _inferred(self, ranks: int | None) -> str | None:
        row = max(self.rows.values(), key=lambda row: row.algorithm_gbytes_per_s)
        if row.algorithm_gbytes_per_s < 0.5 or ranks == 1:  # too few digits, or no traffic
            return None
        factor = row.bus_gbytes_per_s[0] / row.algorithm_gbytes_per_s
        if factor > 1.1:
            return "allreduce"
        if row.root is not None and row.root >= 0:
            return None if factor < 0.999 else "reduce" if row.reduces else "broadcast"
        # alltoall and sendrecv cannot check their in-place results.
        in_place_checked = row.checked[1] if row.checked[0] and len(row.checked) > 1 else None
        if ranks == 2 and factor > 0.9:
            return {True: "allreduce", False: "sendrecv", None: None}[in_place_checked]
        if row.reduces:
            if in_place_checked is None and ranks and ranks <= 256 and row.algorithm_gbytes_per_s > 10:
                in_place_checked = abs(factor - bus_factor("reducescatter", ranks)) < abs(factor - 1)
            return {True: "reducescatter", False: "sendrecv", None: None}[in_place_checked]
        if row.root is None and self.columns:
            return "alltoall" if "redop" in self.columns else "allgather"
        return {True: "allgather", False: "alltoall", None: None}[in_place_checked]

    def describe(self, section: Section) -> None:
        if self.is_mixed:
            section.notes.append(SEPARATE_JOBS)
        possible, listed = self._possible_ranks(), max(self.devices, default=-1) + 1
        # People shorten the list of ranks, in its middle or at its end.
        if self.devices and len(self.devices) == listed and not (possible and possible[0] > listed):
            # With NCCL_TESTS_SPLIT each group is a communicator of its own, and the figures are one group's.
            _place([device for device in self.devices.values() if device.group == self.devices[0].group], section)
        elif listed in possible and (gpus := self._gpus_per_node(listed)):
            section.ranks, section.job["gpus_per_node"] = listed, gpus
        if not self.rows:
            name = self.name or self.hint or "nccl-tests"
            lost = f"the rows of {name} are left out, wrapped or damaged: give the table as it was printed"
            section.notes.append(lost if self.ended or self.printed_bytes else f"{name} stops before its first result")
            return
        if not section.ranks and len(possible) == 1 and possible[0] >= max(listed, 2):
            section.ranks = possible[0]
        phase = self.collective(section.ranks)
        if not self.ended:
            name = "the table" if phase == "unknown" else phase
            section.notes.append(f"{name} has no last line, so it was cut short or did not finish")
        elif self.printed_bytes > max(self.rows):
            section.notes.append(f"the largest rows of {phase} are wrapped or damaged, and were left out")
        section.rates.append(self._rate(phase))

    def _gpus_per_node(self, ranks: int) -> int | None:
        """Returns the ranks of each node, if what is left of a shortened list fills the nodes in order."""
        numbers = {rank: device.gpu.partition(" ")[0] for rank, device in self.devices.items()}
        gpus = int(last) + 1 if (last := numbers[ranks - 1]).isdecimal() and len(last) < 3 else 1
        nodes = {(rank // gpus, device.host) for rank, device in self.devices.items()}
        is_regular = all(number == str(rank % gpus) for rank, number in numbers.items())
        is_regular &= len(nodes) == len(dict(nodes)) == len({host for _, host in nodes}) > 1
        return gpus if gpus > 1 and is_regular else None

    def _possible_ranks(self) -> range:
        """Returns the numbers of ranks that give every row's ratio of bus to algorithm bandwidth, if that tells any."""
        phase = self.collective(None) if self.rows else None
        if phase not in ("allreduce", "allgather", "reducescatter", "alltoall"):
            return range(0)
        scale, least, most = 2 if phase == "allreduce" else 1, 0.0, 1.0  # The bounds are on (ranks - 1) / ranks.
        for algorithm, (bus, *_), *_ in self.rows.values():
            if algorithm > 0.1 and max(algorithm, bus) < 1000:  # Larger figures have fewer decimals.
                least = max(least, (bus - _ROUNDING) / (algorithm + _ROUNDING) / scale)
                most = min(most, (bus + _ROUNDING) / (algorithm - _ROUNDING) / scale)
        return range(math.ceil(1 / (1 - least)), int(1 / (1 - most)) + 1) if least <= most < 1 else range(0)

    def _cliff(self) -> tuple[Cliff | None, bool]:
        """Returns a fall between sizes, and whether it lasts to the largest. A lasting one is preferred."""
        best_bytes, best, cliff, down = 0, 0.0, None, False
        for size, row in sorted(self.rows.items()):
            # Both halves of a row must agree. Among small sizes, NCCL's changes of protocol make dips on any fabric.
            ratio = FAR_BELOW_RATIO if size >= _SMALL_BYTES else _DEEPER_THAN_DIPS_RATIO
            low = best >= 0.1 and max(row.bus_gbytes_per_s) < ratio * best
            if low and not down:
                cliff = Cliff(best_bytes, best, size, row.bus_gbytes_per_s[0])
            down = low
            if min(row.bus_gbytes_per_s) > best:
                best_bytes, best = size, min(row.bus_gbytes_per_s)
        return cliff, down

    def _rate(self, phase: str) -> Rate:
        largest = max(self.rows)
        cliff, down = self._cliff()
        least_bytes = max(largest // 4.1, cliff.after_bytes if cliff and down else 0)
        top = [row.bus_gbytes_per_s[0] for size, row in sorted(self.rows.items()) if size >= least_bytes]
        smaller = [size for size in self.rows if size <= largest * 0.51]
        flat = down or (bool(smaller) and top[-1] <= 1.1 * self.rows[max(smaller)].bus_gbytes_per_s[0])
        figures = [figure for row in self.rows.values() for figure in row.bus_gbytes_per_s]
        return Rate(
            tool="nccl-tests",
            phase=phase,
            gbytes_per_s=statistics.median(top) if flat else top[-1],
            counts="bus",
            size_bytes=largest,
            large=largest >= _HUGE_BYTES * 0.99 or (flat and largest >= _SMALL_BYTES),
            average_gbytes_per_s=self.figure_sum / self.figure_count,
            peak_gbytes_per_s=max(figures),
            cliff=cliff,
        )


def _place(devices: list[Device], section: Section) -> None:
    """Counts the ranks and nodes. Containers and redacted logs give several nodes one name."""
    hosts, copies = list(dict.fromkeys(device.host for device in devices)), Counter(device[1:3] for device in devices)
    counted = section.nodes if len(hosts) == 1 else None  # by NCCL itself
    # Ranks that were allowed to share one GPU were started one after another.
    processes = {int(device.process) for device in devices if device.process.isdecimal()}
    if len(copies) == 1 and len(processes) == len(devices) and max(processes) - min(processes) < 2 * len(devices):
        counted = counted or 1
    section.ranks = len(devices)
    if len(copies) == len(devices) or counted or (len(copies) == len(hosts) > 1):
        section.hosts, section.nodes = list(filter(None, hosts)), counted or len(hosts)
        return
    # NCCL gives each rank a GPU of its own, so a GPU that is listed twice is on two nodes.
    nodes = sum(max(count for (name, _), count in copies.items() if name == host) for host in hosts[:1000])
    if len(copies) == 1:  # unless each rank sees only its own, as device 0
        section.notes.append(f"all {len(devices)} ranks list the same host and GPU, so its nodes cannot be counted")
    elif not len(devices) % nodes:
        section.job["gpus_per_node"] = len(devices) // nodes
        section.notes.append(
            f"its ranks list the same host and GPU more than once, so it is taken for {nodes} nodes that share a name"
        )


def _rate_fits(size_bytes: int, microseconds: str, gbytes_per_s: float) -> bool:
    time = float(microseconds) if re.fullmatch(NUMBER, microseconds) else 0
    return time > 0 and math.isclose(size_bytes / time / 1e3, gbytes_per_s, rel_tol=0.05, abs_tol=0.01)


def _program(text: str) -> str | None:
    found = _PROGRAM.search(text)
    return found[1].replace("_", "") if found else None


def _note_gpu(section: Section, name: str) -> None:
    section.versions["gpu"] = name[:80]
    if re.search(r"\bGB[23]00", name):
        section.signs["multi_node_nvlink"] = name[:80]


class Reader(LogFormat):
    names = ("nccl-tests",)
    long_lines = (
        Wrappable(r"\bRank +\d+ +(?:Group|Pid) ", r"device +\d+ +\[\S*\]"),
        Wrappable(r"\bsize +count +type\b", r"busbw.*busbw"),
        Wrappable(rf"\d +\d+ +u?(?:{'|'.join(_TYPES)}|bfloat)", r"(?: +\S+ +\d+\.\d\d +\d+\.\d\d +(?:N/A|\d\S*)){2}"),
    )
    json_start = r'"version": ?\d+,\s*"(?:start_time|args)"'

    def __init__(self, sections: Sections) -> None:
        super().__init__(sections)
        self._table: Table | None = None
        self._name: str | None = None
        self._hint: str | None = None
        self._algorithm: str | None = None  # from the command above the next table
        self._nodes: int | None = None  # from the same command

    def handlers(self) -> list[Handler]:
        return [
            (("_perf",), self._named),
            (("srun ", "mpirun "), self._launch),
            (("NCCL_ALGO=",), self._command),
            (("nThread",), self._start),
            ((" device ",), self._rank),
            (("busbw",), self._header),
            (_TYPES, self._row),
            (("Out of bounds", "Avg bus"), self._end),
        ]

    def _named(self, line: str) -> None:
        if "Collective test starting" in line:
            self._name = _program(line)
        elif "Collective test concluded" not in line:
            self._hint = _program(line) or self._hint
        elif self._table:
            self._table.name = _program(line)

    def _command(self, line: str) -> None:
        if found := _ALGORITHM.search(line):
            self._algorithm = found[1]

    def _launch(self, line: str) -> None:
        found = _SRUN.search(line, 0, 2000)
        self._nodes = int(found[1]) if found else None

    def _begin(self) -> Table:
        follows_empty = bool(self._table and not self._table.rows and not self._table.ended)
        self._sections.begin_run()
        self._table = Table(self._name, self._hint, follows_empty=follows_empty)
        if self._algorithm:
            self._sections.current.settings.setdefault("NCCL_ALGO", self._algorithm)
        if self._nodes and self._hint:
            self._sections.current.heading_nodes = self._nodes
        self._name = self._hint = self._algorithm = self._nodes = None
        self._sections.measured = True
        return self._table

    def _start(self, line: str) -> None:
        if "minBytes" in line:
            self._begin()

    def _table_for_heading(self) -> Table:
        return self._table if self._table and not self._table.rows else self._begin()

    def _rank(self, line: str) -> None:
        if found := _RANK.search(line):
            table, device = self._table_for_heading(), Device(int(found[2] or 0), found[4], found[5], found[3] or "")
            table.is_mixed |= table.follows_empty and found[1] == "0" and table.devices.get(0, device) != device
            table.devices[int(found[1])] = device
            _note_gpu(self._sections.current, found[6])

    def _header(self, line: str) -> None:
        if "size count" in line:
            self._table_for_heading().columns = line[line.index("size count") :].split()

    def row_before_nccl(self, text: str) -> str:
        """Returns the start of a table row that an NCCL message interrupted, or an empty string if there is none."""
        start = " ".join(_NCCL_PREFIX.sub("", text[-400:]).split())
        cells_only = start and all(map(_CELL.fullmatch, start.split()))
        return start if self._table and (cells_only or _ROW.search(start)) else ""

    def _row(self, line: str) -> None:
        if ("]" in line or ":" in line) and (tag := _TAG.search(line, 0, 400)) and tag[1] in line[tag.end() :]:
            line = " ".join(line.replace(tag[1], " ").split())
        found = _ROW.search(_TIMESTAMP.sub("", line) if "-" in line else line)
        if not found or not found[3]:
            return
        cells = found[3].split()
        if self._table and not self._table.ended and re.search(r"\d\.\d", found[3]):
            self._table.printed_bytes = max(self._table.printed_bytes, int(found[1]))
        cells = list(takewhile(_CELL.fullmatch, cells))
        columns = self._table.columns if self._table and not self._table.ended else []
        if len(cells) < 4 or (not columns and len(cells) not in (8, 9, 16, 17)):
            return
        root = cells.pop(0) if ("root" in columns if columns else len(cells) % 2) else None
        width = 8 if "i_min" in columns or len(cells) == 16 else 4
        # The cell after the bus bandwidth shows that the line was not cut inside that number.
        halves = [half for half in (cells[:4], cells[width : width + 4]) if len(half) == 4]
        if not halves or not all(_NUMBER.fullmatch(cell) for half in halves for cell in half[1:3]):
            return
        # Surplus cells may be a number that was broken in two, which would shift the columns.
        if len(cells) > 2 * width and not _rate_fits(int(found[1]), cells[0], float(cells[1])):
            return
        table = self._table if self._table and not self._table.ended else self._begin()
        row = Row(
            algorithm_gbytes_per_s=float(halves[0][1]),
            bus_gbytes_per_s=[float(half[2]) for half in halves],
            reduces=found[2] not in (None, "none"),
            root=int(root) if root and root.lstrip("-").isdecimal() else None,
            checked=[not half[3].startswith("N/") for half in halves],
        )
        table.add(int(found[1]), row)

    def _end(self, line: str) -> None:
        if self._table:
            # A run that hung also leaves an empty table, but its last line never comes.
            self._table.averages += "Avg bus" in line
            self._table.is_mixed |= self._table.follows_empty and self._table.averages > 1
            self._table.ended = True
            if "Out of bounds" in line and "FAILED" in line:
                self._sections.current.signs["wrong_data"] = line[line.index("Out of bounds") :][:80]

    def close(self) -> None:
        if self._table:
            self._table.describe(self._sections.current)
        self._table = None

    @staticmethod
    def parse_json(document: dict[str, Any]) -> Section:
        section, table = Section(), Table(ended="out_of_bounds" in document)
        try:
            table.name = _program(document["args"][0])
            for device in document["config"]["devices"]:
                rank = int(device["rank"])
                table.devices[rank] = Device(
                    int(device["group"]), str(device["hostname"]), str(device.get("device", rank))
                )
                _note_gpu(section, device["device_info"])
            for result in document["results"]:
                halves = [half for key in ("out_of_place", "in_place") if (half := result.get(key))]
                figures = [float(half["bus_bw"]) for half in halves]
                if figures and all(0 <= figure < 1e9 for figure in figures):  # it may be "nan"
                    checked = [half["nwrong"] is not None for half in halves]
                    reduces = result["redop"].strip() not in ("", "none")
                    row = Row(float(halves[0]["alg_bw"]), figures, reduces, int(result["root"]), checked)
                    table.add(int(result["size"]), row)
            for name, _, value in (entry.partition("=") for entry in document.get("env", [])):
                if name.startswith("NCCL_"):
                    section.settings[name] = shown_setting(name, value)
            if wrong := document.get("out_of_bounds", {}).get("count"):
                section.signs["wrong_data"] = f"Out of bounds values : {wrong}"
            table.describe(section)
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"this is not the JSON that nccl-tests writes ({cause})") from None
        return section
