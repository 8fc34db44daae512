"""Replays a backlog in order of time, and works out what that changes in the history."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from netmon.base.text import to_text
from netmon.collector.live_engine import is_from_readings
from netmon.engine.ledger import adapter_fault
from netmon.engine.replay import replay
from netmon.formats.topology import parse_topology
from netmon.model.health import SEVERITY_RANK, Episode, Finding
from netmon.model.kinds import row_of
from netmon.model.report import Report
from netmon.model.roster import Context, KnownNode, KnownSwitch, LostEnd
from netmon.model.thresholds import Thresholds
from netmon.state.recorded import Placed, Recorded
from netmon.storage.spool import read_spool
from netmon.storage.store import EpisodeKey, by_key
from netmon.topology.routes import Routes


class Setting(NamedTuple):
    """What the collector knows of the cluster, in the forms that it has at hand."""

    limits: Thresholds
    topologies: Mapping[str, bytes]
    routes: Routes
    lost_cables: list[LostEnd]
    nodes: list[bytes]
    switches: list[bytes]


def replay_spool(path: Path, size_bytes: int, since: float, setting: Setting) -> list[Episode]:
    """Returns the faults that the reports from `since` on show. This is a job for a worker."""
    decode = msgspec.json.decode
    context = Context(
        nodes=[decode(body, type=KnownNode) for body in setting.nodes],
        switches=[decode(body, type=KnownSwitch) for body in setting.switches],
        lost_cables=setting.lost_cables,
    )
    with path.open("rb") as file:
        entries = read_spool(file, size_bytes)
        recorded = Recorded(
            name=str(path),
            limits=setting.limits,
            topologies=[(name, parse_topology(to_text(packed))) for name, packed in setting.topologies.items()],
            routes=setting.routes,
            contexts=[context],
            probes=[],
            reports=(Placed(at, decode(body, type=Report), "a backlog") for at, body in entries if at >= since),
        )
        ledger = replay(recorded)[0].ledger
    rows = {key: row for key, row in by_key(ledger.changes).items() if key not in ledger.retracted}
    return [row for row in (rows | by_key(ledger.open_episodes)).values() if is_from_readings(row.finding)]


class Revision(NamedTuple):
    rows: dict[EpisodeKey, Episode | None]  # None deletes a row.
    widened: list[Finding]  # Each is what an open finding's row becomes.


def revise(history: Sequence[Episode], replayed: Sequence[Episode], now: float, limits: Thresholds) -> Revision:
    """Joins the rows that both have of one fault, and keeps only the best account where they explain it differently.

    Nothing is deleted unless another row stands for it, since the replay may have seen less than the collector did.
    """
    gap_seconds, revision = limits.stale_seconds, Revision({}, [])
    by_fault: dict[object, list[Episode]] = defaultdict(list)
    for row in history:
        by_fault[adapter_fault(row.finding) or row.finding.id] += [row] * is_from_readings(row.finding)
    causes = list(replayed)
    for row in sorted(replayed, key=lambda row: row.finding.since):
        found, own = row.finding, by_fault[adapter_fault(row.finding) or row.finding.id]
        same = [other for other in own if other.finding.kind == found.kind and _meet(other.finding, found, gap_seconds)]
        if not same and row.until is None and found.seen_until > now - gap_seconds:
            continue  # The collector's own engine answers for what is still going on.
        if same and same[0].finding.id != found.id:  # Its node or its adapter has had a new name since.
            found = replace(same[0].finding, since=found.since, last_seen=found.seen_until, jobs=found.jobs)
        joined, is_open = _join([found, *(other.finding for other in same)]), any(o.until is None for o in same)
        new = Episode(finding=joined, until=None if is_open else joined.seen_until)
        revision.rows.update(dict.fromkeys(by_key(other for other in same if other.until is not None)))
        if is_open:
            revision.widened.append(joined)
        else:
            revision.rows.update(by_key([new]))
        own[:] = [*(other for other in own if other not in same), new]
        causes.append(new)
    rows = by_key(row for own in by_fault.values() for row in own)
    all_causes, new_causes = _Causes(rows.values(), limits), _Causes(causes, limits)
    for key, row in rows.items():
        is_replayed = key in revision.rows
        if row.until is not None and (all_causes if is_replayed else new_causes).explain(row.finding, not is_replayed):
            revision.rows[key] = None
    return revision


def _meet(one: Finding, other: Finding, gap_seconds: float) -> bool:
    return max(one.since, other.since) <= min(one.seen_until, other.seen_until) + gap_seconds


def _join(findings: Sequence[Finding]) -> Finding:
    return replace(
        max(findings, key=lambda f: (SEVERITY_RANK[f.severity], len(f.affected), f.facts.lost_gbytes_per_s or 0.0)),
        since=min(finding.since for finding in findings),
        last_seen=max(finding.seen_until for finding in findings),
        jobs=sorted({job for finding in findings for job in finding.jobs}),
    )


class _Causes:
    """Finds a row that stands for a finding: one at the same place and time, whose cause is larger or better known."""

    def __init__(self, rows: Iterable[Episode], limits: Thresholds) -> None:
        self._limits = limits
        self._at: dict[object, list[Finding]] = defaultdict(list)  # The key is a scope, and a port, node or fabric.
        for finding in (row.finding for row in rows):
            for place in {*_ends(finding), *finding.affected, finding.fabric}:
                self._at[row_of(finding.kind).scope, place].append(finding)

    def explain(self, finding: Finding, saw_less: bool) -> bool:
        """With `saw_less`, it also gives way to another account of congestion on the same link."""
        scope, limits = row_of(finding.kind).scope, self._limits
        places: Sequence[object] = _ends(finding)
        slack_seconds = limits.stale_seconds / 2
        if scope == "traffic":
            places, slack_seconds = places or finding.affected or [finding.fabric], limits.load_window_seconds
        return any(
            (
                (cause.id != finding.id and _rank(cause) < _rank(finding))
                or (saw_less and scope == "traffic" and _is_same_link(cause, finding))
            )
            and SEVERITY_RANK[cause.severity] >= SEVERITY_RANK[finding.severity]
            and cause.since - slack_seconds <= finding.since
            and finding.seen_until <= cause.seen_until + slack_seconds
            for place in places
            for cause in self._at.get((scope, place), ())
        )


def _ends(finding: Finding) -> list[str]:
    return [end for link in finding.links for end in (link.from_, link.to) if end]


def _is_same_link(one: Finding, other: Finding) -> bool:
    """The switch's end decides, since the node at the other may have been renamed."""
    return bool(one.links and other.links and one.links[0].from_) and one.links[0].from_ == other.links[0].from_


def _rank(finding: Finding) -> tuple[int, int]:
    return row_of(finding.kind).rank, -len(finding.links)
