"""Adds up the rows of the history for each cable or node."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from netmon.model.health import Episode, Finding
from netmon.model.history import Grouping, HistoryFilter, HistoryGroup, names_of, nodes_of
from netmon.model.report import DEFAULT_FABRIC

_Key = tuple[str, str | None]  # These are a name and a fabric.


class _Span(NamedTuple):
    """What is kept of a row. All its groups share one, since a row may name thousands of nodes."""

    since: float
    until: float
    kind: str
    jobs: tuple[str, ...]


class Tally:
    def __init__(self, by: Grouping, wanted: HistoryFilter) -> None:
        self._by, self._wanted = by, wanted
        self._spans: dict[_Key, list[_Span]] = defaultdict(list)
        self._at_fault: Counter[_Key] = Counter()

    def add(self, episodes: Iterable[Episode]) -> None:
        for episode in episodes:
            finding = episode.finding
            since = max(finding.since, self._wanted.since)
            until = min(finding.seen_until if episode.until is None else episode.until, self._wanted.until)
            if finding.is_serious:
                span = _Span(since, until, finding.kind, tuple(finding.jobs))
            else:
                span = _Span(since, since, finding.kind, ())
            for key, is_at_fault in dict(self._keys(finding)).items():
                self._spans[key].append(span)
                if is_at_fault:
                    self._at_fault[key] += 1

    def _keys(self, finding: Finding) -> Iterator[tuple[_Key, bool]]:
        """A row may also name cables and nodes that were not asked about, whose sums would be incomplete."""
        wanted = self._wanted
        if self._by == "node":
            names, at_fault = set(nodes_of(finding)), set(finding.nodes)
            yield from (((name, None), name in at_fault) for name in names & (wanted.nodes or names))
            return
        for link in finding.links:
            if wanted.link is None or wanted.link in names_of(link):
                name = " <-> ".join(sorted(filter(None, (link.from_, link.to))))
                yield (name, finding.fabric or DEFAULT_FABRIC), True

    def worst(self, limit: int) -> list[HistoryGroup]:
        """Returns the groups that lost the most time."""
        lost = {key: _covered_seconds(spans) for key, spans in self._spans.items()}
        keys = sorted(lost, key=lambda key: (-lost[key], -self._at_fault[key], -len(self._spans[key]), key))
        return [
            HistoryGroup(
                name=key[0],
                fabric=key[1],
                episodes=len(self._spans[key]),
                at_fault=self._at_fault[key],
                lost_seconds=lost[key],
                kinds=sorted({span.kind for span in self._spans[key]}),
                jobs=sorted({job for span in self._spans[key] for job in span.jobs}),
            )
            for key in keys[:limit]
        ]


def _covered_seconds(spans: Iterable[_Span]) -> float:
    seconds, reached = 0.0, -math.inf
    for since, until, _, _ in sorted(spans):
        if until > reached and until > since:
            seconds, reached = seconds + until - max(since, reached), until
    return round(seconds, 3)
