"""Builds the documents about the whole cluster: the one that every view polls, the overview and the coverage."""

from __future__ import annotations

from netmon.base.hostlists import brief
from netmon.collector.page.told import MAX_NAMES, Document, is_gap, some, told, told_list
from netmon.collector.service import Collector
from netmon.engine.blind_spots import nodes_without_agents
from netmon.state.fabric import Fabric
from netmon.state.state import State

_SMALL_REFRESH_SECONDS, _LARGE_REFRESH_SECONDS = 2, 5
_MAX_JOBS = 10
_TROUBLE = ("hung", "failed", "slow")


async def state_of(collector: Collector) -> Document:
    health = await collector.health()
    serious = [finding for finding in health.findings if finding.is_serious]
    return {
        "now": collector.clock(),
        "as_of": health.as_of,
        "refresh_seconds": _SMALL_REFRESH_SECONDS if collector.is_small else _LARGE_REFRESH_SECONDS,
        "status": health.status,
        "summary": health.summary,
        "simulated": health.simulated,
        "coverage": health.coverage,
        "fabrics": health.fabrics or [],
        "blind_spots": health.blind_spots,
        "worst": told(serious[0], 1) if serious else None,
        "serious_findings": len(serious),
    }


async def overview_of(collector: Collector, most_findings: int) -> Document:
    health, view = await collector.health(), collector.probes.latest
    # A fault of the network is in the findings and not in the job's own verdict, so both put a job first.
    serious = sorted((finding for finding in health.findings if finding.is_serious), key=is_gap, reverse=True)
    hit = {job: "partly seen" if is_gap(finding) else "affected" for finding in serious for job in finding.jobs}
    running = [job for job in collector.engine.state.jobs.by_id.values() if not job.record.has_ended]
    notes = {job: job.present.verdict for job in running if job.present and job.present.verdict in _TROUBLE}
    rank = {"affected": 0, "partly seen": 1, "": 2}
    running.sort(key=lambda job: (job not in notes, rank[hit.get(job.record.id, "")], -len(job.members)))
    jobs = [
        {
            "id": job.record.id,
            "since": job.record.since,
            "nodes": brief(job.members, 40),
            "note": notes.get(job) or hit.get(job.record.id),
        }
        for job in running[:_MAX_JOBS]
    ]
    return {
        "findings": told_list(health.findings, most_findings),
        "jobs": {"rows": jobs, "count": len(running)},
        "probe": view,
        "collapse_ratio": collector.settings.thresholds.collapse_ratio,
    }


def _unread_switches(state: State, fabric: Fabric, now: float) -> list[str]:
    own = (switch for switch in state.switches.by_guid.values() if switch.fabric == fabric.number)
    return [fabric.switch_name(switch.guid) for switch in own if switch.stale_at <= now]


async def coverage_of(collector: Collector) -> Document:
    health, state, now = await collector.health(), collector.engine.state, collector.clock()
    cabled = [fabric for fabric in state.fabrics.values() if fabric.has_topology]
    strangers = {name for fabric in cabled for name in state.derived(nodes_without_agents, fabric)[0]}
    return {
        "findings": told_list([finding for finding in health.findings if is_gap(finding)]),
        "stale_nodes": some(node.name for node in state.nodes.values() if node.stale_at <= now),
        "nodes_without_agents": some(strangers),
        "unread_switches": {name: some(_unread_switches(state, own, now)) for name, own in state.fabrics.items()},
        "sweepers": list(state.sweepers.values())[:MAX_NAMES],
    }
