"""The health document: for the whole cluster, for one fabric, or for some nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timezone

import numpy as np
from msgspec.structs import replace

from netmon.base.errors import InputError
from netmon.base.hostlists import brief
from netmon.base.units import count_text
from netmon.engine.blind_spots import agents_text, blind_spots
from netmon.engine.engine import Engine
from netmon.model.health import Coverage, FabricHealth, Facts, Finding, Health, Status, headline, worst_first
from netmon.model.kinds import row_of
from netmon.model.silence import Silence, covering
from netmon.rules.fabric.senders import stale_node
from netmon.state.columns import Array
from netmon.state.fabric import Fabric
from netmon.state.meter import KNOWN
from netmon.state.nodes import Node
from netmon.state.state import State
from netmon.topology.graph import End

_OLD_TRACE_SECONDS = 60.0
_LOOK = "netmon-agent snapshot on a node shows what its agent can read"


@dataclass
class _Scope:
    """What was asked about."""

    fabrics: list[Fabric]
    nodes: list[Node]
    host_rows: Array  # These are the fresh ports of those nodes, in those fabrics.
    findings: list[Finding]
    is_by_name: bool  # Particular nodes were asked for.


def nodes_of_job(engine: Engine, job: str) -> list[str]:
    hosts = engine.state.hosts
    return [node.name for node in hosts.nodes.values() if job in node.jobs and node.name not in hosts.renamed]


def health_of(
    engine: Engine,
    now: float,
    names: Sequence[str] | None = None,
    fabric: str | None = None,
    trouble: str | None = None,
) -> Health:
    """Returns the health as of the engine's last conclusion. `trouble` is a failure of the collector itself."""
    state = engine.state
    if fabric is not None and fabric not in state.fabrics:
        raise InputError(f"there is no fabric called {fabric}; there is {', '.join(state.fabrics)}")
    scope = _scope(engine, now, names, fabric)
    health = _judge(engine, scope, now, trouble)
    health.blind_spots = blind_spots(state, scope.fabrics, scope.host_rows, health.coverage, scope.is_by_name, now)
    if names is None and fabric is None and len(state.fabrics) > 1:
        each = {name: _judge(engine, _scope(engine, now, None, name), now, trouble) for name in sorted(state.fabrics)}
        health.fabrics = [
            FabricHealth(name=name, status=own.status, summary=own.summary, coverage=own.coverage)
            for name, own in each.items()
            if name != state.default.name or own.coverage.topology or own.coverage.nodes or own.coverage.switch_ports
        ]
    return health


def _scope(engine: Engine, now: float, names: Sequence[str] | None, fabric_name: str | None) -> _Scope:
    state, ports, findings = engine.state, engine.state.hosts.columns, engine.findings
    if names is None:
        nodes, rows = list(state.nodes.values()), np.flatnonzero(ports.owner)
    else:
        asked, nodes = set(names), [state.nodes.get(name) or Node(name) for name in names]
        rows = np.array([port.row for node in nodes for port in node.ports.values()], np.intp)
        findings = [f for f in findings if not (asked.isdisjoint(f.nodes) and asked.isdisjoint(f.affected))]
        strangers = [stale_node(name, None, now) for name in names if name not in state.nodes]
        findings = worst_first({finding.id: finding for finding in (*strangers, *findings)}.values())
    fabrics = list(state.fabrics.values())
    if fabric_name is not None and len(fabrics) > 1:
        fabrics = [state.fabrics[fabric_name]]
        rows = rows[ports.fabric[rows] == fabrics[0].number]
        if names is None:
            nodes = [
                state.hosts.by_number[number] for number in np.flatnonzero(np.bincount(ports.owner[rows])).tolist()
            ]
        members = {node.name for node in nodes} if any(not finding.fabric for finding in findings) else set()
        findings = [
            f for f in findings if (f.fabric == fabric_name if f.fabric else not members.isdisjoint(f.affected))
        ]
    return _Scope(
        fabrics, nodes, rows[(ports.stale_at[rows] > now) & ~ports.is_missing[rows]], findings, names is not None
    )


