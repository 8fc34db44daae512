"""Judges by its nodes' counters alone a job whose traffic has stopped."""

from __future__ import annotations

import statistics
from typing import NamedTuple

from msgspec.structs import replace

from netmon.base.hostlists import brief
from netmon.base.units import duration_text
from netmon.model.job import JobDocument, JobRecord
from netmon.model.traces import Traces
from netmon.rules.jobs.hangs import cut_off
from netmon.rules.jobs.joined import Joined
from netmon.state.jobs import Job
from netmon.state.state import State

# Compiling, evaluating or saving on one rank can keep the others waiting for minutes. NCCL gives up after ten.
NOTICED_SECONDS, HUNG_SECONDS = 60.0, 300.0
_PAUSE_FACTOR, _MOST_PATIENCE_SECONDS = 2.0, 3600.0
_LEAST_SENT_SECONDS = 15.0  # A job that has never kept up traffic may not need the network.
_RUNNING_KERNEL_RATIO = 0.5
_LOOK = "Run py-spy dump on its ranks. Start it with netmon-agent trace next time, so that the rank can be named."


class Roll(NamedTuple):
    """The job's nodes whose agents report, and those whose agents have fallen silent."""

    reporting: list[str]
    silent: list[str]


def roll_of(state: State, job: Job, now: float) -> Roll | None:
    """Returns None if too few of its nodes have readings of the same moment, as in a backlog or after a restart."""
    at = job.record.last_seen
    behind = [name for name in job.members if state.nodes[name].stale_at <= at]
    if not behind:
        return Roll(list(job.members), [])
    is_live = at > now - state.limits.stale_seconds
    are_silent = all(state.is_silent(name, now) and not state.nodes[name].is_catching_up(now) for name in behind)
    if is_live and are_silent and 2 * len(behind) <= len(job.members):
        return Roll(sorted(job.members.keys() - behind), behind)
    return None


def patience_seconds(record: JobRecord, least_seconds: float) -> float:
    """A job that has paused before and gone on may do so again."""
    return max(least_seconds, min(_PAUSE_FACTOR * record.longest_pause_seconds, _MOST_PATIENCE_SECONDS))


def has_sent(job: Job) -> bool:
    return len(job.record.nodes) > 1 and job.record.sent_seconds >= _LEAST_SENT_SECONDS


def judge_stillness(state: State, job: Job, roll: Roll) -> JobDocument | None:
    """Returns None for a job that sends, or has only just paused."""
    members = {name: job.members[name] for name in roll.reporting}
    if len(job.record.nodes) < 2 or any(member.quiet_seconds < NOTICED_SECONDS for member in members.values()):
        return None
    seconds = min(member.idle_seconds for member in members.values())
    stopped = f"It has sent nothing for {duration_text(min(member.quiet_seconds for member in members.values()))}"
    if seconds < NOTICED_SECONDS:
        name = min(members, key=lambda name: members[name].idle_seconds)
        return JobDocument(verdict="healthy", summary=f"{stopped}, but it is at work: {name} {members[name].work}")
    if dead := _missed_by_ras(job, job.record.last_seen - seconds):
        return replace(dead, summary=f"{stopped}. {dead.summary}")
    running = {name: running_gpus(state, name) for name in members}
    if not has_sent(job):
        summary = f"{stopped}, while its GPUs are busy. It has not kept up traffic of its own before, so it may "
        summary += "hang at its start, or not need the network"
        return JobDocument(verdict="undetermined", summary=summary, next_step=_LOOK) if any(running.values()) else None
    if not any(running.values()):
        why = "its GPUs are idle" if any(state.nodes[name].gpus for name in members) else "no GPU of its nodes is read"
        summary = f"{stopped}, and {why}. It may be between two programs, or waiting for something"
        return JobDocument(verdict="undetermined", summary=summary, next_step=_LOOK)
    result = _first_to_stop(state, job, roll, running)
    result.summary = ". ".join(filter(None, (f"{stopped}, while its GPUs are busy", result.summary)))
    if any(state.nodes[name].is_imported for name in members):
        summary = f"{result.summary}. It may hang, or write a checkpoint over a network that Prometheus does not show"
        return JobDocument(verdict="undetermined", summary=summary, next_step=_LOOK)
    if roll.silent or seconds >= (patience := patience_seconds(job.record, HUNG_SECONDS)):
        return result
    summary = (
        f"{result.summary}. That may be a long compute phase, and counts as a hang after {duration_text(patience)}"
    )
    return JobDocument(verdict="undetermined", summary=summary, next_step=_LOOK)


def _missed_by_ras(job: Job, since: float) -> JobDocument | None:
    answers = [answer for at, answer in job.roll_calls.values() if at > since]
    if not (result := cut_off(Joined(Traces(roll_calls=answers)))):
        return None
    hosts = {answer.hosts[rank] for answer in answers for rank in result.ranks if rank in answer.hosts}
    return replace(result, summary=result.summary + (f". RAS places that on {brief(hosts)}" if hosts else ""))


def running_gpus(state: State, name: str) -> int:
    node = state.nodes[name]
    ratios = {gpu.index: gpu.kernel_ratio for gpu in report.gpus} if (report := node.report) else {}
    return sum(
        gpu.is_working if (ratio := ratios.get(gpu.index)) is None else ratio >= _RUNNING_KERNEL_RATIO
        for gpu in node.answering_gpus
    )


def _first_to_stop(state: State, job: Job, roll: Roll, running: dict[str, int]) -> JobDocument:
    """Ranks that wait in a collective keep their GPUs busy, so the one that they wait for has an idle GPU."""
    if roll.silent:
        return JobDocument(
            verdict="hung",
            cause="dead_rank",
            nodes=sorted(roll.silent),
            summary=f"There is no report from {brief(roll.silent)}, which may be down or cut off",
            next_step=f"Check that {brief(roll.silent)} is up, and start the job again without it.",
        )
    usual = statistics.median_high(running.values())
    if idle := sorted(name for name, count in running.items() if count < usual and state.nodes[name].answering_gpus):
        in_use = {name: sum(bool(gpu.busy) for gpu in state.nodes[name].answering_gpus) for name in idle}
        is_dead = all(count < usual for count in in_use.values())
        return JobDocument(
            verdict="hung",
            cause="dead_rank" if is_dead else "stuck_rank",
            nodes=idle,
            summary=f"On {brief(idle)} a GPU {'has no process' if is_dead else 'is idle'}, so the others probably wait "
            "for that rank",
            next_step=f"Look at the job's processes and logs on {brief(idle)}, with py-spy dump.",
        )
    first = job.record.stopped_first
    order = f"The traffic of {brief(first)} stopped first" if first else "All its nodes stopped together"
    return JobDocument(verdict="hung", nodes=first or [], summary="" if first is None else order, next_step=_LOOK)


def stopped_first(state: State, job: Job, roll: Roll) -> list[str]:
    """A node's traffic stopped at some time within one reading, so only a gap of a whole reading shows an order."""
    moved_at = {name: state.nodes[name].seen_at - job.members[name].quiet_seconds for name in roll.reporting}
    rest_at = statistics.median_high(at - 0.9 * job.members[name].interval_seconds for name, at in moved_at.items())
    return sorted(name for name, at in moved_at.items() if at < rest_at)
