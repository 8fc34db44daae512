"""The series of the largest running jobs."""

from __future__ import annotations

import asyncio
import heapq
from collections import defaultdict
from functools import reduce

from netmon.collector.metrics.lines import Encoder, Rows
from netmon.collector.metrics.verdicts import id_label
from netmon.collector.service import Collector
from netmon.collector.why import question_about
from netmon.model.health import Episode, worst_first
from netmon.rules.jobs.story import tell
from netmon.state.job_timeline import join

MAX_JOBS = 256
_FINDINGS_PER_JOB = 20
_RECENT_SEGMENTS = 3


async def job_lines(collector: Collector, encoder: Encoder) -> bytes:
    """A job on one node that is not traced has no series, since a cluster may run thousands of them."""
    engine, now, rows = collector.engine, collector.clock(), Rows()
    running = [job for job in engine.state.jobs.by_id.values() if len(job.members) > (not job.is_traced)]
    episodes = defaultdict(list)
    for finding in engine.findings:
        for job_id in finding.jobs:
            episodes[job_id].append(Episode(finding=finding))
    for job in heapq.nlargest(MAX_JOBS, running, key=lambda job: (bool(job.record.open_spell), len(job.members))):
        record = job.record
        result = tell(question_about(engine, record, episodes[record.id], now))
        rows.add("netmon_job_info", 1, record.id, result.verdict, result.cause or "")
        for finding in worst_first(episode.finding for episode in episodes[record.id])[:_FINDINGS_PER_JOB]:
            rows.add("netmon_job_finding_info", 1, record.id, id_label(finding))
        rows.add("netmon_job_nodes", len(job.members), record.id)
        rows.add("netmon_job_start_timestamp_seconds", round(record.since, 3), record.id)
        rows.add("netmon_job_still_seconds", round(record.still_seconds, 1), record.id)
        if record.segments and record.last_seen > now - engine.state.limits.stale_seconds:
            recent = reduce(join, record.segments[-_RECENT_SEGMENTS:])
            rows.add("netmon_job_transmit_bytes_per_second", round(recent.bytes_per_s), record.id, record.unit.lower())
            rows.add("netmon_job_stall_ratio", recent.stall_ratio and round(recent.stall_ratio, 3), record.id)
        await asyncio.sleep(0)
    return b"".join(rows.lines(encoder))
