"""Cables that still work, and whose bit error rate, light or heat is out of line."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import NamedTuple

import numpy as np

from netmon.model.cables import FASTEST_WARMING_CELSIUS, HOTTEST_CELSIUS, STANDS_SECONDS, KnownCableEnd
from netmon.model.health import SEVERITY_RANK, Facts, Finding, Link, LinkEnd
from netmon.rules.links import signal
from netmon.rules.links.like_links import outliers
from netmon.rules.links.signal import Sign, Usual
from netmon.rules.registry import cluster_rule
from netmon.state.cables import Cables, Key
from netmon.state.columns import Array
from netmon.state.fabric import Fabric
from netmon.state.ports import PortState
from netmon.state.state import State
from netmon.topology.graph import End

_OLD_SECONDS = 3600.0
_FEW_ENDS, _SMALL_PAUSE_SECONDS, _LARGE_PAUSE_SECONDS = 2048, 5.0, 60.0
MOST_PICKED = 256  # Each screen picks only its worst, which bounds the time on the event loop.
_LEAST_RAW_RATIO = 1e-9  # mlxlink's own test passes a 25G lane with error correction up to this rate.
_RAW_DECADES, _DIM_DB = 3.0, 6.0


class _Memo(NamedTuple):
    version: object
    findings: list[Finding]
    held: dict[Key, set[str]]  # This has the topics on which each end was out of line.


class _Place(NamedTuple):
    fabric: Fabric
    link: Link  # It starts at the end that was read.
    port: PortState | None
    rate_gbps: float | None


@cluster_rule
def marginal_links(state: State, now: float) -> list[Finding]:
    """Readings come minutes apart, so the verdicts are kept between conclusions."""
    cables = state.cables
    if not len(cables):
        return []
    version: object = now // _LARGE_PAUSE_SECONDS
    if len(cables) <= _FEW_ENDS:
        version = cables.revision, state.revision, now // _SMALL_PAUSE_SECONDS
    memo: _Memo = cables.memo or _Memo(None, [], {})
    if memo.version != version:
        memo = cables.memo = _Memo(version, *_judge(state, now, memo.held))
    return memo.findings


def _judge(state: State, now: float, held: dict[Key, set[str]]) -> tuple[list[Finding], dict[Key, set[str]]]:
    cables, fresh = state.cables, state.cables.fresh(now - STANDS_SECONDS)
    held_rows = {row: own for (a, b), own in held.items() if (row := cables.rows.get(a, {}).get(b)) is not None}
    compared = _compared(cables, fresh, held_rows)
    findings: dict[str, list[Finding]] = defaultdict(list)
    now_held = {}
    for row in sorted({*_screened(cables, fresh), *compared, *(row for row in held_rows if fresh[row])}):
        key, known = cables.at(row)
        place = _place_of(state, key)
        if place is None or known.reading.is_up is False or (place.port and _is_down(place.port)):
            continue
        # What was read before a link was last down may be of the cable that has been replaced.
        up_since = place.port.seen_at - place.port.back_seconds if place.port else 0.0
        if known.read_at < up_since:
            continue
        rate_gbps = known.reading.rate_gbps or place.rate_gbps
        if signs := [*signal.signs_of(known, rate_gbps, up_since, held.get(key, ())), *compared.get(row, ())]:
            now_held[key] = {sign.topic for sign in signs if sign.severity != "info" or sign.topic == "raw"}
            finding = _finding(state, place, known, max(signs, key=lambda sign: SEVERITY_RANK[sign.severity]))
            findings[finding.id].append(finding)
    return [max(own, key=lambda finding: finding.is_serious) for own in findings.values()], now_held


def _is_down(port: PortState) -> bool:
    return bool(port.stale_at) and not port.is_up  # After a restart, a port has no state until it is read.


def _screened(cables: Cables, fresh: Array) -> Iterator[int]:
    figures = cables.figures
    for values, limit in (
        (figures.celsius, HOTTEST_CELSIUS),
        (figures.beyond_limits, 0.0),
        (figures.warmed_celsius, FASTEST_WARMING_CELSIUS),
        (figures.lifetime_ratio, signal.LOWEST_LIMIT_RATIO),
        (figures.rises, 1.0),
    ):
        rows = np.flatnonzero(fresh & (values > limit))
        yield from rows[np.argsort(-values[rows])[:MOST_PICKED]].tolist()


def _compared(cables: Cables, fresh: Array, held: dict[int, set[str]]) -> dict[int, list[Sign]]:
    raw, dbm = (np.where(fresh, own, np.nan) for own in (cables.figures.raw_ratio, cables.figures.receive_dbm))

    def worst(values: Array, least_distance: float, topic: str) -> list[tuple[int, Usual]]:
        rows = [row for row, topics in held.items() if topic in topics]
        found = outliers(values, cables.columns.like, least_distance, rows)
        return sorted(found.items(), key=lambda item: -values[item[0]])[:MOST_PICKED]

    signs = defaultdict(list)
    for row, usual in worst(np.log10(np.maximum(raw, signal.LOWEST_LIMIT_RATIO)), _RAW_DECADES, "raw"):
        if raw[row] > _LEAST_RAW_RATIO:
            signs[row].append(signal.noisy(float(raw[row]), usual._replace(median=10**usual.median)))
    for row, usual in worst(-dbm, _DIM_DB, "receive"):
        signs[row].append(signal.dim(float(dbm[row]), usual._replace(median=-usual.median)))
    return signs


def _place_of(state: State, key: Key) -> _Place | None:
    """Returns None for a port that is gone, or that the topology shows without a cable."""
    owner, name = key
    if "/" in name:
        host = state.nodes[owner].ports.get(name) if owner in state.nodes else None
    else:
        host = state.hosts.by_guid.get(owner)
    if host:
        fabric = state.fabric_of(host)
        return _Place(fabric, fabric.host_link(host), host, host.best_gbps)
    if "/" in name:
        return None
    end = End(owner, int(name))
    fabric, port = state.fabric_with(owner), state.switches.port(end) or state.adapters.port(end)
    cable = fabric.topology.cable(end)
    if cable is None and port is None and (fabric.has_topology and fabric.topology.has_ports):
        return None
    return _Place(fabric, fabric.link(end), port, (port and port.best_gbps) or (cable and cable.rate_gbps) or None)


def _finding(state: State, place: _Place, known: KnownCableEnd, sign: Sign) -> Finding:
    link, reading = place.link, known.reading
    sides = [side for side in (link.from_end, link.to_end) if side]
    host = next((side for side in sides if side.node), None)
    nodes = [host.node] if host and host.node and host.node != host.guid else []
    summary = f"{link.label} is marginal: {link.from_ if link.to else 'it'} {sign.problem}"
    if known.received_at - known.read_at > _OLD_SECONDS:
        summary += f" (read on {datetime.fromtimestamp(known.read_at, timezone.utc):%Y-%m-%d at %H:%M} UTC)"
    port = state.hosts.by_guid.get(host.guid or "") if host else None
    facts = Facts(topic=sign.topic, role=port.role if port else None)
    module = {"vendor": reading.vendor, "part_number": reading.part_number, "serial_number": reading.serial_number}
    return Finding(
        id=f"marginal:{host.label if host else min(map(_by_guid, sides))}",
        kind="link_marginal",
        severity=sign.severity,
        since=known.read_at,
        last_seen=known.read_at,
        fabric=place.fabric.name,
        links=[link],
        nodes=nodes,
        affected=nodes,
        summary=summary,
        evidence=facts.beside(**sign.evidence, **module, source=reading.source),
        next_step=f"{signal.STEPS[sign.topic]} netmon link {link.from_} prints what a ticket needs.",
    )


def _by_guid(side: LinkEnd) -> str:
    return f"{side.guid}/{side.port}"
