"""Follows each job's own behaviour: whether it stands still, whether it has gone on, and what its ranks say."""

from __future__ import annotations

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from netmon.base.hostlists import brief
from netmon.base.units import duration_text
from netmon.engine.job_cases import Cases
from netmon.engine.job_spells import note_verdict
from netmon.model.job import JobDocument
from netmon.model.traces import STILL_SECONDS
from netmon.rules.jobs.hangs import Wait
from netmon.rules.jobs.live import Case, Judgement
from netmon.rules.jobs.ranks import failure, hang_or_pause, ranks_of
from netmon.rules.jobs.stillness import (
    NOTICED_SECONDS,
    Roll,
    has_sent,
    judge_stillness,
    roll_of,
    running_gpus,
    stopped_first,
)
from netmon.rules.jobs.verdict import INVISIBLE
from netmon.state.job_nodes import SeenRank
from netmon.state.jobs import Job
from netmon.state.state import State

_ROLL_CALL_AFTER_SECONDS, _ROLL_CALL_EVERY_SECONDS = 20.0, 60.0
_LOST_SECONDS, _TIDY_SECONDS = 3600.0, 10.0
# One reading of progress may be an agent that has started again, or a dump that is written as the job dies.
_PROVING_READINGS = 2
_TWO_PROGRAMS = JobDocument(
    verdict="undetermined",
    summary="Several programs run under this id at once, so their ranks cannot be told apart",
    next_step="Give each its own id, with netmon-agent trace --job.",
)
_SUSPENDED = JobDocument(verdict="undetermined", summary="All its ranks are stopped by a signal, as when suspended")
_UNJUDGED = JobDocument(
    verdict="undetermined", summary="There are no recent calls of its ranks", next_step="Ask again in a minute."
)


