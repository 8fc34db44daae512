"""Where netmon cannot see. Saying so keeps "nothing found" from passing for "nothing wrong"."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from netmon.base.units import count_text
from netmon.model.counters import FAULT_COUNTERS, names_of
from netmon.model.health import Finding
from netmon.model.thresholds import Thresholds
from netmon.state.fabric import Fabric
from netmon.state.rates import is_saturated
from netmon.state.tracks import NodeTrack, PortTrack
from netmon.topology.graph import End

_MANY_NODES = 32
_ON_MANY = {
    "node_stale": "do not report",
    "counter_saturated": "have counters that overflowed",
    "counters_missing": "report no counters",
}
_WAIT_COUNTERS = names_of("wait")


def wait_is_hidden(track: PortTrack[Any]) -> bool:
    """Its 32-bit wait counter is stuck at its top, or wraps faster than it is read."""
    if track.waited_at is None and track.intervals and track.intervals[-1].wait_state == "known":
        return False
    if not track.intervals:
        present = [name for name in _WAIT_COUNTERS if name in track.port.counters]
        return bool(present) and all(is_saturated(track.port, name) for name in present)
    if track.intervals[-1].wait_state == "saturated":
        return True
    return track.waited_at is not None and sum(i.wait_state == "at_least" for i in track.intervals) > 1


def saturated(subject: str, affected: list[str], since: float, counters: Sequence[str], count: int) -> Finding:
    listed = ", ".join(counters[:4]) + (", ..." if len(counters) > 4 else "")
    next_step = "netmon never clears a counter; OpenSM's performance manager or UFM can."
    if affected and any(counter.endswith(_WAIT_COUNTERS) for counter in counters):
        next_step = f"Give the agent access to /dev/infiniband/umad*, for the 64-bit wait counter. {next_step}"
    return Finding(
        id=f"counter_saturated:{subject}",
        kind="counter_saturated",
        severity="info",
        since=since,
        affected=affected,
        summary=f"{count_text(count, 'counter')} on {subject} overflowed, so what "
        f"{'it counts' if count == 1 else 'they count'} is unknown: {listed}",
        evidence={"counters": list(counters[:64])},
        next_step=next_step,
    )


def node_blind_spots(node: NodeTrack, full_counters: Sequence[str], limits: Thresholds) -> Iterator[Finding]:
    up = [track for track in node.ports.values() if track.is_up]
    hidden = [f"{track.port.key} port_xmit_wait" for track in up if wait_is_hidden(track)]
    if hidden or full_counters:
        yield saturated(
            node.name, [node.name], node.seen_at, [*hidden, *full_counters], len(hidden) + len(full_counters)
        )
    if blind := [track.port.key for track in up if not track.has_counters]:
        remedies = [unread.remedy for unread in (node.report.unread if node.report else []) if unread.remedy]
        yield Finding(
            id=f"counters_missing:{node.name}",
            kind="counters_missing",
            severity="info",
            since=node.seen_at,
            affected=[node.name],
            summary=f"{node.name} reports no counters for {', '.join(blind)}, so traffic and errors there are unknown",
            evidence={"ports": blind},
            next_step=remedies[0] if remedies else "In a container, use host networking or mount the host's /sys.",
        )
    for name, (failing_seconds, why) in node.failing.items():
        if failing_seconds >= limits.congestion_seconds:
            yield Finding(
                id=f"source_failed:{node.name}/{name}",
                kind="source_failed",
                severity="warning",
                since=node.seen_at - failing_seconds,
                nodes=[node.name],
                affected=[node.name],
                summary=f"The agent on {node.name} cannot read {name} ({why})",
                next_step="Look at dmesg on the node: a driver that hangs or fails often has a sick device behind it.",
            )


def full_fault_counters(node: NodeTrack) -> list[str]:
    return [
        f"{key} {name}"
        for key, track in node.ports.items()
        for name in FAULT_COUNTERS
        if track.port.counters.get(name) and is_saturated(track.port, name)
    ]


def stale(name: str, last_seen_at: float | None, now: float, sweeper: bool = False) -> Finding:
    who = f"The sweeper on {name}" if sweeper else name
    silence = f"has not reported for {now - last_seen_at:.0f} s" if last_seen_at else "has never reported"
    return Finding(
        id=f"node_stale:{name}" + ("/sweeper" if sweeper else ""),
        kind="node_stale",
        severity="warning",
        since=last_seen_at or now,
        nodes=[] if sweeper else [name],
        affected=[] if sweeper else [name],
        summary=f"{who} {silence}, so the state of {'the switches' if sweeper else 'its links'} is unknown",
        evidence={"last_seen": last_seen_at},
        next_step=f"Check that {name} is up and netmon-agent runs there. If it is gone for good: netmon forget {name}.",
    )


def silent_switches(fabric: Fabric, limits: Thresholds, now: float) -> Iterator[Finding]:
    """Switches that have dropped out of sweeps which still go on."""
    newest = max((seen_at for seen_at, _ in fabric.switches_seen.values()), default=0.0)
    silent = {
        fabric.link_end(End(guid, 0)).switch or guid: seen_at
        for guid, (seen_at, stale_at) in fabric.switches_seen.items()
        if stale_at < newest and now - seen_at < limits.forget_seconds
    }
    if names := sorted(silent):
        yield Finding(
            id="node_stale:switches",
            kind="node_stale",
            severity="warning",
            since=min(silent.values()),
            summary=f"The sweeps no longer reach {', '.join(names[:4])}{', ...' if len(names) > 4 else ''}",
            evidence={"switches": names[:256]},
            next_step=f"Check that the switch is up. If it is gone for good: netmon forget {names[0]}.",
        )


def merged(findings: Sequence[Finding]) -> list[Finding]:
    """The same blind spot on many nodes has one cause: a partition, a firmware, a way of deploying the agent."""
    result = [finding for finding in findings if finding.kind not in _ON_MANY or len(finding.affected) != 1]
    for kind, wording in _ON_MANY.items():
        alike = [finding for finding in findings if finding.kind == kind and len(finding.affected) == 1]
        if len(alike) <= _MANY_NODES:
            result += alike
            continue
        names = sorted(finding.affected[0] for finding in alike)
        result.append(
            replace(
                alike[0],
                id=kind,
                since=min(finding.since for finding in alike),
                nodes=names if alike[0].nodes else [],
                affected=names,
                summary=f"{len(names)} nodes {wording}. For one: {alike[0].summary}",
            )
        )
    return result
