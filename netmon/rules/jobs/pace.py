"""Finds why a job that still runs is slow: a hot rank, a late rank or the network."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from netmon.model.job import JobDocument
from netmon.model.traces import Call
from netmon.rules.jobs.joined import Joined, group_text, subject

# With fewer collectives than this, the start of the job or one pause would decide.
LEAST_COLLECTIVES, _LEAST_OF_A_GROUP = 16, 3
# A rank that receives this many times its peers' tokens sets the pace. In a dispatch, all send about as much.
_HOT_FACTOR, _EVEN_FACTOR = 1.5, 1.25
# A loss of less than this share of the time is within the jitter of a healthy job.
LOSS_RATIO = 0.1
# A healthy network gives a large collective more than this share of the line rate.
_WIRE_RATIO = 0.5
# Latency bounds a collective whose data would cross the link in less time than this.
_LEAST_WIRE_SECONDS, _LEAST_WIRE_BYTES = 0.0005, 1 << 20  # The second is for a link of unknown rate.
_PEERS_ASKED = 16  # This bounds the work.


class Wire(NamedTuple):
    """One group's large collectives. The seconds are those of the rank that came last, and so did not wait."""

    call: Call
    bytes_per_s: float
    seconds: float


class Pace:
    def __init__(self, job: Joined) -> None:
        self._job, self.finished = job, job.finished()
        timed = {key: calls for key, calls in self.finished.items() if None not in _durations(calls)}
        # A group's first collective also sets up its connections.
        self.timed = {key: calls for key, calls in timed.items() if key[1] > 1}
        self._spans = {rank: span for rank in job.traces.ranks if (span := self._span_ns(rank))}
        self.seconds = statistics.median([(end - start) / 1e9 for start, end in self._spans.values()] or [0.0])

    def _span_ns(self, rank: int) -> tuple[int, int] | None:
        """Returns the longest time in which all the rank's collectives can be compared.

        Dumps may cover different times. A rank that waited in one group would otherwise look late in another.
        """
        runs: list[list[Call]] = [[]]
        for call in self._job.traces.ranks[rank].calls:
            if call.is_collective:
                group = call.process_group[0]
                if (group, call.collective_seq_id) in self.timed:
                    runs[-1].append(call)
                elif runs[-1] and call.is_done and self._job.dump_counts[group] > 1 and call.duration_ms is not None:
                    runs.append([])
        run = max(runs, key=len)
        return (run[0].time_created_ns, run[-1].time_created_ns + int(_seconds(run[-1]) * 1e9)) if run else None

    def hot_rank(self) -> JobDocument | None:
        """A hot rank is late too, so this is asked first."""
        received, counts = defaultdict[str, dict[int, int]](lambda: defaultdict(int)), defaultdict[str, int](int)
        for (group, _), calls in self.finished.items():
            if next(iter(calls.values())).operation.startswith("all_to_all"):
                sent = [call.input_bytes for call in calls.values()]
                if max(sent) <= _EVEN_FACTOR * min(sent):
                    counts[group] += 1
                    for rank, call in calls.items():
                        received[group][rank] += call.output_bytes
        factors: dict[int, float] = {}
        for own in (own for group, own in received.items() if counts[group] >= _LEAST_OF_A_GROUP):
            if usual := statistics.median_low(own.values()):
                factors |= {rank: size / usual for rank, size in own.items() if size > _HOT_FACTOR * usual}
        if not factors:
            return None
        return JobDocument(
            verdict="slow",
            cause="hot_rank",
            ranks=sorted(factors),
            summary=f"{subject(factors, 'receives', 'receive up to')} {max(factors.values()):.1f} times as much as the "
            "usual rank in the all-to-alls, so the others wait",
            next_step="The network is not the cause. Balance the router, or replicate the hot experts.",
        )

    def late_rank(self) -> JobDocument | None:
        """The rank that comes last spends the least time in a collective. What it waited elsewhere is not its fault."""
        caused, waited = defaultdict[int, float](float), defaultdict[int, float](float)
        worst: dict[int, tuple[float, str]] = {}
        for (group, _), calls in self.timed.items():
            durations = {rank: _seconds(call) for rank, call in calls.items()}
            least, usual = min(durations.values()), statistics.median_high(durations.values())
            for rank, seconds in durations.items():
                if (
                    seconds == least == usual
                    or not self._spans[rank][0] <= calls[rank].time_created_ns <= self._spans[rank][1]
                ):
                    continue
                waited[rank] += seconds - least
                if seconds < usual:
                    caused[rank] += usual - seconds
                    worst[rank] = max(worst.get(rank, (0.0, "")), (usual - seconds, group))
        # One delay shows in each of the rank's groups, but the job loses it only once.
        longest = max(waited.values(), default=0.0)
        losses = {rank: min(caused[rank] - waited[rank], longest) for rank in caused}
        losses = {rank: lost for rank, lost in losses.items() if lost > LOSS_RATIO * self.seconds}
        losses = {rank: lost - self._extra_p2p_seconds(rank, worst[rank][1]) for rank, lost in losses.items()}
        if not (late := {rank: lost for rank, lost in losses.items() if lost > LOSS_RATIO * self.seconds}):
            return None
        share = min(max(late.values()) / self.seconds, 1)
        return JobDocument(
            verdict="slow",
            cause="late_rank",
            ranks=sorted(late),
            summary=f"{subject(late, 'comes', 'come')} late to the collectives, and the others wait for about "
            f"{share:.0%} of the time",
            next_step="The network is not the cause. Look at the rank's GPU clocks (netmon-agent check), its CPU and "
            "its data loader.",
        )

    def _extra_p2p_seconds(self, rank: int, group: str) -> float:
        """Returns how much longer than its peers a rank waited in sends and receives, as for a late stage."""

        def p2p_seconds(own: int) -> float:
            (start, end), calls = self._spans[own], self._job.traces.ranks[own].calls
            return sum(_seconds(c) for c in calls if not c.is_collective and start <= c.time_created_ns <= end)

        peers = [peer for peer in self._job.members[group] if peer != rank and peer in self._spans][:_PEERS_ASKED]
        return max(p2p_seconds(rank) - statistics.median([*map(p2p_seconds, peers)] or [0.0]), 0.0)

    def transfer_ratio(self) -> float:
        """Returns the share of the time that the usual rank spends moving data, without its waiting."""
        totals = defaultdict[int, float](float)
        for calls in self.timed.values():
            least = min(map(_seconds, calls.values()))
            for rank in calls:
                totals[rank] += least
        return statistics.median(totals.values()) / self.seconds

    def wires(self, link_bytes_per_s: float) -> list[Wire]:
        """Returns the groups that have large collectives, the slowest first."""
        wires = self._wires(_LEAST_WIRE_SECONDS * link_bytes_per_s or _LEAST_WIRE_BYTES, lambda *_: "")
        return sorted(wires.values(), key=lambda wire: wire.bytes_per_s)

    def _wires(self, least_bytes: float, kind_of: Callable[[Call, int, int], str]) -> dict[tuple[str, str], Wire]:
        """The key is a kind of collective and a group. `kind_of` gets a call, its group's size and its bytes."""
        found = defaultdict(list)
        for (group, _), calls in self.timed.items():
            last, ranks = min(calls.values(), key=_seconds), len(self._job.members[group])
            if (size := _wire_bytes(last, ranks)) and size >= least_bytes and _seconds(last):
                found[kind_of(last, ranks, int(size)), group].append((last, size, _seconds(last)))
        return {key: _wire(own) for key, own in found.items() if len(own) >= _LEAST_OF_A_GROUP}

    def slow_network(self, link_bytes_per_s: float) -> JobDocument | None:
        for wire in self.wires(link_bytes_per_s):
            if result := self._slow_wire(wire, link_bytes_per_s, "the link"):
                return result
        return None

    def slowest_of_each_kind(self) -> dict[str, Wire]:
        """Returns the slowest group for each operation, size of group and size of data, which stay alike over a job."""
        wires = self._wires(
            _LEAST_WIRE_BYTES, lambda call, ranks, size: f"{call.operation}/{ranks}/{size.bit_length()}"
        )
        return {kind: wire for (kind, _), wire in sorted(wires.items(), key=lambda item: -item[1].bytes_per_s)}

    def slower_than_before(self, wires: dict[str, Wire], best_bytes_per_s: dict[str, float]) -> JobDocument | None:
        known = [(wire, best_bytes_per_s[kind]) for kind, wire in wires.items() if kind in best_bytes_per_s]
        return next(filter(None, (self._slow_wire(*own, "what they did earlier") for own in known)), None)

    def _slow_wire(self, wire: Wire, expected_bytes_per_s: float, basis: str) -> JobDocument | None:
        ratio = wire.bytes_per_s / expected_bytes_per_s
        if ratio >= _WIRE_RATIO or wire.seconds * (1 - ratio) <= LOSS_RATIO * self.seconds:
            return None
        return JobDocument(
            verdict="slow",
            cause="network",
            summary=f"No rank is late, but the collectives of {group_text(wire.call)} move "
            f"{wire.bytes_per_s * 8e-9:.3g} Gb/s a rank, {ratio:.0%} of {basis}. A slow link slows all ranks "
            "alike, so the traces cannot name it",
            next_step="Run netmon status, or netmon scale-test on the job's nodes, to name the link.",
        )


def _wire(transfers: list[tuple[Call, float, float]]) -> Wire:
    lasts, sizes, seconds = zip(*transfers, strict=True)
    return Wire(lasts[0], sum(sizes) / sum(seconds), sum(seconds))


def _durations(calls: dict[int, Call]) -> list[float | None]:
    return [call.duration_ms for call in calls.values()]


def _seconds(call: Call) -> float:
    return (call.duration_ms or 0.0) / 1e3


def _wire_bytes(call: Call, ranks: int) -> float:
    """Returns what one rank sends to the others. It is 0 for a collective in which the ranks do not all send."""
    name = call.operation.replace("_", "")
    passes = 2 if name.startswith("allreduce") else name.startswith(("alltoall", "allgather", "reducescatter"))
    return passes * max(call.input_bytes, call.output_bytes) * (ranks - 1) / ranks
