"""Builds the document of a job: what `netmon why` says, its traffic, and which ranks wait for which."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

from msgspec.structs import replace

from netmon.collector import why
from netmon.collector.page.told import Document, some, told_list
from netmon.collector.service import Collector
from netmon.model.job import JobDocument, JobRecord
from netmon.state.jobs import Job

_MAX_WAITS, _MAX_RUNS, _MAX_NODES, _MAX_STRETCHES = 20, 12, 6, 200
_WAITED_FOR = {
    "late_rank": "to reach each collective",
    "hot_rank": "to take in an outsize share of each all-to-all",
    "stuck_rank": "to enter a collective",
    "dead_rank": "to answer",
}


def _ranks(ranks: Iterable[int], nodes: Mapping[int, str]) -> Document:
    """Returns the ranks as a text such as `0-6, 9`, with their first few nodes."""
    ordered = sorted(ranks)
    runs = [[rank for _, rank in run] for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])]
    texts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:_MAX_RUNS]]
    rest = sum(map(len, runs[_MAX_RUNS:]))
    names = list(dict.fromkeys(nodes[rank] for rank in ordered if rank in nodes))
    return {
        "text": ", ".join(texts) + (f" and {rest} more" if rest else ""),
        "count": len(ordered),
        "nodes": {"names": names[:_MAX_NODES], "count": len(names)},
    }


def _waits(collector: Collector, job: Job | None, verdict: JobDocument) -> Iterator[Document]:
    """The calls of a hung job say who waits for whom. Otherwise the verdict says who holds up all the others."""
    nodes = {own.rank.rank: own.node for own in job.ranks} if job else {}
    standing = collector.engine.jobs.waits_of(job) if job and job.members and verdict.verdict == "hung" else ()
    at_fault = set(verdict.ranks)
    for wait in standing:
        absent = {*wait.awaited, *at_fault.intersection(wait.unknown)}  # A rank is not blamed for being unseen.
        sides = {"ranks": _ranks(wait.ranks, nodes), "awaited": _ranks(absent, nodes)}
        yield {**sides, "where": f"in {wait.call}", "is_cause": bool(absent) and absent <= at_fault}
    if not standing and verdict.ranks and verdict.cause in _WAITED_FOR:
        awaited = _ranks(verdict.ranks, nodes)
        awaited["nodes"] = {"names": verdict.nodes[:_MAX_NODES], "count": len(verdict.nodes)}
        others = _ranks(nodes.keys() - at_fault, nodes) if nodes else None
        yield {"ranks": others, "where": _WAITED_FOR[verdict.cause], "awaited": awaited, "is_cause": True}


def _traffic(record: JobRecord) -> Document:
    """Each figure holds until the next time, and one that was not measured is None."""
    points: list[tuple[float, float | None, float | None]] = []
    for own, following in zip(record.segments, [*record.segments[1:], None], strict=False):
        figures = own.bytes_per_s / 1e9 if own.seconds else None, own.stall_ratio
        points.append((own.since, *figures))
        if following is None or following.since > own.until + 1:
            points += [(own.until, *figures), *[(own.until, None, None)] * (following is not None)]
    times, sent, stalls = ([point[place] for point in points] for place in range(3))
    return {"unit": record.unit, "times": times, "sent_gbytes_per_s": sent, "stall_ratio": stalls}


async def job_of(collector: Collector, job_id: str) -> Document:
    verdict = await why.why(collector, job_id, (), None, None)
    record, job = await why.record_of(collector, job_id, None, None), collector.engine.state.jobs.by_id.get(job_id)
    waits = list(_waits(collector, job, verdict))
    open_ids = set() if verdict.state == "ended" else {finding.id for finding in collector.engine.findings}
    return {
        "why": replace(verdict, findings=[], timeline=verdict.timeline[-_MAX_STRETCHES:]),
        "earlier_stretches": max(len(verdict.timeline) - _MAX_STRETCHES, 0),
        "findings": told_list([own for own in verdict.findings if own.id in open_ids]),
        "since": record.since if record else None,
        "until": record.last_seen if record and record.has_ended else None,
        "nodes": some(record.nodes if record else ()),
        "is_traced": bool(record and record.traced) or bool(job and job.is_traced),
        "waits": {"rows": waits[:_MAX_WAITS], "count": len(waits)},
        "traffic": _traffic(record) if record else None,
    }
