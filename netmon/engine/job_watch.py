"""Follows each job's own behaviour, and writes into its record the spells in which something was wrong."""

from __future__ import annotations

import statistics
from collections import Counter
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from netmon.base.units import duration_text
from netmon.model.job import JobDocument, JobRecord, Spell
from netmon.rules.jobs.live import Case, CaseRank, Judgement
from netmon.rules.jobs.ranks import failure, hang_or_pause, is_certain, ranks_of
from netmon.rules.jobs.stillness import HUNG_SECONDS, NOTICED_SECONDS, Roll, has_sent, judge_stillness, roll_of
from netmon.rules.jobs.verdict import INVISIBLE
from netmon.state.job_nodes import SeenRank
from netmon.state.jobs import Job
from netmon.state.state import State

_STILL_SECONDS = 5.0  # An agent sends a rank's calls once it has stood still for this long.
_STRAGGLER_SECONDS = 12.0  # The calls of one round have come in by then.
_ROLL_CALL_AFTER_SECONDS, _ROLL_CALL_EVERY_SECONDS = 20.0, 60.0
_LOST_SECONDS, _TIDY_SECONDS = 3600.0, 10.0
MAX_SPELLS, _MAX_NAMED, _MAX_KINDS = 32, 256, 32
_TWO_PROGRAMS = JobDocument(
    verdict="undetermined",
    summary="Several programs run under this id at once, so their ranks cannot be told apart",
    next_step="Give each its own id, with netmon-agent trace --job.",
)
_SUSPENDED = JobDocument(verdict="undetermined", summary="All its ranks are stopped by a signal, as when suspended")
_UNJUDGED = JobDocument(
    verdict="undetermined", summary="Its ranks' calls have not come in yet", next_step="Ask again in a minute."
)


@dataclass
class _Notes:
    stop: JobDocument | None = None
    moved_at: float = 0.0  # The stop was judged for the stillness that began at this time.
    pace: JobDocument | None = None
    doubted_pace: JobDocument | None = None  # It differs from `pace`, and waits for a second judgement.
    judged_at: float = 0.0  # The calls that were sent up to this time have been judged.
    judged_states: object = None
    asked_at: float = 0.0
    bytes_per_s: dict[str, float] = field(default_factory=dict)  # These are of the last judgement.


