"""Recordings: a folder of reports and their context, which gives the same answer wherever it is replayed."""

from __future__ import annotations

import heapq
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from netmon import __version__
from netmon.base.errors import InputError
from netmon.base.text import open_text, read_text
from netmon.engine.engine import Monitor
from netmon.formats.routes import parse_routes
from netmon.formats.topology import parse_topology
from netmon.model.health import Finding
from netmon.model.probe import ProbeStatus
from netmon.model.report import Report
from netmon.model.silence import Silence
from netmon.model.thresholds import Thresholds
from netmon.state.roster import KnownNode, LostCables

log = logging.getLogger(__name__)
T = TypeVar("T")
FORMAT_VERSION = 1
REPORTS, TOPOLOGY, ROUTES = "reports.jsonl", "topology.txt", "routes.txt"
MANIFEST, THRESHOLDS, PROBES, CONTEXT = "manifest.json", "thresholds.json", "probes.json", "context.json"
_ASSESS_SECONDS = 5.0


class Manifest(Struct):
    version: int
    netmon: str = ""


class Context(Struct, kw_only=True):
    """What the collector had learnt before the first recorded report."""

    nodes: list[KnownNode] = []
    lost_cables: LostCables = []
    findings: list[Finding] = []
    silences: list[Silence] = []


class Snapshot(Struct, kw_only=True):
    """All that a collector adds to its recent reports to make a recording."""

    thresholds: Thresholds
    context: Context
    probes: list[ProbeStatus]
    topology: str | None
    routes: str | None


class RecentReport(Struct):
    number: int
    seen_at: float
    report: msgspec.Raw


class RecordingWriter:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._reports = (folder / REPORTS).open("xb")
        except FileExistsError as error:
            raise InputError(f"{error.filename} exists already: record into a new folder") from None
        except OSError as error:
            raise InputError(f"cannot record into {folder}: {error.strerror}") from None
        self.put_json(MANIFEST, Manifest(FORMAT_VERSION, __version__))

    def __enter__(self) -> RecordingWriter:
        return self

    def __exit__(self, *_: object) -> None:
        self._write(REPORTS, self._reports.close)

    def add(self, report: Report) -> None:
        self._write(REPORTS, lambda: self._reports.write(msgspec.json.encode(report) + b"\n"))
        self._write(REPORTS, self._reports.flush)

    def put_json(self, name: str, value: object) -> None:
        self.put_text(name, msgspec.json.format(msgspec.json.encode(value)).decode() + "\n")

    def put_text(self, name: str, text: str) -> None:
        self._write(name, lambda: (self.folder / name).write_text(text, encoding="utf-8"))

    def _write(self, name: str, write: Callable[[], object]) -> None:
        try:
            write()
        except OSError as error:
            raise InputError(f"cannot write {self.folder / name}: {error.strerror}") from None


def find_recordings(folders: Sequence[Path]) -> list[Path]:
    """A folder may be a recording, or hold one for each node."""
    found = []
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder")
        inside = [folder] if (folder / REPORTS).exists() else sorted(p.parent for p in folder.glob(f"*/{REPORTS}"))
        if not inside:
            raise InputError(f"{folder} is not a recording: it has no {REPORTS}")
        found += inside
    for folder in found:
        manifest = read_json(folder / MANIFEST, Manifest)
        if manifest and manifest.version > FORMAT_VERSION:
            raise InputError(f"{folder} is a recording of version {manifest.version}: it needs a newer netmon")
    return found


def read_json(path: Path, kind: type[T]) -> T | None:
    """None if there is no such file."""
    return _parse(path, lambda text: msgspec.json.decode(text, type=kind))


def _parse(path: Path, parse: Callable[[str], T]) -> T | None:
    if not path.exists():
        return None
    text = read_text(path)
    try:
        return parse(text)
    except (InputError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None


def read_reports(path: Path) -> Iterator[Report]:
    with open_text(path) as lines:
        for number, line in enumerate(lines, 1):
            if text := line.strip():
                try:
                    yield msgspec.json.decode(text, type=Report)
                except (msgspec.DecodeError, RecursionError) as error:
                    if line.endswith("\n") or number == 1 or isinstance(error, msgspec.ValidationError):
                        raise InputError(f"line {number}: {error}") from None
                    log.warning("%s: the last line is cut short, and was left out", path)


def _prepare(folders: Sequence[Path]) -> Monitor:
    limits = next(filter(None, (read_json(folder / THRESHOLDS, Thresholds) for folder in folders)), Thresholds())
    monitor = Monitor(limits)
    for folder in folders:
        if topology := _parse(folder / TOPOLOGY, parse_topology):
            monitor.set_topology(topology)
        if routes := _parse(folder / ROUTES, parse_routes):
            monitor.fabric.routes.update(routes)
    return monitor


def replay(folders: Sequence[Path]) -> tuple[Monitor, float]:
    """The monitor as of the recordings' last report, and that report's time."""
    folders = find_recordings(folders)
    monitor = _prepare(folders)
    contexts = [context for folder in folders if (context := read_json(folder / CONTEXT, Context))]
    for context in contexts:
        monitor.restore(context.nodes, context.lost_cables, [])
        monitor.silences += context.silences
    now, assessed_at = 0.0, None
    for report in heapq.merge(*(read_reports(folder / REPORTS) for folder in folders), key=lambda report: report.time):
        if assessed_at is None:
            monitor.started_at = assessed_at = report.time
            monitor.ledger.restore((f for c in contexts for f in c.findings if f.since < report.time), report.time)
        elif report.time - assessed_at >= _ASSESS_SECONDS and report.time > now:
            monitor.assess(now)
            assessed_at = report.time
        now, report.age_seconds = max(now, report.time), None
        try:
            monitor.ingest(report, now)
        except InputError as error:
            log.warning("%s", error)
    if assessed_at is None:
        raise InputError(f"{folders[0] / REPORTS} holds no report")
    probes = [status for folder in folders for status in read_json(folder / PROBES, list[ProbeStatus]) or []]
    monitor.restore([], [], sorted(probes, key=lambda status: status.started_at))
    monitor.started_at = 0.0  # whoever is missing by now was missing then
    monitor.assess(now)
    return monitor, now