def _judge(engine: Engine, scope: _Scope, now: float, trouble: str | None) -> Health:
    if (renamed := engine.state.hosts.renamed) and not scope.is_by_name:
        scope.nodes = [node for node in scope.nodes if node.stale_at > now or node.name not in renamed]
    fresh = [node for node in scope.nodes if node.stale_at > now]
    state = engine.state
    coverage = _coverage(state, scope, fresh, now)
    recently = now - state.limits.stale_seconds - state.limits.state_seconds
    findings = [_dated(finding) if finding.seen_until < recently else finding for finding in scope.findings]
    # Whoever asks about particular nodes means to use them, and must hear of their faults.
    if not scope.is_by_name and (silences := engine.silences_at(now)):
        findings = worst_first(_silenced(finding, silences) for finding in findings)
        away = {name for silence in silences for name in silence.nodes}
        scope.nodes = [node for node in scope.nodes if node.stale_at > now or node.name not in away] or scope.nodes
    serious = [finding for finding in findings if finding.is_serious]
    has_fresh_data = bool(fresh or (not scope.is_by_name and coverage.switch_ports))
    status: Status
    if serious and (serious[0].severity == "critical" or has_fresh_data):
        status = "critical" if serious[0].severity == "critical" else "degraded"
        summary = headline(serious) + (f". {trouble}" if trouble else "")
    elif doubt := trouble or _doubt(engine, scope, fresh, coverage, now):
        status, summary = "unknown", doubt
    else:
        status, summary = "healthy", _all_clear(coverage, findings)
        summary += f". {agents}" if not scope.is_by_name and (agents := agents_text(state, scope.fabrics)) else ""
    return Health(
        status=status,
        summary=summary,
        as_of=now,
        simulated=engine.simulated,
        coverage=coverage,
        findings=findings,
    )


def _dated(finding: Finding) -> Finding:
    """A summary is in the present tense, which must not pass for news when the fault was not seen lately."""
    if not (finding.is_serious and finding.last_seen) or finding.is_from_probe:
        return finding
    at = datetime.fromtimestamp(finding.seen_until, timezone.utc)
    return replace(finding, summary=f"{finding.summary} (last seen {at:%Y-%m-%d %H:%M:%S} UTC)")


def _silenced(finding: Finding, silences: Sequence[Silence]) -> Finding:
    silence = covering(silences, finding)
    if silence is None:
        return finding
    about = Facts(silence=silence.id).beside(silenced_until=silence.until, silenced_severity=finding.severity)
    summary = f"{finding.summary} (silenced{f': {silence.reason}' if silence.reason else ''})"
    return replace(finding, severity="info", summary=summary, evidence=finding.evidence | about)


def _coverage(state: State, scope: _Scope, fresh: Sequence[Node], now: float) -> Coverage:
    switch_ports, size = state.switches.columns, state.switches.table.size
    is_fresh, routed = switch_ports.stale_at[:size] > now, state.routes.tables.keys()
    is_one_of_several = len(scope.fabrics) < len(state.fabrics)
    if is_one_of_several:
        is_fresh &= switch_ports.fabric[:size] == scope.fabrics[0].number
    return Coverage(
        nodes=len(scope.nodes),
        nodes_stale=len(scope.nodes) - len(fresh),
        host_ports=len(scope.host_rows),
        switch_ports=int(np.count_nonzero(is_fresh)),
        topology=any(fabric.has_topology for fabric in scope.fabrics),
        routes=not routed.isdisjoint(scope.fabrics[0].topology.switches.keys()) if is_one_of_several else bool(routed),
        host_ports_wait_known=int(np.count_nonzero(state.hosts.columns.wait_state[scope.host_rows] == KNOWN)),
        interfaces=sum([node.interface_count for node in fresh]),
        gpus=sum([node.gpu_count for node in fresh]),
        adapter_ports=0 if scope.is_by_name else sum(len(own.swept_adapter_rows(now)) for own in scope.fabrics),
    )


