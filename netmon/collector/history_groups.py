"""Adds up the rows of the history for each cable or node."""

from __future__ import annotations

import heapq
import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable

from netmon.model.health import Episode, Finding
from netmon.model.history import Grouping, HistoryFilter, HistoryGroup, names_of, nodes_of
from netmon.model.report import DEFAULT_FABRIC


class Tally:
    """A group holds only the numbers of its rows, since one row may name thousands of nodes."""

    def __init__(self, by: Grouping, wanted: HistoryFilter) -> None:
        self._by, self._wanted = by, wanted
        self._since, self._until = array("d"), array("d")
        self._kinds: list[str] = []
        self._jobs: list[tuple[str, ...]] = []
        self._rows: dict[str, array[int]] = defaultdict(lambda: array("I"))  # A cable's key begins with its fabric.
        self._at_fault: Counter[str] = Counter()

    @property
    def has_rows(self) -> bool:
        return bool(self._kinds)

    def add(self, episodes: Iterable[Episode]) -> None:
        for episode in episodes:
            finding, number = episode.finding, len(self._kinds)
            since = max(finding.since, self._wanted.since)
            until = min(finding.seen_until if episode.until is None else episode.until, self._wanted.until)
            self._since.append(since)
            self._until.append(until if finding.is_serious else since)
            self._kinds.append(finding.kind)
            self._jobs.append(tuple(finding.jobs) if finding.is_serious else ())
            keys = self._keys(finding)
            for key in keys:
                self._rows[key].append(number)
            self._at_fault.update(keys if self._by == "link" else keys.intersection(finding.nodes))

    def _keys(self, finding: Finding) -> set[str]:
        """A row may also name cables and nodes that were not asked about, whose sums would be incomplete."""
        wanted = self._wanted
        if self._by == "node":
            names = set(nodes_of(finding))
            return names if wanted.nodes is None else names & wanted.nodes
        return {
            f"{finding.fabric or DEFAULT_FABRIC} {' <-> '.join(sorted(filter(None, (link.from_, link.to))))}"
            for link in finding.links
            if wanted.link is None or wanted.link in names_of(link)
        }

    def worst(self, limit: int) -> list[HistoryGroup]:
        """Returns the groups that lost the most time."""
        lost = {key: self._covered_seconds(rows) for key, rows in self._rows.items()}
        keys = heapq.nsmallest(
            limit, lost, key=lambda key: (-lost[key], -self._at_fault[key], -len(self._rows[key]), key)
        )
        return [self._group(key, lost[key]) for key in keys]

    def _group(self, key: str, lost_seconds: float) -> HistoryGroup:
        rows = self._rows[key]
        fabric, name = key.split(" ", 1) if self._by == "link" else ("", key)
        return HistoryGroup(
            name=name,
            fabric=fabric or None,
            episodes=len(rows),
            at_fault=self._at_fault[key],
            lost_seconds=lost_seconds,
            kinds=sorted({self._kinds[row] for row in rows}),
            jobs=sorted({job for row in rows for job in self._jobs[row]}),
        )

    def _covered_seconds(self, rows: array[int]) -> float:
        seconds, reached = 0.0, -math.inf
        for row in sorted(rows, key=self._since.__getitem__):
            since, until = max(self._since[row], reached), self._until[row]
            if until > since:
                seconds, reached = seconds + until - since, until
        return round(seconds, 3)