class JobWatch:
    def __init__(self, state: State) -> None:
        self._state, self._tidied_at = state, 0.0
        self._judged: WeakKeyDictionary[Job, Cases] = WeakKeyDictionary()
        self.cases: dict[Job, Case] = {}  # These wait for `judge_case`, whose results go to `take`.

    def follow(self, now: float) -> None:
        jobs = self._state.jobs
        changed, jobs.changed = jobs.changed, set()
        for job in changed:
            needs_a_look = job.is_traced or job.present or job.record.pause_seconds or _may_be_still(job)
            if needs_a_look and job.members and (roll := roll_of(self._state, job, now)):
                self._follow(job, roll)
        if abs(now - self._tidied_at) >= _TIDY_SECONDS:
            self._tidy(now)

    def take(self, job: Job, case: Case, judgement: Judgement) -> None:
        self._judged[job].take(job, case, judgement)
        self._state.jobs.changed.add(job)

    def waits_of(self, job: Job) -> Sequence[Wait]:
        """Returns the calls in which a job's ranks stood when it was last judged, if it stood still then."""
        return self._judged[job].waits if job in self._judged else ()

    def _tidy(self, now: float) -> None:
        state, self._tidied_at = self._state, now
        state.jobs.drop_ended(now)
        for job in [job for job in state.jobs.by_id.values() if job.members]:
            nodes, record = map(state.nodes.__getitem__, job.members), job.record
            # Once the nodes that report have left a job, those that fell silent will not run it any more.
            is_left = max(record.left_at.values(), default=0.0) >= record.last_seen - state.limits.stale_seconds
            is_over = is_left or record.last_seen < now - _LOST_SECONDS
            if is_over and all(state.is_silent(node.name, now) and not node.is_catching_up(now) for node in nodes):
                state.jobs.end(job)

    def _follow(self, job: Job, roll: Roll) -> None:
        state, record = self._state, job.record
        ranks = ranks_of(job) if job.is_traced else []
        heard = [own.rank.still_seconds for own in ranks or () if own.node not in roll.silent]
        idle_seconds = min(job.members[name].idle_seconds for name in roll.reporting)
        record.still_seconds = min([idle_seconds, *heard]) if heard or len(record.nodes) > 1 else 0.0
        _note_progress(job, record.still_seconds)
        if record.stopped_first is None and job.knows_the_order and idle_seconds > 2 * STILL_SECONDS:
            record.stopped_first = stopped_first(state, job, roll) if has_sent(job) else None
        seconds = min(heard) if heard else record.still_seconds
        # A node that the job has gone on without has lost only its agent.
        stopped_at = record.last_seen - seconds - 2 * state.limits.stale_seconds
        unwatched = {name for name in roll.silent if state.nodes[name].seen_at < stopped_at}
        roll = Roll(roll.reporting, [name for name in roll.silent if name not in unwatched])
        if ranks and heard:
            present = self._by_ranks(job, roll, [own for own in ranks if own.node not in unwatched], seconds)
        else:
            present = judge_stillness(state, job, roll) or (_TWO_PROGRAMS if ranks is None else None)
        is_hung = bool(present and present.verdict == "hung")
        if present and is_hung:
            present = _with_reboot(job, present)
            job.marks, record.pause_seconds = dict(job.progress), max(record.pause_seconds, seconds)
        elif present and present.verdict == "undetermined" and seconds >= NOTICED_SECONDS and record.pause_seconds:
            record.doubt = record.doubt if record.doubt and record.left_at else present
        is_over = present is not None and present.verdict == "failed"
        if record.open_spell and not (heard or is_hung):
            is_over = not any(running_gpus(state, name) for name in roll.reporting)
        note_verdict(state.jobs, job, present, seconds, is_over)
        if record.still_seconds >= _ROLL_CALL_AFTER_SECONDS and (heard or has_sent(job)):
            self._ask_ras(job, roll.reporting)

    def _ask_ras(self, job: Job, names: list[str]) -> None:
        """A node that is cut off misses all the others, so several are asked."""
        if job.record.last_seen >= job.asked_at + _ROLL_CALL_EVERY_SECONDS:
            job.asked_at = job.record.last_seen
            self._state.jobs.roll_call_nodes |= {names[0], names[len(names) // 2], names[-1]}

    def _by_ranks(self, job: Job, roll: Roll, ranks: list[SeenRank], seconds: float) -> JobDocument | None:
        record, cases = job.record, self._judged.setdefault(job, Cases())
        states = {own.rank.state for own in ranks}
        if states == {"gone"}:
            return failure(ranks)
        if states <= {"gone", "stopped"} and len(ranks) > 1:
            return _SUSPENDED
        if case := cases.due(self._state, job, ranks, roll.silent, seconds):
            self.cases[job] = case
        stop = cases.stop_since(record.last_seen - seconds) if seconds >= STILL_SECONDS else None
        if stop and (result := hang_or_pause(job, stop, seconds)):
            return result
        if seconds < NOTICED_SECONDS / 2:
            spell = record.open_spell
            stored = spell.verdict if spell and spell.verdict.verdict == "slow" else record.traced
            return _UNJUDGED if cases.is_outdated(record.last_seen, len(ranks)) else cases.pace or stored or _UNJUDGED
        if (result := judge_stillness(self._state, job, roll)) and result.verdict == "hung":
            return result
        summary = f"Its ranks have recorded no call for {duration_text(seconds)}. "
        summary += stop.summary if stop else "None is seen to wait for another"
        next_step = "If it should be making progress, run py-spy dump on a rank."
        return JobDocument(verdict="undetermined", summary=summary, next_step=next_step, blind_spots=[INVISIBLE])


def _note_progress(job: Job, still_seconds: float) -> None:
    """A pause is over once most of the job's nodes have shown progress since its longest moment."""
    record = job.record
    if still_seconds > max(record.pause_seconds, STILL_SECONDS):
        job.marks, record.pause_seconds = dict(job.progress), still_seconds
    elif record.pause_seconds:
        moving = sum(job.progress[name] - job.marks.get(name, 0.0) >= _PROVING_READINGS - 0.1 for name in job.members)
        if 2 * moving > len(job.members):
            if has_sent(job) or job.is_traced:  # The time that a job takes to start says nothing of its pauses.
                record.longest_pause_seconds = max(record.longest_pause_seconds, record.pause_seconds)
            record.pause_seconds, record.doubt, record.stopped_first, record.rebooted = 0.0, None, None, []
            job.knows_the_order = True


def _with_reboot(job: Job, hang: JobDocument) -> JobDocument:
    if hang.cause or not (names := job.record.rebooted):
        return hang
    summary = f"{hang.summary.partition('. ')[0]}. {brief(names)} has started again, and its ranks are gone"
    next_step = f"Look in the last boot's log on {brief(names)} for why it went down."
    return replace(hang, cause="dead_rank", nodes=sorted(names), summary=summary, next_step=next_step)


def _may_be_still(job: Job) -> bool:
    """One node that sends is enough to rule it out, unless that node has fallen silent."""
    members, count = iter(job.members.values()), len(job.members)
    return len(job.record.nodes) > 1 and count > 0 and any(next(members).quiet_seconds for _ in range(count // 2 + 1))
