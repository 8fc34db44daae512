"""One finding for each cause of congestion, with who suffers, what it costs them, and what to do."""

from __future__ import annotations

from typing import Any

from netmon.base.hostlists import brief
from netmon.model.health import Facts, Finding
from netmon.model.kinds import KINDS
from netmon.rules.congestion import summaries
from netmon.rules.congestion.adapters import adapter_congestion
from netmon.rules.congestion.harmless import harmless_waits
from netmon.rules.congestion.hosts import host_congestion
from netmon.rules.congestion.links import Links
from netmon.rules.congestion.roots import Tracer
from netmon.rules.congestion.routing import with_routing
from netmon.rules.congestion.switches import switch_congestion
from netmon.rules.congestion.traffic import Traffic
from netmon.rules.congestion.verdicts import Verdict, verdicts_of
from netmon.rules.registry import traffic_rule
from netmon.state.fabric import Fabric
from netmon.state.state import State
from netmon.topology.graph import End

_LISTED = 64
_SLOW_LINK = "Check why the link is slower, or place the job on nodes whose links have the same rate."


@traffic_rule
def congestion(state: State, fabric: Fabric, now: float) -> list[Finding]:
    findings: list[Finding] = []
    of_adapters: list[Finding] = []
    explained: set[End] = set()
    if fabric.topology.cable_count and fabric.is_swept(now):
        links = Links(fabric, now)
        tracer = Tracer(Traffic(links, state.limits))
        verdicts = verdicts_of(tracer)
        findings = [_finding(tracer, verdict) for verdict in verdicts]
        is_explained = harmless_waits(tracer)
        for verdict in verdicts:
            is_explained[verdict.cause.victims] = True
        of_adapters = list(adapter_congestion(tracer.traffic, is_explained))
        explained = set(map(links.end, links.where(is_explained & (links.wait > 0))))
    findings += host_congestion(fabric, explained, state.limits, now)
    if any(finding.is_serious for finding in findings):
        return findings
    return [*findings, *(of_adapters or switch_congestion(fabric, explained, state.limits, now))]


def _finding(tracer: Tracer, verdict: Verdict) -> Finding:
    links, cause = tracer.links, verdict.cause
    root = cause.links[0]
    is_at_fault = cause.kind == "slow_receiver" and links.stall[root] >= tracer.traffic.limits.located_stall_ratio
    finding = Finding(
        id=cause.id,
        kind=cause.kind,
        severity="info" if verdict.excuse else "warning",
        since=verdict.since,
        last_seen=verdict.last_seen,
        links=list(map(links.link, cause.links)),
        nodes=[host] if is_at_fault and (host := links.receiver_of(root)) else [],
        affected=_affected(tracer, verdict),
        summary=summaries.summary(tracer, verdict),
        evidence=_evidence(tracer, verdict),
        next_step=_SLOW_LINK
        if cause.kind == "incast" and tracer.suspects.is_slow_link[root]
        else KINDS[cause.kind].action,
    )
    return with_routing(finding, links, root) if cause.kind == "route_imbalance" else finding


def _affected(tracer: Tracer, verdict: Verdict) -> list[str]:
    """A host whose wait is unknown counts only if its job loses time. All the nodes of such a job suffer."""
    links, cause, losing = tracer.links, verdict.cause, {loss.place for loss in verdict.losses}
    hosts = cause.victims[links.from_host[cause.victims]].tolist()
    hosts = [host for host in hosts if links.is_exact[host] or not losing or tracer.traffic.job[host] in losing]
    hosts += [int(links.back[link]) for link in cause.links if links.to_host[link]]
    whole_jobs = (name for loss in verdict.losses if loss.job.ids for name in loss.job.nodes)
    return sorted({*filter(None, map(links.node_of, hosts)), *whole_jobs})


def _evidence(tracer: Tracer, verdict: Verdict) -> dict[str, Any]:
    links, cause = tracer.links, verdict.cause
    root, worst = cause.links[0], cause.blocked[:_LISTED]
    facts = Facts(
        lost_gbytes_per_s=round(sum(loss.lost_bytes_per_s for loss in verdict.losses) / 1e9, 1),
        stall_ratio_by_port=dict(
            zip(map(links.label, worst.tolist()), tracer.stall_ratios(worst, root).round(3).tolist(), strict=True)
        ),
        victims=summaries.victims_text(tracer, verdict),
        is_slow_link=bool(tracer.suspects.is_slow_link[root]),
    )
    evidence = facts.beside(
        utilization_ratio=round(float(links.busy[root]), 3),
        wait_ratio=round(float(links.wait[root]), 3) if links.is_exact[root] else None,
        window_seconds=round(float(links.seconds[root])),
        waiting_ports=len(cause.victims),
        basis=verdict.basis,
        costs=[
            {
                "jobs": list(loss.job.ids),
                "nodes": brief(loss.job.nodes),
                "slowdown": round(loss.slowdown, 2),
                "lost_time_ratio": round(loss.taken_ratio - loss.needed_ratio, 3),
                "is_measured": loss.is_measured,
                "slowed_by": list(loss.slowed_by),
            }
            for loss in verdict.losses[:_LISTED]
        ],
        runner_up=summaries.runner_up(tracer, verdict),
    )
    if cause.rivals:
        evidence["candidates"] = [links.link(link).label for link in (root, *cause.rivals)]
    if cause.parallel:
        evidence["parallel_utilization_ratio"] = {
            links.label(n): round(float(links.busy[n]), 3) for n in cause.parallel
        }
    return evidence
