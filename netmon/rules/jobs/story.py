"""Writes the job document from a job's record and the findings that touched it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from msgspec.structs import replace

from netmon.base.hostlists import brief
from netmon.base.units import count_text, duration_text
from netmon.model.health import Episode, Finding
from netmon.model.history import nodes_of
from netmon.model.job import JobDocument, JobRecord, Segment, Stretch
from netmon.model.kinds import row_of
from netmon.rules.jobs.harm import Harm, harms_of
from netmon.rules.jobs.phases import changes_of, clock_text, lasting_fall, phases_of, rate_text, stall_text
from netmon.rules.jobs.racks import stays_on_nvlink, with_racks
from netmon.state.job_timeline import join

_MAX_FINDINGS = 50
_SEEN_RATIO, _MOSTLY_SEEN_RATIO = 0.5, 0.9
_SHARED_RATIO = 0.1
_START_AND_END_SECONDS = 30.0  # A job's first and last readings are not measured.
_TRACE = "Start the job with netmon-agent trace, so that its ranks can be compared."
_UNTRACED = "The job is not traced, so a rank that is late or gets more than its share is not seen."


class Question(NamedTuple):
    record: JobRecord
    episodes: Sequence[Episode]
    since: float | None = None
    until: float | None = None
    present: JobDocument | None = None  # This is what a running job's own behaviour says now.
    silent: Sequence[str] = ()  # These nodes of a running job have no fresh report.

    @property
    def is_about_now(self) -> bool:
        return not self.record.has_ended and self.since is None and self.until is None

    @property
    def span(self) -> tuple[float, float]:
        record = self.record
        return max(record.since, self.since or 0.0), min(record.last_seen, self.until or record.last_seen)

    def covers(self, since: float, until: float | None) -> bool:
        start, end = self.span
        return (since <= end or self.is_about_now) and (until is None or until >= start)


def tell(question: Question) -> JobDocument:
    record, (start, end) = question.record, question.span
    if start > end:
        summary = f"It did not run in that time, but from {clock_text(record.since, True)} to "
        result = JobDocument(verdict="undetermined", summary=summary + clock_text(record.last_seen, True))
    else:
        episodes = [own for own in question.episodes if question.covers(own.finding.since, own.until)]
        episodes = [own for own in episodes if _had_its_nodes(record, own.finding)]
        question = question._replace(episodes=sorted(episodes, key=_importance)[:_MAX_FINDINGS])
        result = with_racks(record, _judge(question, phases_of(record.segments)))
    return replace(result, job=record.id, state="ended" if record.has_ended else "running", simulated=record.simulated)


def _had_its_nodes(record: JobRecord, finding: Finding) -> bool:
    names = record.nodes.intersection(nodes_of(finding)) if record.left_at and record.id not in finding.jobs else ()
    return not names or any(record.left_at.get(name, math.inf) >= finding.since for name in names)


def _importance(episode: Episode) -> tuple[bool, bool, float]:
    finding = episode.finding
    return not finding.is_serious, episode.until is not None, finding.since - finding.seen_until


def _judge(question: Question, phases: list[Segment]) -> JobDocument:
    record, (start, end) = question.record, question.span
    harms = [own for own in harms_of(record, question.episodes, changes_of(phases)) if question.covers(*own[:2])]
    judged = [harm for harm in harms if harm.until is None or not question.is_about_now]
    if worst := max(judged, key=lambda harm: harm.weight(start, end), default=None):
        result = replace(worst.verdict, summary=worst.verdict.summary + _times_text(worst, question))
    else:
        result = _unharmed(question, phases)
        if earlier := max(harms, key=lambda harm: harm.weight(start, end), default=None):
            result.summary += f". Earlier it was {earlier.verdict.verdict}{_times_text(earlier, question)}"
    others = [own.finding for own in question.episodes if own.finding not in result.findings]
    return replace(
        result,
        timeline=sorted(_timeline(question, phases), key=lambda stretch: stretch.since),
        findings=[*result.findings, *others],
        blind_spots=list(dict.fromkeys([*result.blind_spots, *_blind_spots(question)])),
    )


def _times_text(harm: Harm, question: Question) -> str:
    record = question.record
    if harm.until is None and not record.has_ended:
        return ""
    since, until = max(harm.since, record.since), min(harm.until or record.last_seen, record.last_seen)
    length = f"for {duration_text(until - since)} from" if until - since >= 1 else "at"
    return f" ({length} {clock_text(since, True)})"


def _unharmed(question: Question, phases: list[Segment]) -> JobDocument:
    """Judges a job that no fault is known to have harmed. Healthy also needs it to have been seen."""
    record = question.record
    own = question.present if question.is_about_now else record.traced
    if question.is_about_now and question.silent:
        summary = f"There is no fresh report from {brief(question.silent)}" + (f". {own.summary}" if own else "")
        return JobDocument(verdict="undetermined", summary=summary, next_step="Check that netmon-agent runs there.")
    if own and own.verdict == "undetermined" and question.is_about_now:
        return replace(own, summary=own.summary + _harmless_text(question))
    if record.doubt and not question.is_about_now and question.covers(record.last_seen - record.pause_seconds, None):
        return replace(record.doubt, summary=f"When it was last seen: {record.doubt.summary}")
    shown = [phase for phase in phases if question.covers(phase.since, phase.until)]
    shown = shown[-1:] if question.is_about_now else shown
    is_off_network = stays_on_nvlink(record)
    falls = (
        []
        if _is_shared(record) or is_off_network
        else list(filter(None, (lasting_fall(phases, phase) for phase in shown)))
    )
    if fall := min(falls, key=lambda fall: fall.kept_ratio, default=None):
        summary = f"{fall.text(record.unit)} at {clock_text(fall.after.since)}{stall_text(fall.after)}. "
        summary += "No fault of the fabric or a GPU began then, so a rank may be late, or the job's work has changed"
        next_step = "Look in the job's log for what changed then." if record.traced else _TRACE
        return JobDocument(verdict="undetermined", summary=summary, next_step=next_step)
    if (
        own
        and own.verdict == "healthy"
        and record.unseen_end_seconds <= record.last_seen - record.since + _START_AND_END_SECONDS
    ):
        return replace(own, summary=own.summary + _harmless_text(question))
    if not shown or _seen_ratio(question) < _SEEN_RATIO:
        summary = "No fault is known to have harmed it, but too little of its traffic was measured to judge it"
        return JobDocument(verdict="undetermined", summary=summary, next_step=_TRACE)
    rate = "its traffic over NVLink" if is_off_network else rate_text(reduce(join, shown), record.unit)
    summary = (
        f"No fault harms it, and it sends {rate}" if question.is_about_now else f"No fault harmed it. It sent {rate}"
    )
    return JobDocument(verdict="healthy", summary=summary + _harmless_text(question))


def _harmless_text(question: Question) -> str:
    episodes = [own for own in question.episodes if own.until is None or not question.is_about_now]
    serious = [own.finding for own in episodes if own.finding.is_serious and row_of(own.finding.kind).scope != "job"]
    return f". Its traffic shows no harm from {count_text(len(serious), 'finding')}" if serious else ""


def _seen_ratio(question: Question) -> float:
    record, (start, end), seconds = question.record, question.span, 0.0
    if question.is_about_now:
        start = max(start, end - 4 * _START_AND_END_SECONDS)
    for segment in record.segments:
        overlap_seconds = min(segment.until, end) - max(segment.since, start)
        length_seconds = segment.until - segment.since  # It is 0 where nodes are read rarely, and at the same moment.
        share = max(overlap_seconds, 0.0) / length_seconds if length_seconds else overlap_seconds >= 0
        seconds += segment.seconds * share
    end += record.unseen_end_seconds * (record.has_ended and end == record.last_seen)
    return min((seconds + _START_AND_END_SECONDS) / (end - start or 1.0), 1.0)


def _is_shared(record: JobRecord) -> bool:
    return record.shared_seconds > _SHARED_RATIO * sum(segment.seconds for segment in record.segments)


def _blind_spots(question: Question) -> Iterator[str]:
    record = question.record
    if not record.traced and not (question.present and question.present.ranks):
        yield _UNTRACED
    if record.segments and (ratio := _seen_ratio(question)) < _MOSTLY_SEEN_RATIO:
        yield f"Its traffic was measured for only {ratio:.0%} of the time."
    if record.segments and all(segment.stall_ratio is None for segment in record.segments):
        yield "No wait of its nodes' ports is known, so congestion shows only where the switches are swept."
    if _is_shared(record):
        yield "It shares nodes with other jobs, whose traffic is counted with its own."


def _headline(finding: Finding) -> str:
    return re.split("[.;] ", finding.summary)[0]


def _gap_text(phase: Segment) -> str:
    """Like traffic on both sides of an outage makes one phase, which says nothing of the time between."""
    has_gap = phase.seconds + _START_AND_END_SECONDS < _SEEN_RATIO * (phase.until - phase.since)
    return f". Only {duration_text(phase.seconds)} of this time was measured" if has_gap else ""


def _timeline(question: Question, phases: list[Segment]) -> Iterator[Stretch]:
    record = question.record
    faults = [own.finding for own in question.episodes if own.finding.is_serious]
    first = Stretch(record.since, record.since, f"It was first seen, and ran on {brief(record.nodes)}")
    stretches = [first] if phases or record.spells else []
    texts = [f"It sent {rate_text(phase, record.unit)}" for phase in phases[:1]]
    for change in changes_of(phases):
        finding = next((own for own in faults if change.comes_with(own) and row_of(own.kind).scope != "job"), None)
        texts.append(change.text(record.unit) + (f", when this began: {_headline(finding)}" if finding else ""))
    for phase, text in zip(phases, texts, strict=True):
        is_open = phase is phases[-1] and not record.has_ended
        summary = text + stall_text(phase) + _gap_text(phase)
        stretches.append(Stretch(max(phase.since, record.since), None if is_open else phase.until, summary))
    stretches += (Stretch(spell.since, spell.until, spell.verdict.summary) for spell in record.spells)
    for episode in question.episodes:
        if row_of(episode.finding.kind).scope != "job":  # A spell has told that.
            stretches.append(Stretch(episode.finding.since, episode.until, episode.finding.summary))
    if record.has_ended and (phases or record.spells):
        stretches.append(Stretch(record.last_seen, record.last_seen, "It was last seen"))
    return (stretch for stretch in stretches if question.covers(stretch.since, stretch.until))
