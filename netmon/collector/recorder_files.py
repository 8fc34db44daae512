"""Makes the gzipped files of a kept recording. It is slow work, for a thread or a worker."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from isal import isal_zlib
from msgspec.structs import replace

from netmon import __version__
from netmon.collector.recent import Accepted
from netmon.formats.routes import format_routes
from netmon.model.report import DEFAULT_FABRIC
from netmon.model.roster import KnownNode
from netmon.model.thresholds import Thresholds
from netmon.storage import recording
from netmon.storage.recording import GZIP
from netmon.topology.routes import Routes

_encode = msgspec.json.encode
_GZIP_WBITS = 31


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
    return {recording.CONTEXT + GZIP: _gzipped([_encode({**context, "nodes": known})])}


def routes_file(routes: Routes) -> dict[str, bytes]:
    return {recording.ROUTES + GZIP: _gzipped(format_routes(batch).encode() for batch in routes.batches())}


def report_lines(reports: Sequence[Accepted]) -> bytes:
    return _gzipped(map(_line, reports)) if reports else b""


def _line(report: Accepted) -> bytes:
    """A report is decoded only if it has to be changed."""
    body = report.body
    if recording.is_skewed(report.report_time, report.seen_at):
        body = recording.on_collector_clock(body, report.seen_at)
    if b"\n" in body or b"\r" in body:
        body = msgspec.json.format(body, indent=-1)
    return body + b"\n"


def _gzipped(pieces: Iterable[bytes]) -> bytes:
    """A recording begins with hundreds of megabytes of reports, which ISA-L packs in a tenth of zlib's time."""
    packer = isal_zlib.compressobj(1, wbits=_GZIP_WBITS)
    return b"".join([*map(packer.compress, pieces), packer.flush()])
