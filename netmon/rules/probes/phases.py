"""Compares runs of the same tool and phase across node counts, by their rate on the wire."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from netmon.model.scaling import Run


class Fall(NamedTuple):
    before: Run
    after: Run

    @property
    def kept_ratio(self) -> float:
        return (self.after.wire_gbytes_per_s or 0) / (self.before.wire_gbytes_per_s or 1)


def crosses_fabric(run: Run) -> bool:
    """True if the run used the network. Nodes of one NVLink domain (GB200 NVL72) reach each other without it."""
    nvlink_only = run.backend == "nccl" and run.transport is not None and "NET" not in run.transport
    return run.nodes > 1 and bool(run.wire_gbytes_per_s) and not nvlink_only


def comparable(runs: Iterable[Run]) -> list[list[Run]]:
    """Groups the runs that crossed the fabric by tool and phase, and sorts each group by node count."""
    alike = defaultdict(list)
    for run in runs:
        if crosses_fabric(run):
            alike[run.tool, run.phase].append(run)
    return [sorted(group, key=lambda run: run.nodes) for group in alike.values()]


def changes(runs: Iterable[Run]) -> list[Fall]:
    """Pairs each run with the best comparable run on fewer nodes."""
    found = []
    for group in comparable(runs):
        for run in group:
            if fewer := [other for other in group if other.nodes < run.nodes]:
                found.append(Fall(max(fewer, key=lambda other: other.wire_gbytes_per_s or 0), run))
    return found


def falls(runs: Iterable[Run], collapse_ratio: float) -> list[Fall]:
    return [change for change in changes(runs) if change.kept_ratio < collapse_ratio]
