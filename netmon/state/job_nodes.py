"""What a node that runs a job is doing: how much it sends, any other sign of work, and its traced ranks."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from netmon.model.job import WORKING_BYTES_PER_S
from netmon.model.report import Rank, Report
from netmon.state.hosts import Round
from netmon.state.nodes import ROLES, Node
from netmon.state.port_columns import PortColumns
from netmon.state.window import INEXACT, MEASURED, RECEIVING, SENDING, WAITING

_COMPUTE = ROLES.index("compute")
# A GPU that spins in a collective runs a kernel all the time, and hardly touches its memory.
_WORKING_MEMORY_RATIO = 0.05
_SAVING_BYTES_PER_S = 20e6  # Logs and metrics stay below this, on every node of a large job. A checkpoint does not.


class Traffic(NamedTuple):
    """What a node's ports did in one reading. All but the last field cover only its compute ports."""

    ports: float
    measured_ports: float
    link_gbps: float
    sent_bytes_per_s: float
    received_bytes_per_s: float
    sending_ratio: float  # This and the next are summed over the ports whose wait is known.
    waiting_ratio: float
    other_bytes_per_s: float


def traffic_by_node(done: Round, columns: PortColumns) -> dict[int, Traffic]:
    """The key is a node's number."""
    rows, slot = done.ports.rows, done.ports.newest
    is_compute, is_measured = columns.role[rows] == _COMPUTE, slot[MEASURED] > 0
    sending, receiving, waiting = slot[[SENDING, RECEIVING, WAITING]] / np.where(is_measured, slot[MEASURED], np.inf)
    capacity, is_known = columns.capacity_bytes_per_s[rows], slot[INEXACT] == 0
    own = [is_compute, is_measured, columns.best_gbps[rows], sending * capacity, receiving * capacity]
    fields = [*(is_compute * own_field for own_field in (*own, sending * is_known, waiting * is_known))]
    fields.append(~is_compute * (sending + receiving) * capacity)
    numbers, places = np.unique(columns.owner[rows], return_inverse=True)
    sums = np.array([np.bincount(places, field, len(numbers)) for field in fields])
    return dict(zip(numbers.tolist(), map(Traffic._make, sums.T.tolist()), strict=True))


class SeenRank(Struct, gc=False):
    rank: Rank  # This is as it was last reported, without its calls.
    node: str
    alive_at: float = 0.0
    gone_at: float | None = None
    calls: bytes = b""
    calls_at: float = 0.0
    calls_period: int = 0
    has_current_calls: bool = False  # It has not moved since it gave them.


