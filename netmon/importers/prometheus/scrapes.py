"""Finds the times at which a node or a switch was read. Each is given once, however many servers scraped it."""

from __future__ import annotations

import math
from bisect import insort
from collections.abc import Iterable
from itertools import pairwise
from statistics import median_low

from netmon.importers.prometheus.samples import Series, Times, nearest

_FASTEST_PACE_SECONDS, _SLOWEST_PACE_SECONDS = 1.0, 600.0
_REMEMBERED_GAPS = 5


class Scrapes:
    def __init__(self) -> None:
        self.pace_seconds = 60.0  # This is Prometheus's default.
        self.last_at = -math.inf
        self._gaps: list[float] = []

    def take(self, marks: Iterable[Series]) -> tuple[Times, int]:
        """Returns the times of the readings, and the place of the first that no earlier call has returned.

        The fullest series sets the times, and the others only fill its gaps.
        """
        runs = sorted({series.times for series in marks}, key=lambda run: (-len(run), run))
        if not runs:
            return (), 0
        times = list(runs[0])
        own = times if len(times) > 1 or not 0 < self.last_at < times[0] else [self.last_at, *times]
        if gaps := self._gaps + [later - at for at, later in pairwise(own) if later > self.last_at]:
            self.pace_seconds = min(max(round(median_low(gaps), 1), _FASTEST_PACE_SECONDS), _SLOWEST_PACE_SECONDS)
        self._gaps = gaps[-_REMEMBERED_GAPS:]
        for at in (at for run in runs[1:] for at in run):
            if math.isnan(nearest(times, at, 0.9 * self.pace_seconds)):
                insort(times, at)
        # Another replica's reading may follow the last one so closely that their interval would say nothing.
        first = sum(at <= self.last_at + 0.25 * self.pace_seconds for at in times)
        self.last_at = times[-1] if first < len(times) else self.last_at
        return tuple(times), first
