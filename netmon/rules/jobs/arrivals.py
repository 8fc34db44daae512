"""Estimates how long each rank waited in Gloo's collectives, of which only the time of the call is recorded."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
from msgspec.structs import replace

from netmon.model.traces import RankTrace, Traces
from netmon.rules.jobs.joined import Joined
from netmon.state.columns import Array

_ON_TIME_QUANTILE = 0.2  # Each rank is taken to be on time in at least this share of a group's collectives.
_ORDERLY_RATIO = 0.9


def with_waits(job: Joined, is_one_machine: bool) -> tuple[Traces, bool]:
    """Returns the traces with each rank's wait for the last one as its duration, and whether they had one clock."""
    by_group = defaultdict(list)
    for (group, _), calls in sorted(job.finished().items()):
        by_group[group].append(calls)
    # For each group this has a row of nanoseconds for each collective, and a column for each rank.
    tables = {}
    for group, rows in by_group.items():
        ranks = sorted(set.intersection(*map(set, rows)))
        tables[group] = ranks, np.array([[calls[rank].time_created_ns for rank in ranks] for calls in rows])
    has_one_clock = is_one_machine and all(_is_in_order(times) for _, times in tables.values())
    clocks: dict[int, tuple[str, int]] = {}  # This has the widest group of each rank, and its offset there.
    waits_ms = {}
    for group, (ranks, times) in sorted(tables.items(), key=lambda item: -len(item[1][0])):
        if len({clocks.get(rank, (rank, 0))[0] for rank in ranks}) == 1:
            offsets = np.array([clocks.get(rank, (group, 0))[1] for rank in ranks])
        else:
            offsets = np.zeros(len(ranks), np.int64) if has_one_clock else _offsets_ns(times)
            clocks = {rank: (group, own) for rank, own in zip(ranks, offsets.tolist(), strict=True)} | clocks
        for calls, row in zip(by_group[group], times - offsets, strict=True):
            for rank, wait_ns in zip(ranks, (row.max(initial=0) - row).tolist(), strict=True):
                waits_ms[id(calls[rank])] = wait_ns / 1e6
    timed = {
        rank: RankTrace([replace(call, duration_ms=waits_ms.get(id(call), 0.0)) for call in trace.calls], trace.members)
        for rank, trace in job.traces.ranks.items()
    }
    return replace(job.traces, ranks=timed), has_one_clock


def _is_in_order(times: Array) -> bool:
    """By one clock, all ranks have called a collective before any calls the next."""
    return len(times) < 2 or not times.size or (times[:-1].max(1) <= times[1:].min(1)).mean() >= _ORDERLY_RATIO


def _offsets_ns(times: Array) -> Array:
    """Returns how far each rank's clock is ahead, on the view that one rank is late rather than all others early."""
    rough = times - times[:, :1]
    rough = np.median(rough, axis=0).astype(np.int64) if times.size else rough.sum(0)
    aligned = times - rough
    lateness = aligned - np.sort(aligned, axis=1)[:, (len(rough) - 1) // 2, None]
    offsets: Array = rough + np.quantile(lateness, _ON_TIME_QUANTILE, axis=0).astype(np.int64)
    return offsets
