"""Answers why a job, or what ran on some nodes, is or was slow."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from netmon.base.hostlists import brief
from netmon.collector.service import Collector
from netmon.engine.engine import Engine
from netmon.model.health import Episode, Finding
from netmon.model.job import JobDocument, JobRecord
from netmon.model.kinds import row_of
from netmon.model.racks import racks_of
from netmon.rules.jobs.story import Question, tell

_JUDGING_SECONDS = 3.0
_NO_ID = "No one job is known on these nodes, so there is no timeline of their traffic, and a hang is not seen."
_NO_RECORD = "Only the findings that touched it are kept, and not its nodes or its traffic."


async def why(
    collector: Collector, job: str | None, nodes: Sequence[str], since: float | None, until: float | None
) -> JobDocument:
    """Without a job, the nodes stand for the one job that ran on all of them."""
    await collector.update_history()
    await collector.job_judge.bring_up_to_date(_JUDGING_SECONDS)
    engine, now = collector.engine, collector.clock()
    engine.jobs.follow(now)
    if job is None:
        records = await _records_on(collector, set(nodes), since, until)
        if len(records) != 1:
            return await _about_nodes(collector, nodes, since, until, records)
        [record] = records
    elif not (record := await record_of(collector, job, since, until)):  # type: ignore[assignment]
        return await _about_stranger(collector, job, since, until)
    start, end = max(record.since, since or 0.0), min(record.last_seen if record.has_ended else now, until or now)
    episodes = await collector.saver.touching(record.id, record.nodes, start, end)
    return tell(question_about(engine, record, episodes, now)._replace(since=since, until=until))


def question_about(engine: Engine, record: JobRecord, episodes: Sequence[Episode], now: float) -> Question:
    """The history has an open finding as it was at its worst, and a running job is judged by how it is now."""
    job, present = engine.state.jobs.by_id.get(record.id), engine.ledger.recent
    episodes = [own for own in episodes if row_of(own.finding.kind).scope != "job" or record.id in own.finding.jobs]
    if job is None or job.record is not record or record.has_ended:
        return Question(record, episodes)
    episodes = [_as_it_is_now(own, present.get(own.finding.id)) for own in episodes]
    silent = [name for name in job.members if engine.state.nodes[name].stale_at <= now]
    return Question(record, episodes, present=job.present, silent=silent)


def _as_it_is_now(episode: Episode, present: Finding | None) -> Episode:
    if episode.until is not None or present is None:
        return episode
    has_eased = episode.finding.is_serious and not present.is_serious
    return replace(episode, until=episode.finding.seen_until) if has_eased else Episode(finding=present)


def _overlaps(record: JobRecord, since: float | None, until: float | None) -> bool:
    return record.since <= (until or math.inf) and (not record.has_ended or record.last_seen >= (since or 0.0))


async def record_of(collector: Collector, job: str, since: float | None, until: float | None) -> JobRecord | None:
    """A scheduler may use an id again. The last run in the period is taken, or else the last of all."""
    known, saver = collector.engine.state.jobs.by_id.get(job), collector.saver
    if known and _overlaps(known.record, since, until):
        return known.record
    await saver.save()
    records = [*([known.record] if known else []), *await saver.read(saver.store.jobs_named, job)]
    return next((own for own in records if _overlaps(own, since, until)), records[0] if records else None)


async def _records_on(
    collector: Collector, nodes: set[str], since: float | None, until: float | None
) -> list[JobRecord]:
    jobs, saver = collector.engine.state.jobs.by_id.values(), collector.saver
    if since is None and until is None:
        return [job.record for job in jobs if nodes <= job.members.keys()]
    await saver.save()
    stored = await saver.read(saver.store.jobs_on, min(nodes), since or 0.0, until or math.inf)
    records = {(own.id, own.since): own for own in (*stored, *(job.record for job in jobs))}
    return [own for own in records.values() if nodes <= own.nodes and _overlaps(own, since, until)]


async def _about_nodes(
    collector: Collector, nodes: Sequence[str], since: float | None, until: float | None, records: list[JobRecord]
) -> JobDocument:
    now, is_about_now = collector.clock(), since is None and until is None
    start, end = now if is_about_now else since or 0.0, min(until or now, now)
    health = await collector.health(nodes)
    episodes = [Episode(finding=finding) for finding in health.findings]
    if not is_about_now:
        episodes = await collector.saver.touching(None, nodes, start, end)
    result = _from_findings("", nodes, start, end, episodes, has_ended=not is_about_now)
    if result.verdict == "undetermined":
        result.summary = f"No fault is known to have slowed what ran on {brief(nodes)}"
        if is_about_now:
            result.summary = health.summary
            result.verdict = "healthy" if health.status == "healthy" else "undetermined"
    if is_about_now:
        ids = sorted({job for node in filter(None, map(collector.engine.state.nodes.get, nodes)) for job in node.jobs})
    else:
        ids = sorted({*(own.id for own in records), *(job for own in episodes for job in own.finding.jobs)})
    if ids:
        result.next_step = result.next_step or f"Ask about one of their jobs: {', '.join(ids[:8])}."
        result.verdict = "undetermined" if result.verdict == "healthy" else result.verdict
    if is_about_now:
        known = filter(None, map(collector.engine.state.nodes.get, nodes))
        result.racks = racks_of({node.name: node.nvlink_domain for node in known})
    return replace(result, simulated=health.simulated, blind_spots=[_NO_ID, *health.blind_spots * is_about_now])


async def _about_stranger(collector: Collector, job: str, since: float | None, until: float | None) -> JobDocument:
    """An earlier release kept no records of jobs, but its history names them."""
    if episodes := await collector.saver.touching(job, (), since or 0.0, until or math.inf):
        start, end = min(own.finding.since for own in episodes), max(own.finding.seen_until for own in episodes)
        nodes = {name for own in episodes for name in own.finding.affected}
        return replace(_from_findings(job, nodes, start, end, episodes, has_ended=True), blind_spots=[_NO_RECORD])
    namesakes = sorted(own for own in collector.engine.state.jobs.by_id if own.endswith(f"/{job}"))[:8]
    step = "Check the id, and that netmon-agent runs on the job's nodes. Or name them with --nodes."
    return JobDocument(
        job=job,
        verdict="undetermined",
        summary=f"The collector has no record of such a job in the last {collector.settings.history_days:g} days",
        next_step=f"Give its namespace too: {' or '.join(namesakes)}." if namesakes else step,
    )


def _from_findings(
    job: str, nodes: Collection[str], since: float, until: float, episodes: list[Episode], has_ended: bool
) -> JobDocument:
    record = JobRecord(id=job, since=since, last_seen=until, nodes=set(nodes), has_ended=has_ended)
    result = tell(Question(record, episodes))
    next_step = "" if result.verdict == "undetermined" else result.next_step
    return replace(result, state="unknown", next_step=next_step)
