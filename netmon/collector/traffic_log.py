"""Keeps the recent traffic and waiting of every port, for the console's plots.

Now and then it copies three figures from the window that the rules read. Taking a report never touches it.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netmon.state.columns import Array
from netmon.state.port_columns import PortColumns
from netmon.state.ports import PortState
from netmon.state.state import State
from netmon.state.window import INEXACT, MEASURED, MIN_WAIT_RATIO, RECEIVING, SENDING, WAITING

_MAX_BYTES, _MAX_SAMPLES = 64e6, 720
# The samples of a large cluster are further apart, which bounds the CPU that they take.
_LEAST_STEP_SECONDS, _PORTS_PER_SECOND = 10.0, 10_000


def figures_of(ports: PortColumns, rows: Array | slice, now: float) -> Array:
    """Returns the GB/s sent, the GB/s received and the stall ratio, as a line each. What is unknown is NaN."""
    sums = ports.sums[: INEXACT + 1, rows]
    is_known = (ports.stale_at[rows] > now) & ~ports.is_missing[rows] & (sums[MEASURED] > 0)
    seconds, waiting = np.where(is_known, sums[MEASURED], np.nan), sums[WAITING]
    with np.errstate(all="ignore"):
        rates = sums[SENDING : RECEIVING + 1] * (ports.capacity_bytes_per_s[rows] / 1e9 / seconds)
        # As in the rules, a nearly idle port's few ticks are no stall. An inexact wait is a lower bound.
        calm = np.where(is_known & (sums[INEXACT] == 0), 0.0, np.nan)
        stalls = np.where(waiting >= MIN_WAIT_RATIO * seconds, waiting / (waiting + sums[SENDING]), calm)
        return np.array([*rates, stalls], np.float16)


class _Sample(NamedTuple):
    at: float
    tables: list[Array]


class Curves(NamedTuple):
    """What some ports did together. Their rates are summed, and the stall is that of the worst one."""

    sent_gbytes_per_s: list[float]
    received_gbytes_per_s: list[float]
    stall_ratio: list[float]


class TrafficLog:
    def __init__(self, state: State) -> None:
        self._tables = [state.hosts.table, state.switches.table, state.adapters.table]
        self._owners = [np.zeros(0, np.int32) for _ in self._tables]  # The rows had these at the last sample.
        self._samples: deque[_Sample] = deque(maxlen=_MAX_SAMPLES)
        self._due_at = -math.inf

    @property
    def step_seconds(self) -> float:
        return max(_LEAST_STEP_SECONDS, sum(table.size for table in self._tables) / _PORTS_PER_SECOND)

    def sample_if_due(self, now: float) -> None:
        if now < self._due_at:
            return
        self._due_at = now + self.step_seconds
        for place, table in enumerate(self._tables):
            before, self._owners[place] = self._owners[place], table.columns.owner[: table.size].copy()
            # A row that has gone to another port must not bring its past along.
            reused = np.flatnonzero(before != self._owners[place][: len(before)])
            for old in (sample.tables[place] for sample in self._samples) if len(reused) else ():
                old[:, reused[reused < old.shape[1]]] = np.nan
        figures = [figures_of(table.columns, slice(table.size), now) for table in self._tables]
        while (len(self._samples) + 1) * sum(own.nbytes for own in figures) > _MAX_BYTES:
            self._samples.popleft()
        self._samples.append(_Sample(now, figures))

    def times(self, now: float) -> list[float]:
        """The present is the last point of every curve."""
        return [*(sample.at for sample in self._samples), now]

    def curves(self, ports: Sequence[PortState], now: float) -> Curves:
        parts = [np.full((len(self._samples) + 1, 3, 1), np.nan)]
        for place, table in enumerate(self._tables):
            if len(rows := np.array([port.row for port in ports if port.columns is table.columns], np.intp)):
                parts.append(self._past_and_present(place, rows, now))
        figures = np.concatenate(parts, axis=2)
        rates = np.where(np.isnan(figures[:, :2]).all(axis=2), np.nan, np.nansum(figures[:, :2], axis=2))
        stalls = np.fmax.reduce(figures[:, 2], axis=1)
        return Curves(*(line.round(4).tolist() for line in (*rates.T, stalls)))

    def _past_and_present(self, place: int, rows: Array, now: float) -> Array:
        columns, owners = self._tables[place].columns, self._owners[place]
        figures, is_same = np.full((len(self._samples) + 1, 3, len(rows)), np.nan), rows < len(owners)
        is_same[is_same] = owners[rows[is_same]] == columns.owner[rows[is_same]]
        for number, sample in enumerate(self._samples):
            is_there = is_same & (rows < sample.tables[place].shape[1])
            figures[number][:, is_there] = sample.tables[place][:, rows[is_there]]
        figures[-1] = figures_of(columns, rows, now)
        return figures
