"""Recordings: a folder of reports and their context, which gives the same answer wherever it is replayed."""

from __future__ import annotations

import functools
import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from netmon import __version__
from netmon.base.errors import InputError
from netmon.base.text import open_text, read_text
from netmon.formats.routes import parse_routes
from netmon.formats.topology import parse_topology
from netmon.model.probe import ProbeStatus
from netmon.model.report import DEFAULT_FABRIC, FABRIC_NAME_PATTERN, FabricName, Report
from netmon.model.roster import Context
from netmon.model.thresholds import Thresholds
from netmon.state.recorded import Placed, Recorded
from netmon.state.state import MAX_FABRICS
from netmon.storage.timeline import in_order
from netmon.topology.graph import Topology
from netmon.topology.routes import Routes

log = logging.getLogger(__name__)
T = TypeVar("T")
# Version 2 adds the topologies of named fabrics. A recording without any stays at 1, so that older releases read it.
FORMAT_VERSION = 2
REPORTS, TOPOLOGY, ROUTES, FABRICS = "reports.jsonl", "topology.txt", "routes.txt", "fabrics"
MANIFEST, THRESHOLDS, PROBES, CONTEXT = "manifest.json", "thresholds.json", "probes.json", "context.json"
GZIP = ".gz"  # A file may be gzipped, with this after its name.
_SKEW_SECONDS = 5.0  # A report keeps its own time if that is this close to the collector's.


class Manifest(Struct):
    version: int
    netmon: str = ""


class SentThresholds(Thresholds, frozen=True, forbid_unknown_fields=False):
    """A collector's thresholds. A newer collector may have some that this release does not know."""


class Snapshot(Struct, kw_only=True):
    """All that a collector adds to its recent reports to make a recording."""

    thresholds: SentThresholds
    context: Context
    probes: list[ProbeStatus]
    topology: str | None  # This is the default fabric's.
    routes: str | None
    named_topologies: dict[FabricName, str] = {}
    managers_read_in: list[str] = []  # A fresh sweep has asked for these fabrics' subnet managers. An audit needs it.
    cable_ends_read: int = 0  # So many have a recent reading of their module or their signal, in all fabrics.


class RecentReport(Struct):
    number: int
    seen_at: float
    report: msgspec.Raw


def is_skewed(report_time: float, seen_at: float) -> bool:
    return abs(report_time - seen_at) > _SKEW_SECONDS


def on_collector_clock(report: bytes | msgspec.Raw, seen_at: float) -> bytes:
    """A recording keeps one clock. Where a node's is off, it serves only for that node's intervals.

    Only the report's times are decoded, since a sweep's ports would take ten times as long.
    """
    fields = msgspec.json.decode(report, type=dict[str, msgspec.Raw])
    time, monotonic = (msgspec.json.decode(fields.get(name, b"null")) for name in ("time", "monotonic_seconds"))
    changes = {"time": seen_at, "monotonic_seconds": monotonic or time} if is_skewed(time, seen_at) else {}
    return msgspec.json.encode(fields | changes)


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
        self.put_json(MANIFEST, Manifest(1, __version__))

    def __enter__(self) -> RecordingWriter:
        return self

    def __exit__(self, *_: object) -> None:
        self._write(REPORTS, self._reports.close)

    def add(self, report: Report) -> None:
        self._write(REPORTS, lambda: self._reports.write(msgspec.json.encode(report) + b"\n"))
        self._write(REPORTS, self._reports.flush)

    def put_snapshot(self, snapshot: Snapshot) -> None:
        self.put_json(THRESHOLDS, snapshot.thresholds)
        self.put_json(CONTEXT, snapshot.context)
        self.put_json(PROBES, snapshot.probes)
        if snapshot.routes:
            self.put_text(ROUTES, snapshot.routes)
        self.put_topologies({DEFAULT_FABRIC: snapshot.topology or ""} | snapshot.named_topologies)

    def put_topologies(self, texts: Mapping[str, str]) -> None:
        for name, text in texts.items():
            if text:
                self.put_text(TOPOLOGY if name == DEFAULT_FABRIC else f"{FABRICS}/{name}/{TOPOLOGY}", text)
        if texts.keys() - {DEFAULT_FABRIC}:
            self.put_json(MANIFEST, Manifest(FORMAT_VERSION, __version__))

    def put_json(self, name: str, value: object) -> None:
        self.put_text(name, msgspec.json.format(msgspec.json.encode(value)).decode() + "\n")

    def put_text(self, name: str, text: str) -> None:
        self._write(name, lambda: (self.folder / name).parent.mkdir(parents=True, exist_ok=True))
        self._write(name, lambda: (self.folder / name).write_text(text, encoding="utf-8"))

    def _write(self, name: str, write: Callable[[], object]) -> None:
        try:
            write()
        except OSError as error:
            raise InputError(f"cannot write {self.folder / name}: {error.strerror}") from None