def _doubt(engine: Engine, scope: _Scope, fresh: Sequence[Node], coverage: Coverage, now: float) -> str | None:
    """Returns why finding nothing would not mean that all is well."""
    state, nodes, is_swept = engine.state, scope.nodes, not scope.is_by_name and coverage.switch_ports
    if not fresh and not is_swept:
        if not nodes and not scope.is_by_name and len(scope.fabrics) < len(state.fabrics):
            return (
                f"No agent or sweeper reports from the fabric {scope.fabrics[0].name}. Start netmon-agent sweep there"
            )
        if not nodes and scope.is_by_name:
            return "No node that reports runs that job. netmon history lists the findings of jobs that have ended"
        if not nodes:
            return (
                "No agent has reported yet. Start netmon-agent run on the nodes, or netmon-agent sweep on one of them"
            )
        is_scraped = all(node.is_imported for node in nodes)
        reader = "Prometheus scrapes node_exporter" if is_scraped else "netmon-agent runs"
        return f"No fresh report from {brief(node.name for node in nodes)}. Check that {reader} there"
    if len(fresh) < len(nodes):
        return f"Waiting to hear from {brief(node.name for node in nodes if node.stale_at <= now)} again"
    names = [fabric.name for fabric in scope.fabrics]
    awaited = [s.node for s in state.sweepers.values() if s.awaited_until > now and s.fabric in names]
    if awaited and not scope.is_by_name:
        return f"Waiting to hear from the sweeper on {brief(awaited)} again"
    trace_age_seconds = max((now - engine.traces[name].began_at for name in names if name in engine.traces), default=0)
    if trace_age_seconds > _OLD_TRACE_SECONDS:
        return f"The collector is overloaded: it last looked for congestion {trace_age_seconds:.0f} s ago"
    # A node that has just been met has not had the time for its fault to last.
    unsettled, least_seconds = engine.verdicts.unsettled, state.limits.state_seconds
    new = [node.name for node in fresh if node.observed_seconds < least_seconds] if unsettled else []
    if doubtful := [name for name in new if any(finding.is_serious for finding in unsettled.get(name, ()))]:
        return f"A link or a GPU of {brief(doubtful)} looks faulty; waiting to see whether it lasts"
    for end, own in unsettled.items() if is_swept else ():
        port = state.switches.port(end) if isinstance(end, End) else None
        if port and port.observed_seconds < least_seconds and own[0].fabric in names and own[0].is_serious:
            return f"{own[0].summary}; waiting to see whether it lasts"
    return None if is_swept else _nothing_to_judge(state, scope, coverage)


def _nothing_to_judge(state: State, scope: _Scope, coverage: Coverage) -> str | None:
    if not (coverage.host_ports or coverage.interfaces or coverage.gpus):
        return f"The reports hold no ports, interfaces or GPUs. {_LOOK}"
    subnets = [fabric.topology for fabric in scope.fabrics if fabric.topology.has_ports and fabric.topology.switches]
    if subnets and not coverage.host_ports:
        if not scope.is_by_name:
            return (
                "No port of the topology is read. Start netmon-agent run on its nodes, or netmon-agent sweep on one "
                "of them"
            )
        if any(topology.adapters_of(node.name) for topology in subnets for node in scope.nodes):
            return f"The topology shows adapters on these nodes, and their agents report none. {_LOOK}"
    up = scope.host_rows[state.hosts.columns.is_up[scope.host_rows]]
    if len(up) and not state.hosts.columns.has_counters[up].any():
        return f"The ports are up but report no counters, so traffic and errors are unknown. {_LOOK}"
    if len(scope.host_rows) and not len(up) and not coverage.interfaces:
        return f"No port is up, so nothing could be judged. {_LOOK}"
    return None


def _all_clear(coverage: Coverage, findings: Sequence[Finding]) -> str:
    seen = [count_text(coverage.nodes, "node")] if coverage.nodes else []
    seen += [count_text(coverage.switch_ports, "switch port")] if coverage.switch_ports else []
    seen += (
        [count_text(coverage.adapter_ports, "adapter port")] if coverage.adapter_ports and not coverage.nodes else []
    )
    summary = f"No fault found on {' and '.join(seen)}"
    if silenced := sum(finding.facts.silence is not None for finding in findings):
        return f"{summary}, apart from {count_text(silenced, 'silenced finding')}"
    if coverage.nodes and not coverage.host_ports:
        return f"{summary}; there are no RDMA ports to watch"
    if doubtful := [finding for finding in findings if row_of(finding.kind).scope == "traffic" and finding.links]:
        return f"{summary}, but {doubtful[0].summary}"
    if any(row_of(finding.kind).scope == "coverage" for finding in findings):
        return f"{summary}, but some counters cannot be read"
    if coverage.host_ports and not coverage.host_ports_wait_known:
        return f"{summary}, but no host port's wait is known"
    return (
        summary
        if coverage.nodes or coverage.adapter_ports
        else f"{summary}; with no agents, hosts that wait cannot be seen"
    )
