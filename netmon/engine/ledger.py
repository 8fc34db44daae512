"""Gives findings a life: they keep their id and start, and close only after a stable period that was really seen."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from netmon.model.health import CONGESTION_KINDS, Episode, Finding, worst_first
from netmon.model.thresholds import Thresholds
from netmon.state.fabric import Fabric
from netmon.state.tracks import NodeTrack, PortTrack
from netmon.topology.graph import End

Witness = NodeTrack | PortTrack[Any]
_MAX_WITNESS_VICTIMS = 8
_TRAFFIC_KINDS = (*CONGESTION_KINDS, "congestion")


@dataclass
class _Entry:
    finding: Finding
    opened: Finding  # as it was when it opened, or last changed its nature
    seen_at: float
    # How much each source had observed when the finding was last seen.
    marks: dict[Witness, float]
    over_at: float | None = None  # since when it has looked over


def _is_same(opened: Finding, now: Finding) -> bool:
    same_place = not now.links or (bool(opened.links) and opened.links[0] in now.links)
    return (opened.kind, opened.severity) == (now.kind, now.severity) and same_place


class Ledger:
    def __init__(self, fabric: Fabric, limits: Thresholds) -> None:
        self._fabric, self._limits = fabric, limits
        self._open: dict[str, _Entry] = {}
        self.changes: list[Episode] = []  # for the store to take

    @property
    def findings(self) -> list[Finding]:
        return worst_first(entry.finding for entry in self._open.values())

    def is_open(self, finding_id: str) -> bool:
        return finding_id in self._open

    def as_opened(self, finding: Finding) -> Finding:
        entry = self._open.get(finding.id)
        return entry.opened if entry else finding

    def restore(self, findings: Iterable[Finding], now: float) -> None:
        self._open.update((finding.id, _Entry(finding, finding, now, {})) for finding in findings)

    def update(self, seen: Iterable[Finding], now: float, traced_at: float) -> None:
        current = {finding.id: finding for finding in seen}
        for finding in current.values():
            before = self._open.get(finding.id)
            finding = replace(finding, since=before.finding.since if before else min(finding.since or now, now))
            opened = before.opened if before and _is_same(before.opened, finding) else finding
            if opened is finding:
                self.changes.append(Episode(finding=finding))
            marks = {witness: witness.observed_seconds for witness in self._witnesses(finding)}
            self._open[finding.id] = _Entry(finding, opened, now, marks)
        rooted = {
            name for finding in current.values() if "lost_gbytes_per_s" in finding.evidence for name in finding.affected
        }
        for entry in [entry for entry in self._open.values() if entry.finding.id not in current]:
            superseded = entry.finding.kind in _TRAFFIC_KINDS and not rooted.isdisjoint(entry.finding.affected)
            entry.over_at = (entry.over_at or now) if self._is_over(entry, now) else None
            # An earlier trace has not seen the reports that make it look over, such as a backlog after a partition.
            is_traced = entry.finding.kind in _TRAFFIC_KINDS and not entry.finding.is_from_probe
            if superseded or (entry.over_at is not None and (traced_at >= entry.over_at or not is_traced)):
                self.close(entry.finding.id, now)

    def close(self, finding_id: str, now: float) -> None:
        finding = self._open.pop(finding_id).finding
        self.changes.append(Episode(finding=finding, until=max(now, finding.since)))

    def _witnesses(self, finding: Finding) -> list[Witness]:
        fabric = self._fabric
        sides = [side for link in finding.links[:1] for side in (link.from_end, link.to_end) if side and side.switch]
        ports = [track for side in sides if (track := fabric.switch_ports.get(End(side.guid or "", side.port or 0)))]
        # A fault on a switch's cable cannot be cleared by those who only suffer from it.
        victims = [] if sides and finding.kind not in _TRAFFIC_KINDS else finding.affected[:_MAX_WITNESS_VICTIMS]
        return [*ports, *(fabric.nodes[name] for name in finding.nodes or victims if name in fabric.nodes)]

    def _is_over(self, entry: _Entry, now: float) -> bool:
        """Silence clears nothing: some source must have gone on reporting without the fault."""
        finding = entry.finding
        if finding.kind == "node_stale" or finding.severity == "info" or finding.is_from_probe:
            return True
        if now - entry.seen_at > self._limits.forget_seconds:
            return True
        fresh = [witness for witness in self._witnesses(finding) if witness.stale_at > now]
        for witness in fresh:
            entry.marks.setdefault(witness, witness.observed_seconds)
        return bool(fresh) and all(w.observed_seconds - entry.marks[w] >= self._limits.clear_seconds for w in fresh)
