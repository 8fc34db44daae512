"""Counters and devices that cannot be read. Saying so keeps "nothing found" from passing for "nothing wrong"."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from netmon.base.units import count_text
from netmon.model.counters import WAIT_32
from netmon.model.health import Finding
from netmon.model.kinds import KINDS
from netmon.rules.own import own_finding
from netmon.rules.registry import cluster_rule, node_rule
from netmon.state.nodes import Node
from netmon.state.state import State

_LISTED_COUNTERS = 64


def _saturated(subject: str, seen_at: float, counters: Sequence[str], count: int) -> Finding:
    listed = ", ".join(counters[:4]) + (", ..." if count > 4 else "")
    return own_finding(
        subject,
        seen_at,
        "counter_saturated",
        "",
        "info",
        nodes=[],
        summary=f"{count_text(count, 'counter')} on {subject} overflowed, so what "
        f"{'it counts' if count == 1 else 'they count'} is unknown: {listed}",
        evidence={"counters": list(counters[:_LISTED_COUNTERS])},
    )


@node_rule
def stuck_counters(_: State, node: Node) -> Iterator[Finding]:
    waits = [f"{key} {WAIT_32}" for key, port in node.ports.items() if port.wait_is_hidden and port.is_up]
    counters = waits + [f"{key} {name}" for key, port in node.ports.items() for name in port.stuck_counters]
    if counters:
        finding = _saturated(node.name, node.seen_at, counters, len(counters))
        advice = "Give the agent access to /dev/infiniband/umad*, for the 64-bit wait counter. " if waits else ""
        if waits and node.is_imported:
            advice = "node_exporter has only the 32-bit wait counter; netmon-agent can read the 64-bit one. "
        yield replace(finding, next_step=advice + finding.next_step)


@cluster_rule
def stuck_switch_counters(state: State, now: float) -> Iterator[Finding]:
    ports = state.switches.table.in_use()
    rows = np.flatnonzero(ports.wait_is_hidden | ports.has_stuck_counters)
    rows = rows[ports.is_up[rows] & (ports.stale_at[rows] > now)]
    for fabric in state.fabrics.values() if len(rows) else ():
        if len(own := rows[ports.fabric[rows] == fabric.number]):
            ends = map(state.switches.end_of, own[:_LISTED_COUNTERS].tolist())
            names = [
                f"{fabric.link_end(end).label} {name}"
                for end in ends
                if (port := state.switches.port(end))
                for name in [WAIT_32] * port.wait_is_hidden + port.stuck_counters
            ]
            count = int(ports.wait_is_hidden[own].sum() + ports.is_stuck[:, own].sum())
            yield fabric.claim(replace(_saturated("the switches", now, names, count), affected=[]))


@node_rule
def missing_counters(_: State, node: Node) -> Iterator[Finding]:
    if blind := [port.key for port in node.answering_ports if not port.has_counters and port.is_up]:
        report = node.report
        remedies = [unread.remedy for unread in (report.unread if report else []) if unread.remedy]
        yield own_finding(
            node.name,
            node.seen_at,
            "counters_missing",
            "",
            "info",
            nodes=[],
            summary=f"{node.name} reports no counters for {', '.join(blind)}, so traffic and errors there are unknown",
            evidence={"ports": blind},
            next_step=remedies[0] if remedies else KINDS["counters_missing"].action,
        )


def _no_longer_reported(node: Node, what: str, keys: list[str], since: float, advice: str) -> Finding:
    return own_finding(
        node.name,
        node.seen_at,
        "coverage_lost",
        "",
        "warning",
        since=since,
        nodes=[],
        summary=f"{node.name} no longer reports {what}, so a fault there would not be seen",
        evidence={"ports": keys},
        next_step=f"netmon-agent snapshot on {node.name} {advice} If it is meant to stay so: "
        f"netmon forget {node.name}.",
    )


@node_rule
def lost_counters(_: State, node: Node) -> Iterator[Finding]:
    """Counters that a node never had are part of how it is set up. Losing them is a change that someone must undo."""
    ports = (port for port in node.answering_ports if not port.port.traffic_is_partial)
    if lost := [port for port in ports if port.has_counters and port.counters_are_lost]:
        keys, since = [port.key for port in lost], node.seen_at - max(max(port.uncounted_seconds) for port in lost)
        advice = f"says what cannot be read. {KINDS['counters_missing'].action}"
        yield _no_longer_reported(node, f"the counters of {', '.join(keys)}", keys, since, advice)


@node_rule
def dropped_ports(state: State, node: Node) -> Iterator[Finding]:
    if node.portless_since and node.observed_seconds - node.portless_since[0] >= state.limits.congestion_seconds:
        advice = "shows what its agent can read."
        yield _no_longer_reported(node, "its RDMA ports", list(node.ports), node.portless_since[1], advice)


@node_rule
def failing_sources(state: State, node: Node) -> Iterator[Finding]:
    for name, (began_observed_seconds, reason) in node.failing.items():
        if (seconds := node.observed_seconds - began_observed_seconds) >= state.limits.congestion_seconds:
            summary = f"The agent on {node.name} cannot read {name} ({reason})"
            since = node.seen_at - seconds
            yield own_finding(node.name, node.seen_at, "source_failed", name, "warning", since=since, summary=summary)