class JobWatch:
    def __init__(self, state: State) -> None:
        self._state, self._tidied_at = state, 0.0
        self._notes: WeakKeyDictionary[Job, _Notes] = WeakKeyDictionary()
        self.cases: dict[Job, Case] = {}  # These wait for `judge_case`, whose results go to `take`.

    def follow(self, now: float) -> None:
        jobs = self._state.jobs
        changed, jobs.changed = jobs.changed, set()
        for job in changed:
            needs_a_look = job.is_traced or job.present or job.record.still_seconds or _may_be_still(job)
            if needs_a_look and job.members and (roll := roll_of(self._state, job, now)):
                self._follow(job, roll)
        if abs(now - self._tidied_at) >= _TIDY_SECONDS:
            self._tidy(now)

    def _tidy(self, now: float) -> None:
        state, self._tidied_at = self._state, now
        state.jobs.drop_ended(now)
        for job in [job for job in state.jobs.by_id.values() if job.members]:
            nodes = map(state.nodes.__getitem__, job.members)
            # Once some nodes have left a job, those that fell silent will not run it any more.
            is_over = len(job.members) < len(job.record.nodes) or job.record.last_seen < now - _LOST_SECONDS
            if is_over and all(state.is_silent(node.name, now) and not node.is_catching_up(now) for node in nodes):
                state.jobs.end(job)

    def _follow(self, job: Job, roll: Roll) -> None:
        record, notes = job.record, self._notes.setdefault(job, _Notes())
        ranks = ranks_of(job) if job.is_traced else []
        heard = [own.rank.still_seconds for own in ranks or () if own.node not in roll.silent]
        idle_seconds = min(job.members[name].idle_seconds for name in roll.reporting)
        seconds = min([idle_seconds, *heard]) if heard or has_sent(job) else 0.0
        if seconds < record.still_seconds:
            record.longest_pause_seconds = max(record.longest_pause_seconds, record.still_seconds)
        record.still_seconds = seconds
        if seconds >= _ROLL_CALL_AFTER_SECONDS and record.last_seen >= notes.asked_at + _ROLL_CALL_EVERY_SECONDS:
            # A node that is cut off misses all the others, so several are asked.
            notes.asked_at, names = record.last_seen, roll.reporting
            self._state.jobs.roll_call_nodes |= {names[0], names[len(names) // 2], names[-1]}
        if ranks and heard:
            seconds = min(heard)
            present = self._by_ranks(job, roll, ranks, seconds)
        else:
            present = judge_stillness(self._state, job, roll) or (_TWO_PROGRAMS if ranks is None else None)
        self._note(job, present, seconds, has_moved=bool(heard) or not job.is_traced)

    def _by_ranks(self, job: Job, roll: Roll, ranks: list[SeenRank], seconds: float) -> JobDocument | None:
        notes, moved_at = self._notes[job], job.record.last_seen - seconds
        states = {own.rank.state for own in ranks}
        self._queue_case(job, roll, ranks, seconds)
        if moved_at > notes.moved_at + _STILL_SECONDS or seconds < _STILL_SECONDS:
            notes.stop = None
        if states == {"gone"}:
            return failure(ranks)
        if states <= {"gone", "stopped"} and len(ranks) > 1:
            return _SUSPENDED
        if notes.stop and (result := hang_or_pause(job, notes.stop, seconds)):
            return result
        spell = job.record.open_spell
        if (
            spell
            and notes.pace is None
            and (spell.verdict.verdict == "slow" or moved_at < spell.since + _STILL_SECONDS)
        ):
            return spell.verdict  # It is from before a restart of the collector.
        if seconds < NOTICED_SECONDS / 2:
            return notes.pace or job.record.traced or _UNJUDGED
        if (result := judge_stillness(self._state, job, roll)) and result.verdict == "hung":
            return result
        summary = f"Its ranks have recorded no call for {duration_text(seconds)}. "
        summary += notes.stop.summary if notes.stop else "None is seen to wait for another"
        next_step = "If it should be making progress, run py-spy dump on a rank."
        return JobDocument(verdict="undetermined", summary=summary, next_step=next_step, blind_spots=[INVISIBLE])

    def _queue_case(self, job: Job, roll: Roll, ranks: list[SeenRank], seconds: float) -> None:
        """A case is due once a round of calls is whole, and in a job that stands still whenever there is news."""
        notes, last_seen, is_still = self._notes[job], job.record.last_seen, seconds >= _STILL_SECONDS
        new = [own.calls_at for own in ranks if own.calls_at > notes.judged_at]
        answering = [own for own in ranks if own.rank.state == "running" and own.node not in roll.silent]
        answers = [answer for at, answer in job.roll_calls.values() if at > last_seen - seconds]
        states = is_still and (Counter(own.rank.state for own in ranks), roll.silent, answers)
        is_one_round = len(new) >= len(answering) and len({own.calls_period for own in answering}) < 2
        is_whole = new and (is_one_round or last_seen - min(new) >= _STRAGGLER_SECONDS)
        if not is_whole and not (states and states != notes.judged_states):
            return
        notes.judged_at, notes.judged_states = max(new) if is_whole else notes.judged_at, states
        counts = Counter(own.node for own in ranks)
        rates = [job.members[name].link_gbps / count for name, count in counts.items()]
        self.cases[job] = Case(
            [
                CaseRank(
                    replace(own.rank, calls=own.calls, state="unheard" if own.node in roll.silent else own.rank.state),
                    own.node,
                    self._state.nodes[own.node].boot_id,
                    own.has_current_calls,
                )
                for own in ranks
            ],
            answers,
            statistics.median(rates) if len(counts) > 1 else 0.0,
            last_seen - seconds if is_still else None,
            dict(job.record.best_bytes_per_s),
        )

    def take(self, job: Job, case: Case, judgement: Judgement) -> None:
        notes, pace = self._notes[job], judgement.pace
        notes.stop, notes.moved_at = judgement.stop, case.still_since or 0.0
        # One window of calls may hold a chance delay, so a change needs two that agree.
        is_first = (notes.pace is None or notes.pace.verdict == "undetermined") and pace.verdict != "slow"
        if is_first or any(own and _agree(own, pace) for own in (notes.pace, notes.doubted_pace)):
            notes.pace, notes.doubted_pace = pace, None
            job.record.traced = pace if pace.verdict == "healthy" or not job.record.traced else job.record.traced
        else:
            notes.doubted_pace = pace
        best, before, notes.bytes_per_s = job.record.best_bytes_per_s, notes.bytes_per_s, judgement.bytes_per_s
        for kind in before.keys() & judgement.bytes_per_s.keys():
            if kind in best or len(best) < _MAX_KINDS:
                best[kind] = max(best.get(kind, 0.0), min(before[kind], judgement.bytes_per_s[kind]))
        self._state.jobs.changed.add(job)

    def _note(self, job: Job, present: JobDocument | None, still_seconds: float, has_moved: bool) -> None:
        jobs, record, spell = self._state.jobs, job.record, job.record.open_spell
        job.present = present
        wrong = present if present and present.verdict in ("slow", "hung", "failed") else None
        wrong = wrong and replace(wrong, ranks=wrong.ranks[:_MAX_NAMED], nodes=wrong.nodes[:_MAX_NAMED])
        if spell and wrong and (_agree(spell.verdict, wrong) or spell.verdict.verdict == wrong.verdict == "hung"):
            # Ranks die one by one as a hung job is torn down, which must not replace the cause.
            if _agree(spell.verdict, wrong) or not (spell.verdict.ranks and spell.verdict.cause):
                spell.verdict = wrong
            job.present = spell.verdict
            return
        if spell and spell.verdict.verdict == "hung" and not wrong and has_moved:
            if record.last_seen - still_seconds < spell.since + 2 * _STILL_SECONDS and not _is_at_work(job):
                job.present = spell.verdict  # Only going on ends a hang, and not losing sight of it.
                return
            _note_recovery(record, spell)
        if spell:
            spell.until = max(record.last_seen, spell.since)
            jobs.troubled.discard(job)
        if wrong:
            since = record.last_seen - still_seconds * (wrong.verdict == "hung")
            record.spells.append(Spell(max(since, record.since), None, wrong))
            if len(record.spells) > MAX_SPELLS:
                record.spells.remove(min(record.spells[:-1], key=lambda own: (own.until or 0) - own.since))
            jobs.troubled.add(job)
        if spell or wrong:
            jobs.unsaved.add(job)


def _may_be_still(job: Job) -> bool:
    """One node that sends is enough to rule it out, unless that node has fallen silent."""
    members = iter(job.members.values())
    return has_sent(job) and any(next(members).quiet_seconds for _ in range(len(job.members) // 2 + 1))


def _is_at_work(job: Job) -> bool:
    return all(member.idle_seconds < _STILL_SECONDS for member in job.members.values())


def _agree(one: JobDocument, other: JobDocument) -> bool:
    is_one_place = one.ranks == other.ranks or not set(one.ranks).isdisjoint(other.ranks)
    return (one.verdict, one.cause) == (other.verdict, other.cause) and is_one_place


def _note_recovery(record: JobRecord, spell: Spell) -> None:
    """What goes on was no hang. It cost time only if it had a cause, or a named rank was absent for long."""
    hang, seconds = spell.verdict, record.last_seen - spell.since
    has_cost = is_certain(hang) or (hang.cause and seconds >= HUNG_SECONDS)
    summary = f"It paused for {duration_text(seconds)}, and then went on"
    if has_cost:
        spell.verdict = replace(hang, verdict="slow", summary=f"{summary}. {hang.summary.partition('. ')[2]}")
    else:
        spell.verdict = JobDocument(verdict="healthy", summary=summary)
