"""Decides which of the findings that touched a job did it harm, and which explain what the job itself showed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from netmon.model.health import Episode, Finding
from netmon.model.job import JobDocument, JobRecord, Spell
from netmon.model.kinds import row_of
from netmon.rules.jobs.phases import Change, clock_text
from netmon.rules.jobs.racks import stays_on_nvlink

_SLACK_SECONDS = 60.0  # A job and the fabric show one event at most this far apart.
_USUAL_LOSS_RATIO = 0.25  # This ranks a harm whose cost was not measured.
_SEVERITIES = {"hung": 4, "slow": 2, "failed": 1}


class Harm(NamedTuple):
    since: float
    until: float | None
    verdict: JobDocument
    loss_ratio: float = _USUAL_LOSS_RATIO

    def weight(self, start: float, end: float) -> tuple[int, bool, float]:
        """Every job that is cancelled fails with no cause, so that says the least."""
        verdict = self.verdict
        severity = 3 if verdict.verdict == "failed" and verdict.cause else _SEVERITIES[verdict.verdict]
        seconds = min(self.until or end, end) - max(self.since, start)
        return severity, self.until is None and bool(verdict.ranks), seconds * self.loss_ratio


def harms_of(record: JobRecord, episodes: Sequence[Episode], changes: Sequence[Change]) -> Iterator[Harm]:
    faults = [own for own in episodes if own.finding.is_serious and _cause(record, own.finding)]
    for spell in record.spells:
        if spell.verdict.verdict in _SEVERITIES:
            finding = next((own.finding for own in faults if _explains(record, own, spell)), None)
            verdict = _with_cause(record, spell.verdict, finding) if finding else spell.verdict
            yield Harm(spell.since, spell.until, verdict, 0.5)
    is_off_network = stays_on_nvlink(record)
    for episode in faults:
        finding = episode.finding
        if is_off_network and _cause(record, finding) != "gpu":
            continue
        fall = min((own for own in changes if own.comes_with(finding)), key=lambda own: own.kept_ratio, default=None)
        if fall or _always_slows(record, finding):
            start = f"{fall.text(record.unit)} at {clock_text(fall.after.since)}: " if fall else ""
            verdict = JobDocument(
                verdict="slow",
                cause=_cause(record, finding),
                nodes=_at_fault(record, finding),
                summary=start + finding.summary,
                next_step=finding.next_step,
                findings=[finding],
            )
            yield Harm(finding.since, episode.until, verdict, 1 - fall.kept_ratio if fall else _USUAL_LOSS_RATIO)


def _receiver(record: JobRecord, finding: Finding) -> list[str]:
    ends = [] if finding.facts.is_slow_link else [link.to_end for link in finding.links]
    return sorted({end.node for end in ends if end and end.node and end.node in record.nodes})


def _cause(record: JobRecord, finding: Finding) -> str | None:
    row = row_of(finding.kind)
    if finding.is_from_probe or row.is_early_sign or not (row.job_cause or row.scope in ("link", "traffic")):
        return None
    if row.job_cause == "gpu" and "/" not in (finding.facts.part or ""):  # An adapter's part is a port's key.
        return "gpu"
    return "hot_rank" if row.job_cause == "hot_rank" and _receiver(record, finding) else "network"


def _at_fault(record: JobRecord, finding: Finding) -> list[str]:
    return _receiver(record, finding) if _cause(record, finding) == "hot_rank" else finding.nodes


def _always_slows(record: JobRecord, finding: Finding) -> bool:
    """Any other fault may have a way round it, or be too rare to matter, so the job's traffic must show the harm."""
    row, facts = row_of(finding.kind), finding.facts
    if _cause(record, finding) == "gpu":
        return True
    if record.segments and not any(segment.sent_bytes or segment.waiting_seconds for segment in record.segments):
        return False
    if row.scope == "traffic" or facts.lost_gbytes_per_s:
        return True
    ends = (end for link in finding.links for end in (link.from_end, link.to_end) if end)
    is_own = not record.nodes.isdisjoint([*finding.nodes, *(end.node for end in ends)])
    is_used = len(record.nodes) > 1 or not record.segments
    return is_own and is_used and facts.role in (None, "compute") and (row.cuts_bandwidth or bool(row.job_cause))


def _explains(record: JobRecord, episode: Episode, spell: Spell) -> bool:
    finding, own = episode.finding, spell.verdict
    latest_start = (spell.until or record.last_seen) if own.verdict == "slow" else spell.since
    if own.cause == "mismatch" or finding.since > latest_start + _SLACK_SECONDS:
        return False
    if episode.until is not None and episode.until < spell.since - _SLACK_SECONDS:
        return False
    if own.verdict == "slow":
        is_able = own.cause == "network" or _cause(record, finding) in ("gpu", own.cause)
    else:  # A slow link or GPU stops no job, and neither does a fault that it had been running with.
        is_fatal = row_of(finding.kind).is_link_loss or (finding.severity == "critical" and not finding.links)
        is_able = is_fatal and finding.since >= spell.since - _SLACK_SECONDS
    is_in_place = own.cause in (None, "network") or not set(own.nodes).isdisjoint(_at_fault(record, finding))
    return is_able and is_in_place


def _with_cause(record: JobRecord, verdict: JobDocument, finding: Finding) -> JobDocument:
    cause = _cause(record, finding)
    is_unplaced = verdict.cause in (None, "network")
    return replace(
        verdict,
        cause=cause if is_unplaced or cause == "gpu" else verdict.cause,
        nodes=_at_fault(record, finding) if is_unplaced else verdict.nodes,
        summary=f"{verdict.summary}. At the same time: {finding.summary}",
        next_step=finding.next_step,
        findings=[finding],
    )
