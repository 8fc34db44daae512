"""Finds the ranks that a hung job waits for."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from netmon.model.job import JobDocument
from netmon.model.traces import Call
from netmon.rules.jobs.joined import Joined, call_text, group_text, ranks_text, subject

_PEER = re.compile(r"(?:->|<-)(\d{1,7})$")
# All ranks must give these the same amount of data.
_EVEN = ("all_reduce", "broadcast", "reduce", "_all_gather_base", "_reduce_scatter_base")
LOOK_AT_THE_NODE = "Look for a killed or stopped process in the node's logs, and run netmon-agent check there."
LOOK_AT_THE_RANK = "See what the rank is doing, with py-spy dump: often a data loader, a file system or a lock."
LOOK_FOR_A_BRANCH = "Look for a branch, a loop or a tensor's size that depends on the rank or on its data."


def mismatch(job: Joined) -> JobDocument | None:
    """A wrong collective may complete, and leave the innocent ranks behind, so finished calls are compared too."""
    for _, calls in sorted(job.collectives.items(), key=lambda item: item[0][1]):
        first = next(iter(calls.values()))
        unlike = {(call.profiling_name, call.input_sizes, call.input_dtypes): call for call in calls.values()}.values()
        if len({(call.profiling_name, first.operation in _EVEN and call.input_bytes) for call in unlike}) < 2:
            continue
        if len({call.backend for call in unlike}) > 1:
            continue  # In a group with NCCL and Gloo, each numbers its own collectives.
        made = {
            r: c.operation + (f" on {c.input_bytes} bytes" if c.operation in _EVEN else "") for r, c in calls.items()
        }
        (usual, most), (other, fewer), *_ = Counter(made.values()).most_common()
        odd, where = [r for r in made if made[r] != usual], f"number {first.collective_seq_id} of {group_text(first)}"
        usual_ranks = ranks_text(made.keys() - odd)
        return JobDocument(
            verdict="hung",
            cause="mismatch",
            ranks=odd if most > fewer else [],
            summary=f"{subject(odd, 'disagrees', 'disagree')} about collective {where}: {other}, where {usual_ranks} "
            f"called {usual}" + ("" if most > fewer else ". Neither side is the majority"),
            next_step=LOOK_FOR_A_BRANCH,
        )
    return None


def cut_off(job: Joined) -> JobDocument | None:
    """A rank that is cut off misses all the others, so the smaller side is the one at fault."""
    answers = [own for own in job.traces.roll_calls if own.missing]
    if not answers:
        return None
    answer = min(answers, key=lambda own: len(own.missing))
    is_inside_out = 2 * len(answer.missing) > answer.size
    ranks = set(range(answer.size)) - answer.missing if is_inside_out else answer.missing
    if is_inside_out:
        summary = f"{subject(ranks, 'reaches', 'reach')} no other rank by NCCL RAS: cut off, unless all others are gone"
    elif ranks <= job.traces.ranks.keys():
        summary = f"{subject(ranks, 'has', 'have')} left a dump, but NCCL RAS gets no answer: probably cut off"
    elif answer.has_errors or job.traces.has_errors:
        summary = f"{subject(ranks, 'does', 'do')} not answer NCCL RAS, and the others lost their connections: "
        summary += "probably killed or crashed"
    else:
        summary = f"{subject(ranks, 'does', 'do')} not answer NCCL RAS. The traces cannot tell stopped from cut off"
    return JobDocument(
        verdict="hung", cause="dead_rank", ranks=sorted(ranks), summary=summary, next_step=LOOK_AT_THE_NODE
    )


def _needed_all_ranks(call: Call) -> bool:
    return call.is_done and call.operation.lstrip("_").startswith(("all", "reduce_scatter"))


class Wait(NamedTuple):
    """Some ranks that stand in one call."""

    ranks: list[int]
    call: str
    awaited: list[int]  # Their calls show that these have not made their part of it.
    unknown: list[int]  # These have a part in it too, and have given no calls.


class Waits:
    """Who waits in which call, and for whom."""

    def __init__(self, job: Joined) -> None:
        self._job, traces = job, job.traces
        self.unfinished = {rank: [c for c in trace.calls if not c.is_done] for rank, trace in traces.ranks.items()}
        self.awaited: dict[int, Call] = {}  # This is a call that waits for each rank.
        # The watchdog retires a finished call within a tenth of a second, so a job with others has just moved.
        self.is_still = all(call.retired for trace in traces.ranks.values() for call in trace.calls if call.is_done)
        reached = self._reached = defaultdict[str, dict[int, int]](dict)
        for rank, trace in traces.ranks.items():
            for call in trace.calls:
                reached[call.process_group[0]][rank] = call.collective_seq_id
        self._passed = {
            rank
            for (group, number), calls in job.collectives.items()
            if len(calls) < len(reached[group]) and any(map(_needed_all_ranks, calls.values()))
            for rank, last in reached[group].items()
            if last < number
        }
        seen = set()
        for call in (call for calls in self.unfinished.values() for call in calls):
            key = call.process_group[0], call.collective_seq_id
            if not (call.is_collective and key in seen):
                seen.update([key] * call.is_collective)
                for rank in self._awaited_by(call):
                    self.awaited.setdefault(rank, call)

    def _awaited_by(self, call: Call) -> list[int]:
        group = call.process_group[0]
        members = self._job.members.get(group, ())
        if call.is_collective:
            return [rank for rank in members if self._reached[group].get(rank, -1) < call.collective_seq_id]
        peer = _PEER.search(call.profiling_name) if call.is_p2p else None
        return [members[int(peer[1])]] if peer and int(peer[1]) < len(members) else []

    def by_call(self) -> list[Wait]:
        """Groups the ranks by their first unfinished call, with the largest group first."""
        waits: dict[str, Wait] = {}
        for rank, calls in sorted(self.unfinished.items()):
            if calls:
                if (text := call_text(calls[0])) not in waits:
                    absent, known = set(self._awaited_by(calls[0])), self.unfinished.keys()
                    waits[text] = Wait([], text, sorted(absent & known), sorted(absent - known))
                waits[text].ranks.append(rank)
        return sorted(waits.values(), key=lambda wait: -len(wait.ranks))

    def culprits(self) -> JobDocument | None:
        """A rank that others wait for is at fault only if it waits for nobody itself."""
        traces = self._job.traces
        stuck = {rank for rank in self.awaited if self.unfinished.get(rank) == []}
        # A dump that was taken early stops before collectives that the others have finished with that rank.
        stuck -= self._passed
        stuck |= {rank for rank in traces.idle - self.unfinished.keys() if rank in self.awaited or not traces.ranks}
        silent = self.awaited.keys() - traces.ranks.keys() - traces.unreadable - stuck
        if 2 * len(self._job.world - traces.ranks.keys()) > len(self._job.world):
            silent = set()  # The dumps of most ranks were not collected.
        if any(not own.missing for own in traces.roll_calls):  # They are alive, as a rank that holds the GIL is.
            stuck, silent = stuck | silent, set()
        if not (ranks := sorted(silent or stuck)):
            return None
        waiting = f"the others wait in {call_text(self.awaited[ranks[0]])}" if self.awaited else "the others timed out"
        if silent:
            summary = f"{subject(ranks, 'has', 'have')} left no dump, and {waiting}. "
            summary += "The traces cannot tell killed from stopped or cut off"
            return JobDocument(
                verdict="hung", cause="dead_rank", ranks=ranks, summary=summary, next_step=LOOK_AT_THE_NODE
            )
        place = f". Rank {ranks[0]} is at {traces.places[ranks[0]]}" if ranks[0] in traces.places else ""
        return JobDocument(
            verdict="hung",
            cause="stuck_rank",
            ranks=ranks,
            summary=f"{subject(ranks, 'is', 'are')} alive but in no collective, while {waiting}{place}",
            next_step=LOOK_AT_THE_RANK,
        )

    def inside_one_collective(self) -> Call | None:
        """Returns the collective that all ranks have entered and none has left, with all before it long finished."""
        firsts = [calls[0] for calls in self.unfinished.values() if calls]
        is_one = len({(call.process_group, call.collective_seq_id) for call in firsts}) == 1
        is_whole = is_one and len(firsts) == len(self._job.members.get(firsts[0].process_group[0], ()))
        return firsts[0] if is_whole and self.is_still else None

    def in_the_network(self) -> JobDocument | None:
        if not (call := self.inside_one_collective()):
            return None
        return JobDocument(
            verdict="hung",
            cause="network",
            summary=f"Every rank entered {call_text(call)}, and none left it. That points to the network, though the "
            "traces cannot tell it from a GPU that hung",
            next_step="Run netmon history for the time of the hang, and netmon-agent check on the job's nodes.",
        )

    def deadlock(self) -> JobDocument | None:
        """Returns a verdict if ranks wait for each other in different groups."""
        firsts = {rank: calls[0] for rank, calls in self.unfinished.items() if calls and rank in self.awaited}
        groups = Counter(call.process_group for call in firsts.values())
        if len(groups) < 2 or len(firsts) < len(self.awaited):
            return None
        one, other = (next(r for r in firsts if firsts[r].process_group == group) for group, _ in groups.most_common(2))
        return JobDocument(
            verdict="hung",
            cause="mismatch",
            summary=f"The ranks wait for each other: rank {one} in {call_text(firsts[one])}, and rank {other} in "
            f"{call_text(firsts[other])}",
            next_step="Check that all ranks use their process groups in the same order.",
        )
