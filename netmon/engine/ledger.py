"""Keeps findings open until readings have shown for a while that they are over, and writes their history."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from netmon.model.health import SEVERITY_RANK, Episode, Finding, worst_first
from netmon.model.kinds import row_of
from netmon.state.state import State
from netmon.topology.graph import End

_MAX_WITNESS_VICTIMS = 8
_REWRITE_SECONDS = 60.0  # An open finding's row in the history is brought up to date this often.
_Witness = str | End  # This is a node or a switch port whose readings would show that a fault has ended.


class _Reading(NamedTuple):
    observed_seconds: float
    stale_at: float


@dataclass
class _Entry:
    source: Finding  # This is the finding as its rule last gave it.
    finding: Finding
    opened: Finding  # This is how it was when it opened, or when its severity or its link last changed.
    worst: Finding
    jobs: set[str] = field(default_factory=set)
    marks: dict[_Witness, float] = field(default_factory=dict)  # Each witness had observed this much when last seen.
    over_at: float | None = None  # It has looked over since this time.
    written_at: float = 0.0

    def episode(self, until: float | None = None) -> Episode:
        times = {"since": self.finding.since, "last_seen": self.finding.seen_until}
        return Episode(finding=replace(self.worst, jobs=sorted(self.jobs), **times), until=until)


def _is_same(opened: Finding, now: Finding) -> bool:
    same_place = not now.links or (bool(opened.links) and opened.links[0] in now.links)
    return opened.severity == now.severity and same_place


def _badness(finding: Finding) -> tuple[float, ...]:
    facts = finding.facts
    stall_ratio = max(facts.stall_ratio_by_port.values(), default=0.0)
    harm = facts.lost_gbytes_per_s or 0.0, facts.events, len(finding.affected), stall_ratio
    return SEVERITY_RANK[finding.severity], *harm


class Ledger:
    def __init__(self, state: State) -> None:
        self._state = state
        self._open: dict[str, _Entry] = {}
        self.changes: list[Episode] = []  # The store takes these.
        # The store deletes these rows, after it has taken the changes. Each is a finding's id and its `since`.
        self.retracted: list[tuple[str, float]] = []

    @property
    def findings(self) -> list[Finding]:
        return worst_first(entry.finding for entry in self._open.values())

    @property
    def open_episodes(self) -> list[Episode]:
        return [entry.episode() for entry in self._open.values()]

    def as_opened(self, finding: Finding) -> Finding:
        entry = self._open.get(finding.id)
        return entry.opened if entry else finding

    def restore(self, findings: Iterable[Finding], now: float) -> None:
        for stored in findings:
            finding = replace(stored, last_seen=stored.last_seen or now)  # The first release did not store that time.
            self._open[finding.id] = _Entry(finding, finding, finding, finding, set(finding.jobs), written_at=now)

    def update(self, seen: Iterable[Finding], now: float, traced_at: Callable[[Finding], float]) -> None:
        """`traced_at` says when the trace that would show a finding last began."""
        current = {finding.id: finding for finding in seen}
        for finding in current.values():
            if finding.id not in self._open or self._open[finding.id].source is not finding:
                self._see(finding, now)
        gone = [entry for entry in self._open.values() if entry.finding.id not in current]
        roots = [finding for finding in current.values() if gone and finding.facts.lost_gbytes_per_s is not None]
        behind_a_root = {(finding.fabric, name) for finding in roots for name in finding.affected}
        for entry in gone:
            finding, is_traced = entry.finding, _is_traced(entry.finding)
            entry.over_at = (entry.over_at or now) if self._is_over(entry, now) else None
            is_explained = is_traced and any((finding.fabric, name) in behind_a_root for name in finding.affected)
            # An earlier trace has not seen the reports that make it look over, such as a backlog after a partition.
            if is_explained or (entry.over_at is not None and (not is_traced or traced_at(finding) >= entry.over_at)):
                self.close(finding.id)

    def _see(self, source: Finding, now: float) -> None:
        entry, since = self._open.get(source.id), min(source.since or now, now)
        if entry and entry.finding.kind != source.kind:  # The history gets a new row for a new kind.
            since = max(since, entry.finding.seen_until, entry.finding.since + 1e-3)
            self.close(source.id)
            entry = None
        nodes = filter(None, map(self._state.nodes.get, source.affected)) if source.is_serious else ()
        jobs = {job for node in nodes for job in node.jobs}
        last_seen = max(source.last_seen or now, entry.finding.seen_until if entry else since)
        finding = replace(source, since=entry.finding.since if entry else since, last_seen=last_seen, jobs=sorted(jobs))
        if entry is None:
            entry = self._open[source.id] = _Entry(source, finding, finding, finding)
        is_news = entry.opened is finding or not _is_same(entry.opened, finding)
        entry.source, entry.finding, entry.over_at = source, finding, None
        entry.opened = finding if is_news else entry.opened
        entry.worst = max(finding, entry.worst, key=_badness)
        entry.marks = {witness: reading.observed_seconds for witness, reading in self._witnesses(finding).items()}
        is_due = now - entry.written_at >= _REWRITE_SECONDS and finding.is_serious
        if is_news or is_due or not jobs <= entry.jobs:
            entry.jobs |= jobs
            entry.written_at = now
            self.changes.append(entry.episode())

    def close(self, finding_id: str) -> None:
        entry = self._open.pop(finding_id)
        self.changes.append(entry.episode(until=entry.finding.seen_until))

    def _witnesses(self, finding: Finding) -> dict[_Witness, _Reading]:
        if not finding.is_serious or not row_of(finding.kind).holds:
            return {}
        sides = [side for link in finding.links[:1] for side in (link.from_end, link.to_end) if side and side.switch]
        ends = [End(side.guid or "", side.port or 0) for side in sides]
        found: dict[_Witness, _Reading] = {
            end: _Reading(port.observed_seconds, port.stale_at)
            for end in ends
            if (port := self._state.switches.port(end))
        }
        # A fault on a switch's cable cannot be cleared by those who only suffer from it.
        victims = [] if sides and not _is_traced(finding) else finding.affected[:_MAX_WITNESS_VICTIMS]
        for node in filter(None, map(self._state.nodes.get, finding.nodes[:_MAX_WITNESS_VICTIMS] or victims)):
            if finding.facts.part in node.unanswered:
                return {}
            found[node.name] = _Reading(node.observed_seconds, node.stale_at)
        if not (sides or finding.affected or finding.nodes):  # It is about the switches at large.
            found |= self._some_switch_port(finding)
        return found

    def _some_switch_port(self, finding: Finding) -> dict[_Witness, _Reading]:
        fabric, switches = self._state.fabrics.get(finding.fabric or "", self._state.default), self._state.switches
        rows = (
            (switches.columns.stale_at > finding.seen_until) & (switches.columns.fabric == fabric.number)
        ).nonzero()[0]
        port = switches.port(end := switches.end_of(rows[0])) if len(rows) else None
        return {end: _Reading(port.observed_seconds, port.stale_at)} if port else {}

    def _is_over(self, entry: _Entry, now: float) -> bool:
        """True once some witness has gone on reporting without the fault. Silence clears nothing."""
        finding, limits = entry.finding, self._state.limits
        if not (row_of(finding.kind).holds and finding.is_serious) or finding.is_from_probe:
            return True
        if now - finding.seen_until > limits.forget_seconds:
            return True
        readings = self._witnesses(finding)
        # A witness that stopped answering starts its count again.
        entry.marks = {witness: entry.marks.get(witness, now_.observed_seconds) for witness, now_ in readings.items()}
        is_clear = {w: r.observed_seconds - entry.marks[w] >= limits.clear_seconds for w, r in readings.items()}
        fresh = [is_clear[witness] for witness, reading in readings.items() if reading.stale_at > now]
        # A backlog can show that a link's fault has ended. A trace looks only at fresh readings.
        return all(fresh) if fresh else any(is_clear.values()) and not _is_traced(finding)


def _is_traced(finding: Finding) -> bool:
    return row_of(finding.kind).scope == "traffic" and not finding.is_from_probe
