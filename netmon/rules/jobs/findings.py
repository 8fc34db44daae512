"""The finding of a job that hangs."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from netmon.model.health import Finding
from netmon.model.job import JobRecord
from netmon.model.kinds import KINDS, row_of
from netmon.rules.jobs.ranks import is_certain
from netmon.rules.jobs.stillness import HUNG_SECONDS
from netmon.rules.merges.scene import Scene
from netmon.rules.registry import cluster_rule, merge
from netmon.state.state import State

_LISTED = 64


@cluster_rule
def hung_jobs(state: State, now: float) -> Iterator[Finding]:
    """No node is put at fault, since a rank that is stuck is no reason to drain one."""
    for job in state.jobs.troubled:
        record, spell = job.record, job.record.open_spell
        if not spell or spell.verdict.verdict != "hung":
            continue
        if any(state.nodes[name].is_catching_up(now) for name in job.members):  # It may have gone on since.
            continue
        hang = spell.verdict
        yield Finding(
            id=f"job_hung:{record.id}",
            kind="job_hung",
            severity="warning" if is_certain(hang) or record.last_seen - spell.since >= HUNG_SECONDS else "info",
            since=spell.since,
            last_seen=record.last_seen,
            affected=sorted(job.members),
            jobs=[record.id],
            summary=f"Job {record.id} hangs. {hang.summary}",
            evidence={"cause": hang.cause, "ranks": hang.ranks[:_LISTED], "suspected_nodes": hang.nodes[:_LISTED]},
            next_step=hang.next_step or KINDS["job_hung"].action,
        )


@merge
def hangs_behind_faults(scene: Scene, findings: list[Finding]) -> list[Finding]:
    """A dead link, node or GPU has its own warning, which names the job. A hang that outlasts the repair pages."""
    if not scene.state.jobs.troubled:
        return findings
    recent = (own for own in scene.recent.values() if own.seen_until > scene.now - HUNG_SECONDS)
    stopped = {
        name for own in (*findings, *scene.pending, *recent) if _stops_jobs(own) for name in (*own.nodes, *own.affected)
    }
    explained = {job.record.id for job in scene.state.jobs.troubled if _hangs_with(job.record, stopped)}
    return [
        replace(own, severity="info") if own.kind == "job_hung" and own.jobs[0] in explained else own
        for own in findings
    ]


def _hangs_with(record: JobRecord, names: set[str]) -> bool:
    """True if the job had one of these nodes when it stopped. As it ends, that node may be the first to leave it."""
    since = record.open_spell.since if record.open_spell else 0.0
    return any(record.left_at.get(name, since) >= since for name in names & record.nodes)


def _stops_jobs(finding: Finding) -> bool:
    is_off = finding.kind in ("node_stale", "switch_down")
    is_own_link = row_of(finding.kind).is_link_loss and bool(finding.nodes)
    return finding.is_serious and (is_off or is_own_link or finding.severity == "critical")
