"""Writes a job's verdicts into its record as spells. A hang ends only when the job is shown to go on, or is over."""

from __future__ import annotations

from msgspec.structs import replace

from netmon.base.units import duration_text
from netmon.model.job import JobDocument, JobRecord, Spell
from netmon.rules.jobs.ranks import is_certain
from netmon.rules.jobs.stillness import HUNG_SECONDS
from netmon.state.jobs import Job, Jobs

MAX_SPELLS, _MAX_NAMED = 32, 256


def note_verdict(jobs: Jobs, job: Job, present: JobDocument | None, still_seconds: float, is_over: bool) -> None:
    """`is_over` says that none of its programs runs any more."""
    record, spell, job.present = job.record, job.record.open_spell, present
    wrong = present if present and present.verdict in ("slow", "hung", "failed") else None
    wrong = wrong and replace(wrong, ranks=wrong.ranks[:_MAX_NAMED], nodes=wrong.nodes[:_MAX_NAMED])
    if spell and (kept := _going_on(record, spell.verdict, wrong, is_over)):
        job.present = spell.verdict = kept
        return
    if spell:
        if spell.verdict.verdict == "hung" and not record.pause_seconds:
            spell.verdict = _as_a_pause(spell.verdict, record.last_seen - spell.since)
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


def _going_on(record: JobRecord, known: JobDocument, wrong: JobDocument | None, is_over: bool) -> JobDocument | None:
    """Returns the verdict with which the open spell goes on, or None if it ends."""
    # Ranks die and nodes leave one by one as a job is torn down, which must not replace the cause.
    if wrong and wrong.verdict == known.verdict == "failed":
        return known
    if wrong and wrong.verdict == known.verdict == "hung":
        is_placed = known.cause and (known.ranks or known.nodes)
        return known if is_placed and not (known.agrees_with(wrong) and known.nodes == wrong.nodes) else wrong
    if wrong and known.agrees_with(wrong):
        return wrong
    return known if known.verdict == "hung" and record.pause_seconds and not is_over else None


def _as_a_pause(hang: JobDocument, seconds: float) -> JobDocument:
    """What goes on was no hang. It cost time only if it had a sure cause, or a named rank was absent for long."""
    summary = f"It paused for {duration_text(seconds)}, and then went on"
    if is_certain(hang) or (hang.cause and seconds >= HUNG_SECONDS):
        return replace(hang, verdict="slow", summary=f"{summary}. {hang.summary.partition('. ')[2]}")
    return JobDocument(verdict="healthy", summary=summary)
