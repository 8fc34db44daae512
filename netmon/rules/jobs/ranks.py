"""Judges a traced job by the states of its ranks, and decides when a job that stands still has hung."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from netmon.base.units import duration_text
from netmon.model.job import JobDocument
from netmon.rules.jobs.hangs import LOOK_AT_THE_NODE
from netmon.rules.jobs.joined import subject
from netmon.rules.jobs.stillness import patience_seconds
from netmon.state.job_nodes import SeenRank
from netmon.state.jobs import Job

# A dead rank or a mismatch never heals. A rank that is only absent may be loading a batch.
_CERTAIN_SECONDS, _STUCK_SECONDS = 10.0, 30.0


def ranks_of(job: Job) -> list[SeenRank] | None:
    """Returns one process for each rank, without those that were replaced. None means that two programs run at once."""
    seen = list(job.ranks)
    alive = [own for own in seen if own.gone_at is None]
    by_number = {own.rank.rank: own for own in alive}
    sizes = {own.rank.world_size for own in alive} or {own.rank.world_size for own in seen[-1:]}
    if len(by_number) < len(alive) or len(sizes) > 1:
        return None
    gone = {own.rank.rank: own for own in seen if own.rank.rank not in by_number and own.rank.world_size in sizes}
    return [*alive, *gone.values()]


def failure(ranks: Sequence[SeenRank]) -> JobDocument:
    """Judges a job whose ranks have all ended. Those that exited cleanly are not among them."""
    first_gone_at = min(own.gone_at or 0 for own in ranks)
    first = [own for own in ranks if own.alive_at < first_gone_at]  # Any of these may have died before the others.
    if not first or 2 * len(first) > ranks[0].rank.world_size:
        return JobDocument(
            verdict="failed",
            summary="Its ranks ended together without a clean exit. They crashed, or were killed as at a time limit",
            next_step="Read the job's log, or give it to netmon explain.",
        )
    numbers = sorted(own.rank.rank for own in first)
    return JobDocument(
        verdict="failed",
        cause="dead_rank",
        ranks=numbers,
        nodes=sorted({own.node for own in first}),
        summary=f"{subject(numbers, 'was', 'were among')} the first to die, and the job has ended",
        next_step=LOOK_AT_THE_NODE,
    )


def is_certain(hang: JobDocument) -> bool:
    return hang.cause in ("dead_rank", "mismatch") and bool(hang.ranks or hang.nodes)


def hang_or_pause(job: Job, stop: JobDocument, still_seconds: float) -> JobDocument | None:
    """`stop` says whom the ranks wait for. Returns None while that may be part of an ordinary step."""
    stood = f"It has stood still for {duration_text(still_seconds)}. {stop.summary}"
    if is_certain(stop):
        return replace(stop, summary=stood) if still_seconds >= _CERTAIN_SECONDS else None
    if still_seconds < (patience := patience_seconds(job.record, _STUCK_SECONDS)):
        return None
    for name in [name for name in stop.nodes if name in job.members] or job.members:
        member = job.members[name]
        # On a shared node only the ranks' own use of files is surely this job's.
        is_own = len(member.jobs) == 1 or any(s.rank.is_writing and s.rank.job == job.record.id for s in member.ranks)
        if is_own and member.idle_seconds < patience / 2:
            summary = f"{stood}. That is not taken for a hang while {name} {member.work}"
            return JobDocument(verdict="undetermined", summary=summary, next_step="Ask again in a few minutes.")
    return replace(stop, summary=stood)
