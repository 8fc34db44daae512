"""Keeps findings open until readings have shown for a while that they are over, and writes their history."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from netmon.engine.front_labels import labelled_summary
from netmon.engine.witnesses import Witness, blocked_ports, is_traced, witnesses
from netmon.model.health import SEVERITY_RANK, Episode, Finding, worst_first
from netmon.model.kinds import row_of
from netmon.state.state import State

_REWRITE_SECONDS = 60.0  # An open finding's row in the history is brought up to date this often.
_RECENT_SECONDS = 1200.0  # A finding that has ended can explain others for this long.
_RELAPSE_SECONDS = 20.0  # A kind that is not held open stays in its row if it is back within this time.
_FIRST_GUESS_SECONDS = 60.0  # One that gives way to its cause within this time was only a first guess at it.


@dataclass
class _Entry:
    source: Finding  # This is the finding as its rule last gave it.
    finding: Finding
    opened: Finding  # This is how it was when it opened, or when its severity or its link last changed.
    worst: Finding
    jobs: set[str] = field(default_factory=set)
    marks: dict[Witness, float] = field(default_factory=dict)  # Each witness had observed this much when last seen.
    sending_ratios: dict[str, float] = field(default_factory=dict)  # The blocked ports sent this much when last seen.
    victims: dict[str, float] = field(default_factory=dict)  # Each node was last seen behind this root at this time.
    has_lapsed: bool = False  # A witness has gone on reporting since its rule last gave it.
    eased_at: float | None = None  # It was last serious at this time, and its row ends there unless it is so again.
    over_at: float | None = None  # It has looked over since this time.
    written_at: float = 0.0

    def note_victims(self, finding: Finding, at: float) -> None:
        has_victims = is_traced(finding) or finding.facts.lost_gbytes_per_s is not None  # A cable may have them too.
        if finding.links and finding.is_serious and has_victims:
            self.victims |= dict.fromkeys(finding.affected, at)

    def episode(self, is_over: bool = False) -> Episode:
        last_seen = self.eased_at or self.finding.seen_until
        finding = replace(self.worst, jobs=sorted(self.jobs), since=self.finding.since, last_seen=last_seen)
        return Episode(finding=finding, until=last_seen if is_over else None)


def _is_same(opened: Finding, now: Finding) -> bool:
    same_place = not now.links or (bool(opened.links) and opened.links[0] in now.links)
    return opened.severity == now.severity and same_place


def _goes_on(before: Finding, source: Finding, since: float) -> bool:
    """True if a finding belongs in the row of one that has ended."""
    is_a_relapse = not row_of(source.kind).holds and since - before.seen_until < _RELAPSE_SECONDS
    return before.kind == source.kind and (since <= before.since or is_a_relapse)


def _is_one_of_its_losses(down: Finding, flapping: Finding) -> bool:
    """True where readings happened to find a link down that had been flapping before."""
    return row_of(down.kind).is_link_loss and row_of(flapping.kind).is_link_loss and flapping.since < down.since


def _badness(finding: Finding) -> tuple[float, ...]:
    facts = finding.facts
    stall_ratio = max(facts.stall_ratio_by_port.values(), default=0.0)
    harm = facts.lost_gbytes_per_s or 0.0, facts.events, len(finding.affected), stall_ratio
    return SEVERITY_RANK[finding.severity], not facts.is_recovering, *harm


def _is_proven_now(entry: _Entry, source: Finding) -> bool:
    """True when ports are first seen to wait for a link that was only busy. Their wait says when the congestion began.

    Until then, it was dated from the start of the window.
    """
    was_a_guess = not entry.worst.is_serious and entry.finding.evidence.get("basis") == "weak"
    return was_a_guess and source.evidence.get("basis") == "measured"


def _renamed(finding_id: str, old: str, new: str) -> str:
    return re.sub(f"(?<=:){re.escape(old)}(?![^/@])", lambda _: new, finding_id, count=1)


def adapter_fault(finding: Finding) -> tuple[str | None, ...] | None:
    """Says which fault of which adapter a finding is. Its id has names, which a boot or a new agent may change."""
    link = finding.links[0] if len(finding.links) == 1 and row_of(finding.kind).scope == "link" else None
    guids = [end.guid for end in (link.from_end, link.to_end) if end and end.node and end.guid] if link else []
    return (finding.id.partition(":")[0], finding.kind, guids[0]) if guids else None  # A bounce has its own prefix.


class Ledger:
    def __init__(self, state: State) -> None:
        self._state = state
        self._open: dict[str, _Entry] = {}
        self.recent: dict[str, Finding] = {}  # These are the open findings, and those that ended minutes ago.
        self.opened_at: dict[str, float] = {}  # A finding's `since` may be well before this.
        self._ended_at: dict[str, float] = {}
        self._last_rows: dict[object, tuple[str, float]] = {}  # The key is an `adapter_fault`.
        self.changes: list[Episode] = []  # The store takes these.
        # The store deletes these rows, after it has taken the changes. Each is a finding's id and its `since`.
        self.retracted: set[tuple[str, float]] = set()

    @property
    def findings(self) -> list[Finding]:
        return worst_first(entry.finding for entry in self._open.values())

    @property
    def open_episodes(self) -> list[Episode]:
        return [entry.episode() for entry in self._open.values()]

    @property
    def eased(self) -> list[Finding]:
        """The open findings that were worse at an earlier moment."""
        return [entry.finding for entry in self._open.values() if _badness(entry.finding) < _badness(entry.worst)]

    def as_opened(self, finding: Finding) -> Finding:
        entry = self._open.get(finding.id)
        return entry.opened if entry else finding

    def worst_at(self, finding_id: str) -> float:
        """Returns the time of an open finding's worst moment, the latest of equals, or 0 if it is not open."""
        entry = self._open.get(finding_id)
        return entry.worst.seen_until if entry else 0.0

    def restore(self, findings: Iterable[Finding], now: float) -> None:
        window_seconds = self._state.limits.load_window_seconds  # At most this passed before each was first given.
        for stored in findings:
            finding = replace(stored, last_seen=stored.last_seen or now)  # The first release did not store that time.
            self._open[finding.id] = _Entry(finding, finding, finding, finding, set(finding.jobs), written_at=now)
            self._open[finding.id].note_victims(finding, now)  # The hosts will show waiting before the sweeps do.
            self.recent[finding.id], self.opened_at[finding.id] = finding, finding.since + window_seconds

    def update(
        self,
        seen: Iterable[Finding],
        merged: Container[tuple[str, str]],
        now: float,
        traced_at: Callable[[Finding], float],
    ) -> None:
        """`merged` has the ids and kinds that went into the merges. One that is not in `seen` gave way to its cause.

        `traced_at` says when the trace that would show a finding last began.
        """
        current = {finding.id: finding for finding in seen if finding.is_serious or not self._is_hidden(finding.id)}
        current = {key: finding for key, finding in current.items() if not self._is_an_echo(finding)}
        if new := [own for own in current.values() if own.id not in self._open and adapter_fault(own)]:
            former = {adapter_fault(entry.finding): key for key, entry in self._open.items() if key not in current}
            for finding in new:
                if old_id := former.pop(adapter_fault(finding), None):
                    self._move(old_id, id=finding.id)
        for finding in current.values():
            if finding.id not in self._open or self._open[finding.id].source is not finding:
                self._see(finding, now)
        gone = [entry for entry in self._open.values() if entry.finding.id not in current]
        roots = [finding for finding in current.values() if gone and finding.facts.lost_gbytes_per_s is not None]
        behind_a_root = {(finding.fabric, name) for finding in roots for name in finding.affected}
        for entry in gone:
            finding, has_trace = entry.finding, is_traced(entry.finding)
            is_explained = has_trace and any((finding.fabric, name) in behind_a_root for name in finding.affected)
            if (finding.id, finding.kind) in merged or (is_explained and not finding.links):
                self._give_way(entry)
                continue
            if is_explained:  # The root has moved on.
                self.close(finding.id)
                continue
            entry.over_at = (entry.over_at or now) if self._is_over(entry, now) else None
            # An earlier trace has not seen the reports that make it look over, such as a backlog after a partition.
            if entry.over_at is not None and (not has_trace or traced_at(finding) >= entry.over_at):
                self.close(finding.id)
                self.recent[finding.id], self._ended_at[finding.id] = finding, now
        for finding_id in [key for key, ended_at in self._ended_at.items() if ended_at < now - _RECENT_SECONDS]:
            del self._ended_at[finding_id], self.recent[finding_id]

    def _see(self, source: Finding, now: float) -> None:
        entry, since = self._open.get(source.id), min(source.since or now, now)
        before = self.recent.get(source.id)
        if entry and (entry.finding.kind != source.kind or _is_proven_now(entry, source)):  # Either gets a new row.
            if (is_traced(source) or _is_one_of_its_losses(entry.finding, source)) and self._is_a_first_guess(entry):
                self._give_way(entry)
                before = None
            else:
                self.close(source.id)
            entry = None
        started_at = self._state.started_at
        if before and entry is None and _goes_on(before, source, since):
            since = before.since
        elif entry is None:  # Two rows of one cause never overlap.
            since = max(since, before.seen_until, before.since + 1e-3) if before else since
            # A sender's silence counts only while the collector was there to hear it.
            since = since if row_of(source.kind).holds else max(since, started_at)
        nodes = filter(None, map(self._state.nodes.get, source.affected))
        jobs = {job for node in nodes for job in node.jobs} if source.is_serious or source.links else set()
        jobs = set(source.jobs) if row_of(source.kind).scope == "job" else jobs
        last_seen = max(source.last_seen or now, entry.finding.seen_until if entry else since)
        is_new_start = started_at >= now - self._state.limits.stale_seconds and not row_of(source.kind).holds
        if entry and is_new_start and entry.finding.seen_until < started_at:
            last_seen = entry.finding.seen_until
        finding = replace(source, since=entry.finding.since if entry else since, last_seen=last_seen, jobs=sorted(jobs))
        fabric = self._state.fabrics.get(source.fabric or "", self._state.default)
        finding.summary = labelled_summary(fabric.topology, source)
        if entry is None:
            entry = self._open[source.id] = _Entry(source, finding, finding, finding)
            self.opened_at[source.id] = last_seen
            self._ended_at.pop(source.id, None)
            if (row := self._last_rows.pop(adapter_fault(finding), None)) and row[1] == since:
                self.retracted.add(row)  # It goes on in that row, which may be under an old name.
            self.retracted.discard((source.id, since))
        elif last_seen == entry.finding.seen_until:  # Only its window goes on, so a job that starts now is not touched.
            jobs = set()
        is_news = entry.opened is finding or not _is_same(entry.opened, finding)
        if finding.is_serious or entry.finding.is_serious:
            entry.eased_at = None if finding.is_serious else entry.finding.seen_until
        entry.source, entry.finding, entry.has_lapsed, entry.over_at = source, finding, False, None
        self.recent[source.id] = finding
        entry.opened = finding if is_news else entry.opened
        entry.worst = max(finding, entry.worst, key=_badness)
        entry.note_victims(finding, last_seen)
        entry.marks = {witness: own.observed_seconds for witness, own in witnesses(self._state, finding).items()}
        if loads := {k: p.load for k, p in blocked_ports(self._state, finding).items() if not p.wait_is_hidden}:
            entry.sending_ratios = {label: load.utilization_ratio for label, load in loads.items() if load}
        is_due = now - entry.written_at >= _REWRITE_SECONDS and finding.is_serious
        if is_news or is_due or not jobs <= entry.jobs:
            entry.jobs |= jobs
            entry.written_at = now
            self.changes.append(entry.episode())

    def widen(self, fuller: Finding) -> None:
        """Gives an open finding the times, jobs and figures that a replay of late reports found for it."""
        entry = self._open[fuller.id]
        if fuller.since < entry.finding.since:
            self.retracted.add((fuller.id, entry.finding.since))
        entry.finding = self.recent[fuller.id] = replace(entry.finding, since=fuller.since, last_seen=fuller.seen_until)
        entry.worst, entry.jobs = max(entry.worst, fuller, key=_badness), entry.jobs | set(fuller.jobs)
        entry.note_victims(fuller, max(fuller.seen_until, self._state.started_at))
        self.changes.append(entry.episode())

    def ids_under_new_names(self, heirs: Mapping[str, str]) -> Iterator[str]:
        """Yields the id that each open finding of a node will have once that node is renamed."""
        for old, new in heirs.items():
            yield from (new_id for key in self._open if old in key and (new_id := _renamed(key, old, new)) != key)

    def rename(self, old: str, new: str) -> None:
        """Gives a node's findings to its new name, so that each goes on in the same row."""
        for key, entry in list(self._open.items()):
            if (new_id := _renamed(key, old, new)) != key and new_id not in self._open:
                nodes, affected = (
                    sorted({new if name == old else name for name in names})
                    for names in (entry.finding.nodes, entry.finding.affected)
                )
                self._move(key, id=new_id, nodes=nodes, affected=affected)

    def _move(self, finding_id: str, **fields: Any) -> None:
        entry = self._open.pop(finding_id)
        self.retracted.add((finding_id, self.recent.pop(finding_id).since))
        entry.finding, entry.worst = replace(entry.finding, **fields), replace(entry.worst, **fields)
        self._open[entry.finding.id], self.recent[entry.finding.id] = entry, entry.finding
        self.opened_at[entry.finding.id] = self.opened_at.pop(finding_id)
        self._ended_at.pop(entry.finding.id, None)
        self.retracted.discard((entry.finding.id, entry.finding.since))
        self.changes.append(entry.episode())

    def close(self, finding_id: str) -> None:
        entry = self._open.pop(finding_id)
        del self.recent[finding_id], self.opened_at[finding_id]
        self.changes.append(entry.episode(is_over=True))
        if fault := adapter_fault(entry.finding):
            self._last_rows[fault] = finding_id, entry.finding.since

    def _give_way(self, entry: _Entry) -> None:
        self.close(entry.finding.id)
        if self._is_a_first_guess(entry):
            self.changes.pop()
            self.retracted.add((entry.finding.id, entry.finding.since))

    def _is_a_first_guess(self, entry: _Entry) -> bool:
        finding = entry.finding
        seconds = finding.seen_until - finding.since
        if is_traced(finding):  # It is dated from the start of the window in which it was found.
            return seconds <= _FIRST_GUESS_SECONDS + self._state.limits.load_window_seconds
        return seconds <= _FIRST_GUESS_SECONDS and not entry.has_lapsed  # One that had gone was a fault of its own.

    def _is_an_echo(self, jam: Finding) -> bool:
        """True for waiting with no known root, on nodes that were behind an open root within the same window.

        As congestion ends, the hosts' windows still show it after its root's no longer does, or after its job has gone.
        """
        if jam.links or not (jam.affected and is_traced(jam)):
            return False
        roots = [entry for entry in self._open.values() if entry.victims and entry.finding.fabric == jam.fabric]
        since = jam.seen_until - self._state.limits.load_window_seconds
        return all(any(root.victims.get(name, 0.0) >= since for root in roots) for name in jam.affected)

    def _is_hidden(self, finding_id: str) -> bool:
        """True for congestion whose wait counters have stuck, while those ports send as little as they did."""
        entry = self._open.get(finding_id)
        if entry is None or not (entry.sending_ratios and entry.finding.is_serious):
            return False
        return any(
            port.wait_is_hidden and port.load and 0.5 < port.load.utilization_ratio / before < 1.25
            for label, port in blocked_ports(self._state, entry.worst).items()
            if (before := entry.sending_ratios.get(label))
        )

    def _is_over(self, entry: _Entry, now: float) -> bool:
        """True once some witness has gone on reporting without the fault. Silence clears nothing."""
        finding, limits = entry.finding, self._state.limits
        if not (row_of(finding.kind).holds and finding.is_serious) or finding.is_from_probe:
            return True
        if now - finding.seen_until > limits.forget_seconds:
            return True
        readings, is_hidden = witnesses(self._state, finding), self._is_hidden(finding.id)
        # A witness that could not see starts its count again.
        entry.marks = {
            witness: own.observed_seconds
            if own.is_blind or is_hidden
            else entry.marks.get(witness, own.observed_seconds)
            for witness, own in readings.items()
        }
        needed = [witness for witness, own in readings.items() if own.is_needed] or readings
        entry.has_lapsed |= any(readings[witness].observed_seconds > entry.marks[witness] for witness in needed)
        is_clear = {w: own.observed_seconds - entry.marks[w] >= limits.clear_seconds for w, own in readings.items()}
        deciding = [is_clear[w] for w, own in readings.items() if own.stale_at > now or own.is_needed]
        # A backlog can show that a link's fault has ended. A trace looks only at fresh readings.
        return all(deciding) if deciding else any(is_clear.values()) and not is_traced(finding)