def find_recordings(folders: Sequence[Path]) -> list[Path]:
    """Returns the recordings in these folders. A folder may be one, or hold one for each node."""
    found = []
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder")
        is_one = _stored(folder / REPORTS).exists()
        inside = [folder] if is_one else sorted(path.parent for path in folder.glob(f"*/{REPORTS}"))
        if not inside:
            raise InputError(f"{folder} is not a recording: it has no {REPORTS}")
        found += inside
    for folder in found:
        manifest = read_json(folder / MANIFEST, Manifest)
        if manifest and manifest.version > FORMAT_VERSION:
            raise InputError(f"{folder} is a recording of version {manifest.version}: it needs a newer netmon")
    return found


def _stored(path: Path) -> Path:
    packed = path.with_name(path.name + GZIP)
    return packed if packed.exists() and not path.exists() else path


def read_json(path: Path, kind: type[T]) -> T | None:
    """Returns None if there is no such file."""
    return _parse(path, lambda text: msgspec.json.decode(text, type=kind))


def _parse(path: Path, parse: Callable[[str], T]) -> T | None:
    if not (path := _stored(path)).exists():
        return None
    text = read_text(path)
    try:
        return parse(text)
    except (InputError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None


def read_reports(path: Path) -> Iterator[Placed]:
    with open_text(path) as lines:
        for number, line in enumerate(lines, 1):
            if text := line.strip():
                try:
                    report = msgspec.json.decode(text, type=Report)
                    yield Placed(report.time, report, f"{path}: line {number}")
                except (msgspec.DecodeError, RecursionError) as error:
                    if line.endswith("\n") or number == 1 or isinstance(error, msgspec.ValidationError):
                        raise InputError(f"line {number}: {error}") from None
                    log.warning("%s: the last line is cut short, and was left out", path)


def read_recordings(given: Sequence[Path]) -> Recorded:
    """Reads all but the reports now. Those are read as they are replayed."""
    topologies: dict[object, tuple[str | None, Topology]] = {}
    folders, routes = find_recordings(given), Routes()
    parse_once = functools.lru_cache(maxsize=MAX_FABRICS)(parse_topology)  # Each node's recording may have a copy.
    for folder in folders:
        named = [(p.parent.name, p.with_name(TOPOLOGY)) for p in sorted(folder.glob(f"{FABRICS}/*/{TOPOLOGY}*"))]
        for name, path in [(None, folder / TOPOLOGY), *named]:
            if name and not re.fullmatch(FABRIC_NAME_PATTERN, name):
                raise InputError(f"{path.parent}: a fabric's name may hold only letters, digits and _.-")
            if topology := _parse(path, parse_once):
                topologies.pop((name, id(topology)), None)
                topologies[name, id(topology)] = name, topology
        routes.update(_parse(folder / ROUTES, parse_routes) or Routes())
    return Recorded(
        name=str(folders[0] / REPORTS),
        limits=next(filter(None, (read_json(folder / THRESHOLDS, Thresholds) for folder in folders)), Thresholds()),
        topologies=list(topologies.values()),
        routes=routes,
        contexts=[context for folder in folders if (context := read_json(folder / CONTEXT, Context))],
        probes=[status for folder in folders for status in read_json(folder / PROBES, list[ProbeStatus]) or []],
        reports=in_order([read_reports(_stored(folder / REPORTS)) for folder in folders]),
    )
