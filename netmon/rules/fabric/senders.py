"""Agents and sweepers that have stopped reporting, and those that report under a wrong name."""

from __future__ import annotations

from collections.abc import Iterator

from netmon.model.health import Finding
from netmon.model.report import IMPORTER, is_imported
from netmon.rules.own import own_finding
from netmon.rules.registry import cluster_rule
from netmon.state.state import UNNAMED_PREFIX, State


def stale_node(name: str, seen_at: float | None, now: float, boot_id: str | None = None) -> Finding:
    reader = "Prometheus scrapes its node_exporter" if is_imported(boot_id) else "netmon-agent runs there"
    silence = f"has not reported for {now - seen_at:.0f} s" if seen_at else "has never reported"
    return own_finding(
        name,
        now,
        "node_stale",
        "",
        "warning",
        since=seen_at or now,
        summary=f"{name} {silence}, so the state of its links is unknown",
        evidence={"last_seen": seen_at},
        next_step=f"Check that {name} is up and {reader}. If it is gone for good: netmon forget {name}.",
    )


@cluster_rule
def stale_nodes(state: State, now: float) -> Iterator[Finding]:
    for node in [node for node in state.nodes.values() if node.stale_at <= now]:
        if node.awaited_until <= now and node.name not in state.hosts.renamed:
            yield stale_node(node.name, node.seen_at, now, node.boot_id or node.stored_boot_id)


@cluster_rule
def stale_sweepers(state: State, now: float) -> Iterator[Finding]:
    for sweeper in state.sweepers.values():
        if max(sweeper.stale_at, sweeper.awaited_until) <= now < sweeper.seen_at + state.limits.forget_seconds:
            node, fabric = sweeper.node, state.fabrics.get(sweeper.fabric, state.default)
            finding = Finding(
                id=f"node_stale:{node}/sweeper",
                kind="node_stale",
                severity="warning",
                since=sweeper.seen_at,
                last_seen=now,
                summary=f"The sweeper on {node} has not reported for {now - sweeper.seen_at:.0f} s, "
                "so the state of the switches is unknown",
                evidence={"last_seen": sweeper.seen_at},
                next_step=f"Check netmon-agent sweep on {node}. If it is gone for good: netmon forget {node}.",
            )
            if node == IMPORTER:
                finding.summary = (
                    f"Prometheus has had no new counters of the switches for {now - sweeper.seen_at:.0f} s"
                )
                finding.next_step = (
                    f"Check it and the switches' exporter. If that is gone for good: netmon forget {node}."
                )
            yield fabric.claim(finding)


@cluster_rule
def twins(state: State, now: float) -> Iterator[Finding]:
    for name, pair in state.twins.side_by_side(now).items():
        boot_ids = sorted({life.boot_id for life in pair})
        if len(boot_ids) > 1:
            summary = f"Two machines report as {name}, so only one of them is watched"
            next_step = "Give each its own --node. /proc/sys/kernel/random/boot_id tells them apart."
        else:
            summary = f"Two agents on one machine report as {name}, and will get in the way of its probes"
            next_step = "Stop one of them: look for a service beside a container, or one started by hand."
        yield own_finding(
            name,
            min(life.last_at for life in pair),
            "misconfigured",
            "twins",
            "warning",
            since=max(life.first_at for life in pair),
            summary=summary,
            evidence={"boot_ids": boot_ids, "agent_ids": sorted(life.agent_id for life in pair if life.agent_id)},
            next_step=next_step,
        )


@cluster_rule
def unnamed_fabrics(state: State, now: float) -> Iterator[Finding]:
    for fabric in [fabric for name, fabric in state.fabrics.items() if name.startswith(UNNAMED_PREFIX)]:
        yield fabric.claim(
            Finding(
                id="misconfigured:subnet",
                kind="misconfigured",
                severity="info",
                last_seen=now,
                summary=f"A second subnet was sent under the name of the first, and is kept as {fabric.name}",
                next_step="Name it with --fabric on netmon-agent sweep or netmon topology --push. "
                "If it replaces the first subnet, drop that one with netmon forget FABRIC.",
            )
        )
