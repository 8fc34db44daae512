"""The jobs that run, or have just ended: their nodes, their timelines, and what their ranks and RAS last said."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from netmon.model.job import WORKING_BYTES_PER_S, JobDocument, JobRecord
from netmon.model.report import RollCall
from netmon.state.host_reports import HostReport
from netmon.state.hosts import Round
from netmon.state.job_nodes import JobNode, SeenRank, Traffic, traffic_by_node
from netmon.state.job_timeline import segment_at
from netmon.state.nodes import Node
from netmon.state.port_columns import PortColumns

MAX_JOBS, MAX_JOBS_OF_A_NODE = 20_000, 16
# An id that is back within this time is the same job, whose agents could not read the scheduler for a while.
RETURN_SECONDS = 600.0
_USUAL_READING_SECONDS, _LONGEST_READING_SECONDS = 5.0, 150.0
_TOGETHER_SECONDS = 30.0  # All of a job's agents see its start, or its end, within this time.


@dataclass(eq=False)
class Job:
    record: JobRecord
    members: dict[str, JobNode] = field(default_factory=dict)
    is_traced: bool = False
    roll_calls: dict[str, tuple[float, RollCall]] = field(default_factory=dict)  # Each node asked at that time.
    present: JobDocument | None = None  # This is what its own behaviour says now.
    progress: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))  # It counts readings.
    marks: dict[str, float] = field(default_factory=dict)  # This was the progress at the longest moment of a pause.
    knows_the_order: bool = True  # After a restart it is unknown in which order its nodes fell quiet.
    asked_at: float = 0.0
    drop_at: float | None = None  # Once it has ended, it stays in memory until then, for the backlogs of its nodes.

    @property
    def ranks(self) -> Iterator[SeenRank]:
        return (own for member in self.members.values() for own in member.ranks if own.rank.job == self.record.id)


class Jobs:
    def __init__(self) -> None:
        self.by_id: dict[str, Job] = {}
        self.changed: set[Job] = set()  # These have had a reading since they were last judged.
        self.troubled: set[Job] = set()  # These have an open spell.
        self.unsaved: set[Job] = set()  # These have begun, ended or changed their verdict since the store looked.
        self.roll_call_nodes: set[str] = set()  # The next reply to each of these asks for a roll call.
        self._nodes: dict[str, JobNode] = {}

    def apply(self, done: Round, columns: PortColumns) -> None:
        pairs = zip(done.nodes, done.reports, strict=True)
        busy = [(node, report) for node, report in pairs if report.jobs or node.name in self._nodes]
        traffic = traffic_by_node(done, columns) if busy else {}
        for node, report in busy:
            member = self._nodes.get(node.name) or self._nodes.setdefault(node.name, JobNode())
            if report.jobs[:MAX_JOBS_OF_A_NODE] != member.jobs:
                for own in (
                    set(member.jobs).difference(report.jobs) if node.is_starting and node in done.restarted else ()
                ):
                    self.by_id[own].record.rebooted.append(node.name)
                self._assign(node.name, report.jobs[:MAX_JOBS_OF_A_NODE], node.seen_at)
            if jobs := [self.by_id[own] for own in member.jobs]:
                self._note_reading(node, report, member, jobs, traffic.get(node.number))

    def _note_reading(
        self, node: Node, report: HostReport, member: JobNode, jobs: list[Job], traffic: Traffic | None
    ) -> None:
        moved = member.note_ranks(node, report.ranks) if report.ranks or member.ranks else ()
        is_watched = bool(member.ranks) or any(len(job.record.nodes) > 1 for job in jobs)
        shares_nvlink = bool(node.nvlink_domain) and max(_note_domain(job.record, node) for job in jobs) > 1
        traffic = member.advance(node, traffic, is_watched, shares_nvlink)
        for job in jobs:
            record = job.record
            record.last_seen = max(record.last_seen, node.seen_at)
            if record.id in moved:
                job.progress[node.name] += 1
            elif member.is_productive and (len(jobs) == 1 or not job.is_traced):
                job.progress[node.name] += min(member.interval_seconds / _USUAL_READING_SECONDS, 1.0)
            record.simulated |= report.is_simulated
            if member.ranks and not job.is_traced:
                job.is_traced = any(own.rank.job == record.id for own in member.ranks)
            for answer in report.roll_calls:
                if answer.job == record.id or (answer.job is None and len(jobs) == 1):
                    job.roll_calls[node.name] = node.seen_at, answer
            # The reading in which a job first shows also covers time before it.
            if traffic and node.seen_at > record.since and member.interval_seconds <= _LONGEST_READING_SECONDS:
                _add(job, node, member.interval_seconds, traffic, is_alone=len(jobs) == 1)
            self.changed.add(job)

    def _assign(self, name: str, ids: Iterable[str], at: float) -> None:
        member = self._nodes[name]
        for left in [self.by_id[own] for own in member.jobs if own not in ids]:
            del left.members[name]
            left.record.left_at[name] = at or left.record.last_seen
            self.changed.add(left)
            if not left.members:
                self.end(left)
        for own in ids:
            job = self.by_id.get(own)
            wait_seconds = RETURN_SECONDS if job and name in job.record.nodes else _USUAL_READING_SECONDS
            if job and job.record.has_ended and at > job.record.last_seen + wait_seconds:
                job = None
            if job is None and (own in self.by_id or len(self.by_id) < MAX_JOBS):
                job = self.by_id[own] = Job(JobRecord(id=own, since=at, last_seen=at))
            if job and name not in job.members:
                if job.record.has_ended and at > job.record.last_seen + _TOGETHER_SECONDS:
                    job.record.sent_seconds = 0.0  # It may have been queued again, and be loading.
                job.members[name], job.record.has_ended, job.drop_at = member, False, None
                job.record.left_at.pop(name, None)
                job.record.nodes.add(name)
                self.unsaved.add(job)
        member.jobs = tuple(own for own in dict.fromkeys(ids) if own in self.by_id)
        if not member.jobs:
            del self._nodes[name]

    def end(self, job: Job) -> None:
        record = job.record
        for name, member in list(job.members.items()):
            member.jobs = tuple(own for own in member.jobs if own != record.id)
            if not member.jobs:
                del self._nodes[name]
        if spell := record.open_spell:
            spell.until = record.last_seen
        job.members, job.roll_calls, job.present = {}, {}, None
        ends = [at for at in record.left_at.values() if at >= record.last_seen]
        record.unseen_end_seconds = min(ends, default=record.last_seen) - record.last_seen
        record.left_at = {name: at for name, at in record.left_at.items() if at < record.last_seen - _TOGETHER_SECONDS}
        record.has_ended, record.still_seconds = True, 0.0
        self.troubled.discard(job)
        self.unsaved.add(job)

    def drop_ended(self, now: float) -> None:
        """Leaves the jobs that ended a while ago to the store."""
        is_crowded = 2 * len(self.by_id) > MAX_JOBS
        for job in [job for job in self.by_id.values() if job.record.has_ended]:
            job.drop_at = job.drop_at or now + RETURN_SECONDS
            if is_crowded or now >= job.drop_at:
                del self.by_id[job.record.id]

    def forget(self, name: str) -> None:
        if name in self._nodes:
            self._assign(name, (), 0.0)

    def hung_records(self) -> list[JobRecord]:
        """Returns copies of the records of the jobs that hang, with only what a replay needs to go on from them."""
        spells = [(job.record, spell) for job in self.troubled if (spell := job.record.open_spell)]
        return [
            replace(
                record,
                nodes=set(record.nodes),
                nvlink_domains=copy.deepcopy(record.nvlink_domains),
                segments=[],
                spells=[replace(spell)],
                best_bytes_per_s={},
            )
            for record, spell in spells
            if spell.verdict.verdict == "hung"
        ]

    def recall(self, record: JobRecord, nodes: Mapping[str, Node]) -> None:
        """Takes over a job that ran when the collector last saved it, or had just ended."""
        spell = record.open_spell
        job = self.by_id[record.id] = Job(record, is_traced=bool(record.traced))
        if record.has_ended:
            return
        job.knows_the_order = not record.still_seconds
        for name in [name for name in record.nodes if name in nodes and record.id in nodes[name].jobs]:
            member = job.members[name] = self._nodes.setdefault(name, JobNode())
            member.jobs += (record.id,)
            record.left_at.pop(name, None)
            member.quiet_seconds = member.idle_seconds = record.still_seconds
            record.last_seen = max(record.last_seen, nodes[name].seen_at)
        if spell:
            job.present = spell.verdict
            self.troubled.add(job)
        if not job.members:
            self.end(job)


def _note_domain(record: JobRecord, node: Node) -> int:
    """Returns how many of the job's nodes are in this node's NVLink domain. A prolog may move it to another."""
    domains, domain = record.nvlink_domains, str(node.nvlink_domain)
    if node.name not in domains.get(domain, ()):
        for former in [former for former, names in domains.items() if node.name in names]:
            domains[former].remove(node.name)
            if not domains[former]:
                del domains[former]
        domains.setdefault(domain, set()).add(node.name)
    return len(domains[domain])


def _add(job: Job, node: Node, seconds: float, traffic: Traffic, is_alone: bool) -> None:
    record, share_seconds = job.record, seconds / len(job.members)
    if not record.segments:
        record.unit = "GPU" if node.gpus else "adapter" if traffic.ports > 1 else "node"
    units = {"GPU": len(node.gpus), "adapter": traffic.ports}.get(record.unit) or 1
    segment = segment_at(record.segments, node.seen_at, seconds)
    segment.seconds += share_seconds
    segment.sent_bytes += traffic.sent_bytes_per_s * share_seconds / units
    segment.sending_seconds += traffic.sending_ratio * share_seconds
    segment.waiting_seconds += traffic.waiting_ratio * share_seconds
    if not is_alone:
        record.shared_seconds += share_seconds
    elif traffic.sent_bytes_per_s >= WORKING_BYTES_PER_S or job.members[node.name].is_on_nvlink:
        record.sent_seconds += share_seconds
