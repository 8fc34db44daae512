"""The health document, for the whole fabric or for some of its nodes."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from netmon.base.hostlists import brief
from netmon.base.units import count_text
from netmon.engine.engine import Monitor
from netmon.model.health import CONGESTION_KINDS, Coverage, Finding, Health, Status, worst_first
from netmon.model.silence import Silence
from netmon.rules.node import blind_spots
from netmon.state.fabric import NO_TOPOLOGY
from netmon.state.tracks import NodeTrack

_OLD_TRACE_SECONDS = 60.0


def nodes_of_job(monitor: Monitor, job: str) -> list[str]:
    return [node.name for node in monitor.fabric.nodes.values() if node.report and job in node.report.jobs]


def health_of(monitor: Monitor, now: float, names: Sequence[str] | None = None) -> Health:
    """As of the monitor's last assessment."""
    fabric, findings = monitor.fabric, monitor.findings
    nodes = list(fabric.nodes.values()) if names is None else [fabric.nodes.get(n) or NodeTrack(n) for n in names]
    if names is not None:
        asked = set(names)
        findings = [f for f in findings if not (asked.isdisjoint(f.nodes) and asked.isdisjoint(f.affected))]
        findings = worst_first(findings + [blind_spots.stale(n, None, now) for n in names if n not in fabric.nodes])
    fresh = [node for node in nodes if node.stale_at > now]
    coverage = _coverage(monitor, nodes, fresh)
    # Who asks about particular nodes means to use them, and must hear of their faults.
    if names is None and (silences := monitor.silences_at(now)):
        findings = worst_first(_silenced(finding, silences) for finding in findings)
        away = {name for silence in silences for name in silence.nodes}
        nodes = [node for node in nodes if node.stale_at > now or node.name not in away] or nodes
    doubt = _doubt(monitor, nodes, fresh, coverage, whole_fabric=names is None)
    serious = [finding for finding in findings if finding.severity != "info"]
    has_fresh_data = bool(fresh or (names is None and coverage.switch_ports))
    status: Status
    if serious and (serious[0].severity == "critical" or has_fresh_data):
        status = "critical" if serious[0].severity == "critical" else "degraded"
        summary = serious[0].summary + (f" (and {len(serious) - 1} more)" if len(serious) > 1 else "")
    elif doubt:
        status, summary = "unknown", doubt
    else:
        status, summary = "healthy", _all_clear(coverage, findings)
    return Health(
        status=status, summary=summary, as_of=now, simulated=monitor.simulated, coverage=coverage, findings=findings
    )


def _silenced(finding: Finding, silences: Sequence[Silence]) -> Finding:
    silence = next((silence for silence in silences if silence.covers(finding)), None)
    if silence is None:
        return finding
    about = {"silence": silence.id, "silenced_until": silence.until, "silenced_severity": finding.severity}
    summary = f"{finding.summary} (silenced{f': {silence.reason}' if silence.reason else ''})"
    return replace(finding, severity="info", summary=summary, evidence={**finding.evidence, **about})


def _coverage(monitor: Monitor, nodes: Sequence[NodeTrack], fresh: Sequence[NodeTrack]) -> Coverage:
    fabric = monitor.fabric
    return Coverage(
        nodes=len(nodes),
        nodes_stale=len(nodes) - len(fresh),
        host_ports=sum(node.ports_present for node in fresh),
        switch_ports=monitor.fresh_switch_ports,
        topology=fabric.topology is not NO_TOPOLOGY,
        routes=bool(fabric.routes),
        host_ports_wait_known=sum(node.ports_wait_known for node in fresh),
        interfaces=sum(len(node.report.interfaces) for node in fresh if node.report),
        gpus=sum(len(node.report.gpus) for node in fresh if node.report),
    )


def _doubt(
    monitor: Monitor, nodes: Sequence[NodeTrack], fresh: Sequence[NodeTrack], coverage: Coverage, whole_fabric: bool
) -> str | None:
    """Why finding nothing would not mean that all is well."""
    if not fresh and not (whole_fabric and coverage.switch_ports):
        if not nodes:
            return "No agent has reported yet" if whole_fabric else "No node that reports runs that job"
        return f"No fresh report from {brief(node.name for node in nodes)}"
    if len(fresh) < len(nodes):
        return f"Waiting to hear from {brief({node.name for node in nodes} - {node.name for node in fresh})} again"
    if whole_fabric and monitor.awaited_sweepers:
        return f"Waiting to hear from the sweeper on {brief(monitor.awaited_sweepers)} again"
    if monitor.trace_age_seconds > _OLD_TRACE_SECONDS:
        return f"The collector is overloaded: it last looked for congestion {monitor.trace_age_seconds:.0f} s ago"
    if unsettled := [node.name for node in fresh if not monitor.is_settled(node)]:
        return f"A port of {brief(unsettled)} looks down or slow; waiting to see whether it lasts"
    if whole_fabric and coverage.switch_ports:
        return None
    if not (coverage.host_ports or coverage.interfaces or coverage.gpus):
        return "The reports hold no ports, interfaces or GPUs"
    up = (track for node in fresh for track in node.ports.values() if track.is_up)
    if (first := next(up, None)) and not (first.has_counters or any(track.has_counters for track in up)):
        return "The ports are up but report no counters, so traffic and errors are unknown"
    return None


def _all_clear(coverage: Coverage, findings: Sequence[Finding]) -> str:
    seen = [count_text(coverage.nodes, "node")] if coverage.nodes else []
    seen += [count_text(coverage.switch_ports, "switch port")] if coverage.switch_ports else []
    summary = f"No fault found on {' and '.join(seen)}"
    if silenced := sum("silence" in finding.evidence for finding in findings):
        return f"{summary}, apart from {count_text(silenced, 'silenced finding')}"
    if coverage.nodes and not coverage.host_ports:
        return f"{summary}; there are no RDMA ports to watch"
    if doubtful := [finding for finding in findings if finding.kind in CONGESTION_KINDS]:
        return f"{summary}, but {doubtful[0].summary}"
    if any(finding.kind in ("counter_saturated", "counters_missing") for finding in findings):
        return f"{summary}, but some counters cannot be read"
    if coverage.host_ports and not coverage.host_ports_wait_known:
        return f"{summary}, but no host port's wait is known"
    return summary if coverage.nodes else f"{summary}; with no agents, hosts that wait cannot be seen"