class JobNode(Struct, gc=False):
    jobs: tuple[str, ...] = ()
    clock: float = 0.0
    clock_id: int = 0
    interval_seconds: float = 0.0
    link_gbps: float = 0.0  # This is the sum over the links that carry its jobs' traffic.
    quiet_seconds: float = 0.0  # For this long those links have carried next to nothing.
    idle_seconds: float = 0.0  # For this long there has been no other sign of work either.
    is_productive: bool = False  # Its last reading showed traffic or computing, and not only files being moved.
    is_on_nvlink: bool = False  # Its last reading showed traffic only on NVLinks, which reach its job's other nodes.
    work: str = ""  # This completes "gpu01 ...", for its last sign of work.
    counts: dict[tuple[str, str], int] = {}  # These are the bytes of its interfaces and NVLinks at its last reading.
    ranks: list[SeenRank] = []

    def advance(self, node: Node, traffic: Traffic | None, is_watched: bool, shares_nvlink: bool) -> Traffic | None:
        """Returns the traffic of the node's jobs, or None if it is unknown. Without RDMA, that is Ethernet's.

        Other signs of work are looked for only if `is_watched`, since that needs the whole report.
        """
        seconds = self.interval_seconds = node.clock - self.clock if node.clock_id == self.clock_id else 0.0
        self.clock, self.clock_id = node.clock, node.clock_id
        has_rdma = bool(traffic and traffic.ports)
        other_bytes_per_s = traffic.other_bytes_per_s if traffic else 0.0
        report = node.report if not has_rdma or (is_watched and not _is_moving(traffic)) else None
        before, self.counts = self.counts, _counts(report) if report else {}
        rates = {key: (n - before[key]) / seconds for key, n in self.counts.items() if seconds and key in before}
        if report and not has_rdma:
            traffic = _over_ethernet(report, rates)
        self.is_on_nvlink = shares_nvlink and not _is_moving(traffic) and _moves_on_nvlink(rates)
        self.is_productive = bool(seconds) and (_is_moving(traffic) or self.is_on_nvlink)
        if not seconds:
            return None
        if self.is_productive:
            self.quiet_seconds, self.idle_seconds = 0.0, 0.0
            self.work = f"moves data over {'NVLink' if self.is_on_nvlink else 'the network'}"
        elif traffic and traffic.measured_ports < traffic.ports and not self.quiet_seconds:
            pass  # The traffic may be on the ports that were not read.
        else:
            work = _computing(report, rates) if report else ""
            self.is_productive = bool(work)
            if any(own.rank.is_writing for own in self.ranks):
                work = "reads or writes files, as for a checkpoint"
            elif other_bytes_per_s + sum(n for key, n in rates.items() if key[1] != "nvlink") >= _SAVING_BYTES_PER_S:
                work = "moves data on another network, as for a checkpoint"
            self.quiet_seconds += seconds
            self.idle_seconds, self.work = 0.0 if work else self.idle_seconds + seconds, work or self.work
        if traffic and traffic.measured_ports:
            self.link_gbps = traffic.link_gbps
            return traffic
        return None

    def note_ranks(self, node: Node, ranks: list[Rank]) -> set[str]:
        """Returns the jobs of the ranks that have moved since the last reading."""
        before = {(own.rank.job, own.rank.rank, own.rank.pid): own for own in self.ranks}
        self.ranks = []
        for rank in ranks:
            seen = before.get((rank.job, rank.rank, rank.pid)) or SeenRank(rank, node.name)
            if rank.state == "gone":
                seen.gone_at = seen.gone_at or node.seen_at
            else:
                seen.alive_at, seen.gone_at = node.seen_at, None
            if rank.calls:
                seen.calls, seen.calls_at, seen.calls_period = rank.calls, node.seen_at, rank.calls_period
            has_stayed = rank.still_seconds > seen.rank.still_seconds
            seen.has_current_calls = rank.still_seconds > 0 and (
                bool(rank.calls) or (seen.has_current_calls and has_stayed)
            )
            seen.rank = replace(rank, calls=b"", place=rank.place or (seen.rank.place if has_stayed else ""))
            self.ranks.append(seen)
        moving = (rank for rank in ranks if rank.state == "running" and not rank.still_seconds)
        return {rank.job for rank in moving if (rank.job, rank.rank, rank.pid) in before}


def _is_moving(traffic: Traffic | None) -> bool:
    return bool(traffic and traffic.sent_bytes_per_s + traffic.received_bytes_per_s >= WORKING_BYTES_PER_S)


def _counts(report: Report) -> dict[tuple[str, str], int]:
    counts = {
        (own.name, name): own.counters[name]
        for own in report.interfaces
        for name in ("tx_bytes", "rx_bytes")
        if name in own.counters
    }
    links = {str(gpu.index): gpu.nvlinks.tx_bytes for gpu in report.gpus if gpu.nvlinks and gpu.nvlinks.tx_bytes}
    return counts | {(index, "nvlink"): sum(filter(None, own)) for index, own in links.items()}


def _over_ethernet(report: Report, rates: dict[tuple[str, str], float]) -> Traffic | None:
    measured = [own for own in report.interfaces if rates.get((own.name, "tx_bytes"), -1) >= 0]
    if not measured:
        return None
    sent, received = ([max(rates.get((own.name, n), 0), 0) for own in measured] for n in ("tx_bytes", "rx_bytes"))
    link_gbps = sum(own.rate_gbps or 0 for own, rate in zip(measured, sent, strict=True) if rate >= max(sent) / 4)
    return Traffic(1, 1, link_gbps * (max(sent) >= WORKING_BYTES_PER_S), sum(sent), sum(received), 0, 0, 0)


def _computing(report: Report, rates: dict[tuple[str, str], float]) -> str:
    if any((gpu.memory_ratio or 0) >= _WORKING_MEMORY_RATIO for gpu in report.gpus):
        return "computes on its GPUs"
    return "moves data over NVLink" if _moves_on_nvlink(rates) else ""


def _moves_on_nvlink(rates: dict[tuple[str, str], float]) -> bool:
    return sum(rate for key, rate in rates.items() if key[1] == "nvlink") >= WORKING_BYTES_PER_S
