"""Makes the gzipped files of a kept recording. It is slow work, for a thread or a worker."""

from __future__ import annotations

import gzip
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from netmon import __version__
from netmon.formats.routes import format_routes
from netmon.model.report import DEFAULT_FABRIC, Report
from netmon.model.roster import KnownNode
from netmon.model.thresholds import Thresholds
from netmon.storage import recording
from netmon.storage.recording import GZIP
from netmon.topology.routes import Routes

_encode = msgspec.json.encode


class _Timed(msgspec.Struct):
    time: float


def setting_files(limits: Thresholds, topologies: Mapping[str, bytes]) -> dict[str, bytes]:
    """The topologies are gzipped already."""
    version = recording.FORMAT_VERSION if topologies.keys() - {DEFAULT_FABRIC} else 1
    files = {
        recording.MANIFEST: _encode(recording.Manifest(version, __version__)),
        recording.THRESHOLDS: _encode(limits),
    }
    for name, packed in topologies.items():
        folder = "" if name == DEFAULT_FABRIC else f"{recording.FABRICS}/{name}/"
        files[folder + recording.TOPOLOGY + GZIP] = packed
    return files


def context_file(context: Mapping[str, Any], nodes: Sequence[tuple[bytes, float]]) -> dict[str, bytes]:
    """Each node is its KnownNode in JSON, and the time at which it was last seen."""
    known = [replace(msgspec.json.decode(body, type=KnownNode), seen_at=seen_at) for body, seen_at in nodes]
    return {recording.CONTEXT + GZIP: gzip.compress(_encode({**context, "nodes": known}), 1)}


def routes_file(routes: Routes) -> dict[str, bytes]:
    return {recording.ROUTES + GZIP: _gzipped(format_routes(batch).encode() for batch in routes.batches())}


def report_lines(entries: Sequence[tuple[float, bytes]]) -> bytes:
    """Each entry is the time of a reading and its report. A report is decoded only if it has to be changed."""
    return _gzipped(_line(body, seen_at) for seen_at, body in entries) if entries else b""


def _line(body: bytes, seen_at: float) -> bytes:
    if recording.is_skewed(msgspec.json.decode(body, type=_Timed).time, seen_at):
        body = _encode(recording.on_collector_clock(msgspec.json.decode(body, type=Report), seen_at))
    return body.replace(b"\n", b" ").replace(b"\r", b" ") + b"\n"  # In JSON these can only be white space.


def _gzipped(pieces: Iterable[bytes]) -> bytes:
    packed = io.BytesIO()
    with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=1) as file:
        for piece in pieces:
            file.write(piece)
    return packed.getvalue()
