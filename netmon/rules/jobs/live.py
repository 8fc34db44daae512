"""Judges the calls that a running job's ranks have sent. It may be slow, since the collector leaves it to a worker."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from netmon.base.errors import DamagedError
from netmon.model.job import JobDocument
from netmon.model.report import Rank, RollCall
from netmon.model.traces import RankTrace, Traces, unpack_calls
from netmon.rules.jobs.arrivals import with_waits
from netmon.rules.jobs.hangs import LOOK_AT_THE_NODE, Wait, Waits, cut_off, mismatch
from netmon.rules.jobs.joined import Joined, call_text, ranks_text, subject
from netmon.rules.jobs.pace import LEAST_COLLECTIVES, Pace, Wire
from netmon.rules.jobs.verdict import INVISIBLE, evenness_text, undetermined

_MOST_CALLS, _LEAST_CALLS_OF_A_RANK = 400_000, 8  # These bound the time and the memory for a huge job.
_MOSTLY_RATIO, _LEAST_SEEN_DIVISOR = 0.5, 16
_EVERY_NODE = "Run an agent on every node of the job."
_FATES = {
    "gone": ("has died", "have died"),
    "stopped": ("is stopped by a signal", "are stopped by a signal"),
    "unheard": ("is on a node that no longer reports", "are on nodes that no longer report"),
    "silent": ("is alive but does not answer", "are alive but do not answer"),
}
_UNRECORDED = "Its sends and receives on Gloo are not recorded"
_UNTIMED = "Gloo records no durations, so a slow network is not seen in the traces."
_NO_YARDSTICK = "A network that was slow from the start is not seen: its rate is unknown, or the collectives are small."
_OWN_CLOCKS = "A rank that comes equally late to every collective is not seen, since no two hosts' clocks are compared."


class CaseRank(NamedTuple):
    rank: Rank  # It has the last calls that were sent. Its state is `unheard` if its node no longer reports.
    node: str
    boot_id: str | None
    is_current: bool  # The rank has not moved since it gave these calls.


class Case(NamedTuple):
    ranks: list[CaseRank]
    roll_calls: list[RollCall]
    link_gbps: float  # This is one rank's share of its node's links, or 0 if that is unknown.
    still_since: float | None  # It is None while the job moves.
    best_bytes_per_s: dict[str, float]  # Each kind of its collectives has kept up this rate before.


class Judgement(NamedTuple):
    stop: JobDocument | None  # This says who keeps a job that stands still from going on, if any rank waits.
    pace: JobDocument
    bytes_per_s: dict[str, float]
    waits: Sequence[Wait] = ()  # The ranks of a job that stands still are in these calls.


def judge_case(case: Case) -> Judgement:
    ranks, traces = {own.rank.rank: own for own in case.ranks}, {}
    size, most = case.ranks[0].rank.world_size, max(_MOST_CALLS // len(ranks), _LEAST_CALLS_OF_A_RANK)
    if size > _LEAST_SEEN_DIVISOR * len(ranks):
        return Judgement(None, undetermined(f"Only {len(ranks)} of its {size} ranks are reported", _EVERY_NODE), {})
    groups: dict[tuple[int, ...], tuple[int, ...]] = {}  # All members of a large group share one tuple.
    for number, own in ranks.items():
        with contextlib.suppress(DamagedError):  # It then counts as a rank that has sent no calls.
            trace = unpack_calls(own.rank.calls)
            members = {name: groups.setdefault(group, group) for name, group in trace.members.items()}
            traces[number] = RankTrace(trace.calls[-most:], members)
    job = Joined(Traces(ranks=traces, world_size=size))
    stop, standing = None, []
    if case.still_since:
        waits = Waits(current := _current(case, ranks, job.traces))
        stop, standing = mismatch(job) or _stop(ranks, current, waits), waits.by_call()

    def placed(result: JobDocument) -> JobDocument:
        nodes = sorted({ranks[rank].node for rank in result.ranks if rank in ranks})
        return replace(result, nodes=nodes, blind_spots=[*result.blind_spots, INVISIBLE])

    pace = Pace(job)
    wires = pace.slowest_of_each_kind()
    rates = {kind: wire.bytes_per_s for kind, wire in wires.items()}
    return Judgement(stop and placed(stop), placed(_pace(case, job, pace, wires)), rates, standing)


def _current(case: Case, ranks: dict[int, CaseRank], whole: Traces) -> Joined:
    current = {n: trace for n, trace in whole.ranks.items() if ranks[n].is_current and ranks[n].rank.state == "running"}
    places = {number: own.rank.place for number, own in ranks.items() if own.rank.place}
    # Nothing can be said of a rank without current calls, unless its state is known.
    unknown = set(range(whole.world_size)) - current.keys()
    return Joined(Traces(current, unknown, case.roll_calls, places=places, world_size=whole.world_size))


def _stop(ranks: dict[int, CaseRank], job: Joined, waits: Waits) -> JobDocument | None:
    if not (call := next((calls[0] for calls in waits.unfinished.values() if calls), None)):
        return None
    for state, verbs in _FATES.items():
        lost = sorted(number for number, own in ranks.items() if own.rank.state == state)
        if lost and (state != "silent" or not waits.awaited.keys().isdisjoint(lost)):
            summary = f"{subject(lost, *verbs)}, and the others wait in {call_text(waits.awaited.get(lost[0], call))}"
            return JobDocument(
                verdict="hung", cause="dead_rank", ranks=lost, summary=summary, next_step=LOOK_AT_THE_NODE
            )
    if result := cut_off(job) or waits.culprits() or waits.deadlock() or waits.in_the_network():
        if result.cause == "stuck_rank" and any(ranks[rank].rank.has_unrecorded_calls for rank in result.ranks):
            summary = f"{result.summary}. {_UNRECORDED}, so such a rank may itself be waiting for another"
            return replace(result, cause=None, ranks=[], summary=summary)
        return result
    unknown = job.traces.unreadable
    lacking = f", and there are no fresh calls from {ranks_text(unknown)}" if unknown else ""
    next_step = "Check that every node of the job has an agent, and run py-spy dump on the ranks."
    return JobDocument(verdict="hung", summary=f"Ranks wait in {call_text(call)}{lacking}", next_step=next_step)


def _pace(case: Case, job: Joined, pace: Pace, wires: dict[str, Wire]) -> JobDocument:
    blind_spots = []
    if result := pace.hot_rank():
        return result
    if any(own.rank.has_unrecorded_calls for own in case.ranks):
        return undetermined(f"No rank is hot. {_UNRECORDED}, so a late rank cannot be told from one that waits", "")
    if not pace.timed and pace.finished:
        traces, has_one_clock = with_waits(job, len({own.boot_id for own in case.ranks}) == 1)
        pace, blind_spots = Pace(Joined(traces)), [_UNTIMED] + [_OWN_CLOCKS] * (not has_one_clock)
    if len(pace.timed) < LEAST_COLLECTIVES or not pace.seconds:
        summary = f"Its ranks share too few recorded collectives ({len(pace.timed)}) to compare their pace"
        return undetermined(summary, "Ask again in a minute.")
    link_bytes_per_s = 0.0 if blind_spots else case.link_gbps * 1e9 / 8
    result = pace.late_rank() or pace.slower_than_before(wires, case.best_bytes_per_s)
    if result := result or (pace.slow_network(link_bytes_per_s) if link_bytes_per_s else None):
        return result
    summary = "No rank holds the others up" if blind_spots else evenness_text(pace, link_bytes_per_s)
    if unseen := job.world - job.traces.ranks.keys():
        summary += f", but there are no calls from {ranks_text(unseen)}"
        return undetermined(summary, _EVERY_NODE)
    if not (blind_spots or (link_bytes_per_s and pace.wires(link_bytes_per_s))):
        if pace.transfer_ratio() > _MOSTLY_RATIO:
            next_step = "Run netmon scale-test on the job's nodes."
            return undetermined(f"{summary}. {_NO_YARDSTICK[:-1]}", next_step)
        blind_spots = [_NO_YARDSTICK]
    return JobDocument(verdict="healthy", summary=summary, blind_spots=blind_spots)
