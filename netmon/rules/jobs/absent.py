"""Says which ranks a hung job waited for, as far as its logs and the reports in them show."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from netmon.base.hostlists import brief
from netmon.base.units import count_text
from netmon.model.failures import DEFAULT_GROUP, Absence, Errors, Launched, Timeout
from netmon.model.job import JobDocument
from netmon.model.traces import Traces
from netmon.rules.jobs.hangs import LOOK_AT_THE_NODE, LOOK_AT_THE_RANK, LOOK_FOR_A_BRANCH, cut_off
from netmon.rules.jobs.joined import Joined, group_name, ranks_text, subject

_EVEN = ("ALLREDUCE", "BROADCAST", "REDUCE", "_ALLGATHER_BASE", "_REDUCE_SCATTER_BASE")
_PAIRWISE = ("SEND", "RECV", "COALESCED")  # These are numbered apart from the collectives.
_MAX_COLLECTIVES = 3


class Timeouts:
    """The collectives in which the ranks' watchdogs gave up."""

    def __init__(self, logs: Collection[Errors]) -> None:
        self.of_rank = {rank: own for errors in logs for rank, own in errors.timeouts.items()}
        self._world_size = max((errors.world_size for errors in logs), default=0)
        self._is_default = any(own.group == DEFAULT_GROUP for own in self.of_rank.values())
        # A rank tells only how far its default group is, so it may still wait in another group.
        elsewhere = any(own.group not in (None, DEFAULT_GROUP) for own in self.of_rank.values())
        self.idle = set() if elsewhere else {rank for errors in logs for rank in errors.idle} - self.of_rank.keys()

    @property
    def has_every_rank(self) -> bool:
        """True if all ranks timed out in one collective."""
        calls = {(own.number, own.operation) for own in self.of_rank.values()}
        return self._is_default and len(calls) == 1 and len(self.of_rank) == self._world_size

    def text(self) -> str:
        ranks = defaultdict[str, list[int]](list)
        for rank, own in sorted(self.of_rank.items(), key=lambda item: item[1].number):
            ranks[_call_text(own)].append(rank)
        (call, first), *others = ranks.items()
        seconds = self.of_rank[first[0]].seconds
        text = f"{ranks_text(first).capitalize()} timed out{f' after {seconds:g} s' if seconds else ''} in {call}"
        text += "".join(f"; {ranks_text(own)} in {call}" for call, own in others[: _MAX_COLLECTIVES - 1])
        if more := others[_MAX_COLLECTIVES - 1 :]:
            text += f"; others in {count_text(len(more), 'more collective')}"
        return text

    def caveat(self) -> str:
        if self.has_every_rank:
            return "Every rank had called it, so a transfer or a GPU stopped. The logs do not show which"
        size = self._world_size or max(self.of_rank) + 1
        quiet = set(range(size)) - self.of_rank.keys()
        if self._is_default and 0 < len(quiet) < len(self.of_rank):
            return f"{subject(quiet, 'has', 'have')} no timeout in these logs, so look there first"
        return "A timeout alone does not show the cause"

    def mismatch(self) -> JobDocument | None:
        calls = defaultdict[object, dict[int, str]](dict)
        for rank, own in self.of_rank.items():
            is_even = own.operation in _EVEN
            is_cut = is_even and own.elements is None  # A size that the line lacks is not a different size.
            if own.group and own.group[0] and own.operation not in _PAIRWISE and not is_cut:
                size = f" on {own.elements} elements" if is_even else ""
                calls[own.group[0], own.number][rank] = own.operation + size
        for made in (made for made in calls.values() if len(set(made.values())) > 1):
            (usual, most), (other, fewer), *_ = Counter(made.values()).most_common()
            odd = sorted(rank for rank in made if made[rank] != usual)
            own = self.of_rank[odd[0]]
            summary = f"The ranks disagree about collective number {own.number}{_of_group(own)}, and timed out: "
            summary += f"{ranks_text(r for r in odd if made[r] == other)} called {other}, "
            summary += f"where {ranks_text(made.keys() - odd)} called {usual}"
            ranks = odd if most > fewer else []
            return JobDocument(
                verdict="hung", cause="mismatch", ranks=ranks, summary=summary, next_step=LOOK_FOR_A_BRANCH
            )
        return None

    def stuck(self) -> JobDocument | None:
        if not (self.idle and self.of_rank):
            return None
        summary = f"{subject(self.idle, 'was', 'were')} alive but had not called the collective. {self.text()}"
        return JobDocument(
            verdict="hung", cause="stuck_rank", ranks=sorted(self.idle), summary=summary, next_step=LOOK_AT_THE_RANK
        )


def _of_group(own: Timeout) -> str:
    return f" of {group_name(*own.group)}" if own.group and own.group[0] else ""


def _call_text(own: Timeout) -> str:
    return f"{own.operation.strip('_')} number {own.number}{_of_group(own)}"


def culprits(logs: Collection[Errors], timeouts: Timeouts) -> JobDocument | None:
    """Returns a verdict if the logs show whom the job waited for."""
    traces = Traces(roll_calls=[roll_call for errors in logs for roll_call in errors.roll_calls])
    absences = sorted((own for errors in logs for own in errors.absences), key=lambda own: own.kind == "inside")
    reported = _reported(absences[0]) if absences else None
    return timeouts.mismatch() or cut_off(Joined(traces)) or reported or timeouts.stuck()


def _reported(absence: Absence) -> JobDocument:
    who = ranks_text(absence.ranks).capitalize() if absence.ranks else "Some ranks"
    result = JobDocument(verdict="hung", ranks=absence.ranks, summary="", next_step=LOOK_AT_THE_RANK)
    if absence.kind == "silent":
        result.cause, result.nodes, result.next_step = "dead_rank", absence.hosts, LOOK_AT_THE_NODE
        result.summary = f"NCCL RAS gets no answer from processes on {brief(absence.hosts)}: killed, stopped or cut off"
    elif absence.kind == "odd":
        result.cause, result.next_step = "mismatch", LOOK_FOR_A_BRANCH
        result.summary = f"{who} disagreed with the others about {absence.about}, says {absence.tool}: {absence.detail}"
    elif absence.kind == "absent":
        result.summary = f"{who} did not join {absence.about}, says {absence.tool}. The others only waited"
        result.next_step = "Read the last lines of those ranks' logs: they were busy elsewhere, or had ended."
    else:
        result.ranks, result.next_step = [], "Look for NCCL WARN lines in all logs, and for an Xid in dmesg."
        result.summary = f"{who} joined {absence.about} and did not finish it, says {absence.tool}"
    return result


def counts_text(counts: Mapping[str, Iterable[Launched]]) -> str:
    """Says who is behind whom in an answer of RAS. A rank that is ahead is waiting, and is not the slow one."""
    parts = []
    for operation, groups in list(counts.items())[:_MAX_COLLECTIVES]:
        behind, *_, ahead = sorted(groups, key=lambda group: group.operations)
        parts.append(
            f"in {operation}, {_launched_text(behind)} {'is' if behind.size == 1 else 'are'} at operation "
            f"{behind.operations}, behind {_launched_text(ahead)} at {ahead.operations}"
        )
    return f"NCCL RAS shows a mismatch in a communicator: {'; '.join(parts)}"


def _launched_text(group: Launched) -> str:
    hosts = set(filter(None, group.hosts.values()))
    who = ranks_text(group.hosts) if len(group.hosts) == group.size else count_text(group.size, "rank")
    return who + (f" (on {brief(hosts)})" if hosts else "")
