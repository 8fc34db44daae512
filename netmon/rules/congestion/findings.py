"""One finding for each root of congestion, with its victims and what to do."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from typing import Any

from netmon.base.hostlists import brief
from netmon.base.units import count_text
from netmon.model.health import Facts, Finding
from netmon.model.kinds import KINDS
from netmon.model.thresholds import Thresholds
from netmon.rules.congestion.causes import Cause, causes_of
from netmon.rules.congestion.hosts import host_congestion
from netmon.rules.congestion.roots import Tracer
from netmon.rules.congestion.senders import SLIGHT_STALL_RATIO, Sender
from netmon.rules.registry import traffic_rule
from netmon.state.fabric import Fabric
from netmon.state.state import State
from netmon.state.window import stalled


@traffic_rule
def congestion(state: State, fabric: Fabric, now: float) -> list[Finding]:
    causes: list[Cause] = []
    if fabric.topology.cable_count and fabric.is_swept(now):
        tracer = Tracer(fabric, state.limits, now)
        causes = causes_of(fabric, tracer.trace(), tracer.load)
    explained = {victim.end for cause in causes for victim in cause.victims}
    findings = [_finding(fabric, cause) for cause in causes] + host_congestion(fabric, explained, state.limits, now)
    return findings or list(_unlocated_at_switches(fabric, state.limits, now))


def _unlocated_at_switches(fabric: Fabric, limits: Thresholds, now: float) -> Iterator[Finding]:
    """Reports blocked switch ports that lead to no root, as when there is no topology to follow."""
    ports = ((end, port) for end, port in fabric.waiting_switch_ports(now) if port.has_waited)
    spells = ((end, port.seen_at, stalled(port.slots, limits.stall_ratio)) for end, port in ports)
    blocked = {
        end: at - spell.ended_seconds_ago for end, at, spell in spells if spell.seconds >= limits.congestion_seconds
    }
    if labels := [fabric.link_end(end).label for end in list(blocked)[:64]]:
        yield Finding(
            id="congestion:switches",
            kind="congestion",
            severity="warning",
            since=min(blocked.values()) - limits.congestion_seconds,
            last_seen=max(blocked.values()),
            summary=f"Wait is high on {count_text(len(blocked), 'switch port')}, such as {labels[0]}. "
            "netmon could not identify the congested link",
            evidence={"waiting_ports": len(blocked), "ports": labels},
            next_step="Give the collector a whole, current topology: netmon-agent sweep, or netmon topology --push.",
        )


def _affected(fabric: Fabric, cause: Cause) -> list[str]:
    ends = [victim.end for victim in cause.victims if victim.is_host]
    ends += [peer for end in cause.links if (peer := fabric.topology.peer(end))]
    return sorted({name for end in ends if (name := fabric.node_at(end))})


def _waiting(cause: Cause) -> list[Sender]:
    return [victim for victim in cause.victims if victim.wait == "measured"]


def _victim_text(fabric: Fabric, cause: Cause) -> str:
    hosts = [victim for victim in cause.victims if victim.is_host]
    victims = [victim for victim in hosts if victim.wait == "measured"] or _waiting(cause) or cause.victims
    names = {name for victim in victims if victim.is_host and (name := fabric.node_at(victim.end))}
    ports = count_text(len(victims), "port" if names else "switch port") + (f" on {brief(names)}" if names else "")
    one = len(victims) == 1
    if victims[0].wait == "measured":
        share = statistics.median(_stall_ratio(victim, cause) for victim in victims)
        verb, having = ("is", "it has") if one else ("are", "they have")
        return f"{ports} {verb} blocked for {share:.0%} of the time {having} data to send"
    if cause.is_certain:
        return f"{ports} {'waits' if one else 'wait'} so much that the counter overflows"
    return f"whether {ports} {'waits' if one else 'wait'} behind it is unknown"


def _stall_ratio(victim: Sender, cause: Cause) -> float:
    """Returns a victim's stall. An adapter's tick is in doubt, but it cannot wait for longer than the root is busy."""
    by_time = 1 - victim.load.utilization_ratio / cause.load.active_ratio
    return min(victim.load.stall_ratio, by_time) if victim.is_host and by_time > 0 else victim.load.stall_ratio


def _evidence(fabric: Fabric, cause: Cause) -> dict[str, Any]:
    worst = sorted(_waiting(cause), key=lambda victim: -victim.load.stall_ratio)
    lost = (
        max(cause.load.active_ratio - v.load.utilization_ratio, v.load.wait_ratio if not v.is_host else 0)
        * v.load.capacity_bytes_per_s
        for v in cause.victims
    )
    facts = Facts(
        lost_gbytes_per_s=round(max(sum(lost), 0) / 1e9, 1),
        stall_ratio_by_port={fabric.link_end(v.end).label: round(_stall_ratio(v, cause), 3) for v in worst[:64]},
        victims=_victim_text(fabric, cause),
    )
    return facts.beside(
        utilization_ratio=round(cause.load.utilization_ratio, 3),
        wait_ratio=round(cause.load.wait_ratio, 3) if cause.load.wait_exact else None,
        window_seconds=round(cause.load.seconds),
        waiting_ports=len(cause.victims),
    )


def _finding(fabric: Fabric, cause: Cause) -> Finding:
    links = [fabric.link(end) for end in cause.links]
    far = links[0].to_end
    host = far.node if far else None
    evidence = _evidence(fabric, cause)
    if cause.parallel:
        evidence["parallel_utilization_ratio"] = {
            fabric.link_end(end).label: round(load.utilization_ratio, 3) for end, load in cause.parallel.items()
        }
    problem = _problem(fabric, cause, links[0].label, host)
    waits_alone = all(victim.end in cause.links for victim in cause.victims)
    blames_host = cause.kind == "slow_receiver" and cause.load.stall_ratio > SLIGHT_STALL_RATIO * 2
    witnesses = _waiting(cause) or cause.victims
    return Finding(
        id=cause.id,
        kind=cause.kind,
        severity="warning" if cause.is_certain else "info",
        since=min(victim.since for victim in witnesses),
        last_seen=max(victim.last_seen for victim in witnesses),
        links=links,
        nodes=[host] if host and blames_host else [],
        affected=_affected(fabric, cause),
        summary=problem if waits_alone else f"{problem}; {_victim_text(fabric, cause)}",
        evidence=evidence,
        next_step=KINDS[cause.kind].action,
    )


def _problem(fabric: Fabric, cause: Cause, label: str, host: str | None) -> str:
    used = cause.load.utilization_ratio
    full = "full" if used >= 0.9 else f"full in bursts ({used:.0%} of the time)"
    more = f" (and {len(cause.links) - 1} more)" if len(cause.links) > 1 else ""
    if cause.kind == "slow_receiver":
        blocked = f"{label}{more} is blocked waiting for it and runs at {used:.0%} of line rate"
        return f"{host} is receiving too slowly. {blocked}"
    if cause.kind == "incast":
        return f"{label}{more} is {full}, because many ports send to {host} at once"
    end = cause.links[0]
    going_down = fabric.topology.facing(end) == "down"
    leaf = fabric.link_end((fabric.topology.peer(end) or end) if going_down else end).switch
    paths = f"links into {leaf}" if going_down else f"uplinks of {leaf}"
    if cause.kind == "oversubscription":
        which = f"All {len(cause.parallel)} {paths} are" if len(cause.parallel) > 1 else f"{label}, the only path, is"
        return f"{which} {full}"
    spare = [load.utilization_ratio for port, load in cause.parallel.items() if port not in cause.links]
    others = f"the {len(spare)} other {paths} average {statistics.mean(spare):.0%}"
    return f"{label}{more} is {full} while {others}: the routes collide"
