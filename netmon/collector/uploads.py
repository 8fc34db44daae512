"""The worker's jobs on topologies and routes: reading those that are uploaded, and writing them for a recording."""

from __future__ import annotations

import gzip
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from netmon.base.text import to_text
from netmon.engine.topologies import Cabling, Filing, file_topology
from netmon.formats.routes import format_routes, parse_routes
from netmon.formats.topology import parse_topology
from netmon.model.report import DEFAULT_FABRIC
from netmon.model.roster import KnownNode
from netmon.model.thresholds import Thresholds
from netmon.topology.routes import Routes

_PIECE_BYTES = 1 << 20


def read_topology(body: Sequence[bytes], fabric: str | None, known: Mapping[str, Cabling]) -> tuple[Filing, bytes]:
    """Also returns the text, gzipped for the store."""
    text = to_text(b"".join(body))
    return file_topology(parse_topology(text), fabric, known), gzip.compress(text.encode(), 1)


def read_routes(body: Sequence[bytes]) -> Iterator[Routes]:
    routes = parse_routes(to_text(b"".join(body)))
    for batch in routes.batches(_PIECE_BYTES):
        batch.first_lids = {guid: routes.first_lids[guid] for guid in batch.tables}
        yield batch


def write_snapshot(
    limits: Thresholds,
    context: dict[str, Any],
    probes: Sequence[bytes],
    topologies: Mapping[str, bytes],
    routes: Routes,
    managers_read_in: Sequence[str] = (),
    cable_ends_read: int = 0,
) -> Iterator[bytes]:
    """Yields a recording's `Snapshot` in JSON. The context's nodes and switches, and the probes, come as JSON too."""
    nodes = [replace(msgspec.json.decode(body, type=KnownNode), seen_at=seen_at) for body, seen_at in context["nodes"]]
    texts = {name: to_text(packed) for name, packed in topologies.items()}
    snapshot = {
        "thresholds": limits,
        "context": context | {"nodes": nodes, "switches": list(map(msgspec.Raw, context["switches"]))},
        "probes": list(map(msgspec.Raw, probes)),
        "topology": texts.pop(DEFAULT_FABRIC, None),
        "routes": format_routes(routes) if routes else None,
        "named_topologies": texts,
        "managers_read_in": managers_read_in,
        "cable_ends_read": cable_ends_read,
    }
    whole = msgspec.json.encode(snapshot)
    for start in range(0, len(whole), _PIECE_BYTES):
        yield whole[start : start + _PIECE_BYTES]
