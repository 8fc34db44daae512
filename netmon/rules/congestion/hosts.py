"""Congestion as hosts see it. They show who is blocked and not by what. Only a RoCE receiver can be blamed."""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from netmon.base.hostlists import brief
from netmon.base.units import count_text
from netmon.model.health import Facts, Finding, Link
from netmon.model.kinds import KINDS
from netmon.model.thresholds import Thresholds
from netmon.rules.congestion.functions import own_slots, waits_for_others
from netmon.rules.congestion.jobs import Member, is_end_stage, jobs_of
from netmon.rules.congestion.parameters import FULL_RATIO, SAME_FACTOR
from netmon.state.fabric import Fabric
from netmon.state.nodes import HostPortState
from netmon.state.window import Load, Slot, Spell, span, stalled
from netmon.topology.graph import End

# DCQCN sends a few notifications at any full link. One for every thousand packets keeps the rate cut.
_BYTES_PER_CNP, _MIN_CNPS_PER_S = 4096 * 1000, 500


class _Blocked(NamedTuple):
    port: HostPortState
    load: Load
    by_cnps: bool
    leaf: str | None  # This is its GUID.
    since: float
    last_seen: float


def _is_roce(port: HostPortState) -> bool:
    return port.port.link_layer == "Ethernet"


def host_congestion(fabric: Fabric, explained: Container[End | None], limits: Thresholds, now: float) -> list[Finding]:
    """Returns findings for the blocked host ports that are not among the victims of a known root."""
    waiting = [port for port in fabric.waiting_host_ports(now) if port.has_waited]
    unexplained = (_blocked(fabric, port, limits) for port in waiting if fabric.end_of(port) not in explained)
    blocked = _losing_time(fabric, list(filter(None, unexplained)), now)
    senders = Counter(one.port.node for one in blocked if _is_roce(one.port))
    findings = [f for port in filter(_is_roce, waiting) for f in _roce_receiver(fabric, port, senders, limits)]
    by_role = defaultdict(list)
    for one in blocked:
        if not (findings and _is_roce(one.port)):
            by_role[one.port.role or "compute"].append(one)
    return findings + [_congestion(fabric, role, own, now) for role, own in by_role.items()]


def _losing_time(fabric: Fabric, blocked: list[_Blocked], now: float) -> list[_Blocked]:
    """Leaves out the ports that have less to send than their job's others, and are done before them all the same."""
    nodes = [node for node in fabric.hosts.nodes.values() if blocked and node.stale_at > now]
    members = {
        port.row: Member(node.name, node.jobs, port.role, load.utilization_ratio)
        for node in nodes
        for port in node.ports.values()
        if (load := port.load)
    }
    rows = list(members)
    paces = {rows[place]: job.pace_ratio for job in jobs_of(list(members.values())) for place in job.members}

    def has_slack(one: _Blocked) -> bool:
        load, pace = one.load, paces.get(one.port.row, 0.0)
        if one.by_cnps:
            return False
        is_early = load.wait_exact and load.active_ratio * SAME_FACTOR <= pace
        return is_early or is_end_stage(load.utilization_ratio, load.wait_ratio, one.port.tick_is_in_doubt, pace)

    return [one for one in blocked if not has_slack(one)]


def _notified(port: HostPortState, count_of: Callable[[Slot], float], moved_bytes: float) -> Spell:
    """Returns for how long congestion notifications were frequent. They may be read less often than the data."""
    slots, sums = port.slots, port.sums
    least = max(moved_bytes / _BYTES_PER_CNP, _MIN_CNPS_PER_S * sums.seconds)
    is_frequent = count_of(sums) >= least and sum(count_of(slot) > 0 for slot in slots) > 1
    return span(slots, count_of) if is_frequent else Spell(0.0, 0.0)


def _blocked(fabric: Fabric, port: HostPortState, limits: Thresholds) -> _Blocked | None:
    load = port.load
    if load is None or load.utilization_ratio >= FULL_RATIO:
        return None
    spell = stalled(own_slots(port, load), limits.stall_ratio)
    if by_cnps := _is_roce(port) and spell.seconds < limits.congestion_seconds and not waits_for_others(port.sums):
        spell = _notified(port, attrgetter("cnps"), load.tx_bytes_per_s * load.seconds)
    if spell.seconds < limits.congestion_seconds:
        return None
    peer = fabric.topology.peer(end) if (end := fabric.end_of(port)) else None
    last_seen = port.seen_at - spell.ended_seconds_ago
    return _Blocked(port, load, by_cnps, peer.guid if peer else None, last_seen - spell.seconds, last_seen)


def _roce_receiver(fabric: Fabric, port: HostPortState, senders: Counter[str], limits: Thresholds) -> Iterator[Finding]:
    """A RoCE receiver knows more than a sender. It pauses the fabric when slow, and sees the ECN marks when full."""
    if (load := port.load) is None or load.seconds < limits.congestion_seconds:
        return
    node, pausing_ratio = port.node, port.sums.pausing_us / 1e6 / load.seconds
    is_slow = pausing_ratio >= max(limits.stall_ratio * (pausing_ratio + load.rx_utilization_ratio), 0.01)
    slowed = senders.total() - senders[node] if load.rx_utilization_ratio >= FULL_RATIO else 0
    if is_slow:
        kind, spell = "slow_receiver", span(port.slots, attrgetter("pausing_us"))
        summary = f"{port.label} is receiving too slowly: it pauses the fabric {pausing_ratio:.0%} of the time"
    else:
        received_bytes = load.rx_utilization_ratio * load.capacity_bytes_per_s * load.seconds
        kind, spell = "incast", _notified(port, attrgetter("ecn_marks"), received_bytes)
        summary = f"The link into {port.label} is full and its packets are ECN-marked; {slowed} senders are slowed"
        if slowed <= 1 or spell.seconds < limits.congestion_seconds:
            return
    link, last_seen = fabric.host_link(port), port.seen_at - spell.ended_seconds_ago
    yield Finding(
        id=f"congestion:host:{port.label}",
        kind=kind,
        severity="warning",
        since=last_seen - spell.seconds,
        last_seen=last_seen,
        links=[Link.between(link.to_end, link.from_end)],
        nodes=[node] if is_slow else [],
        affected=sorted({node, *senders}),
        summary=summary,
        evidence={
            "rx_utilization_ratio": round(load.rx_utilization_ratio, 3),
            "pausing_ratio": round(pausing_ratio, 3),
        },
        next_step=KINDS[kind].action,
    )


def _congestion(fabric: Fabric, role: str, blocked: Sequence[_Blocked], now: float) -> Finding:
    names = sorted({one.port.node for one in blocked})
    waiting = [one for one in blocked if not one.by_cnps]
    who = f"{count_text(len(blocked), f'{role} port')} on {brief(names)}"
    if waiting:
        share = statistics.median(one.load.stall_ratio for one in waiting)
        verb, pronoun = ("were", "they") if len(blocked) > 1 else ("was", "it")
        summary = f"{who} {verb} blocked for {share:.0%} of the time {pronoun} had data to send"
    else:
        summary = f"{who} had to slow down for RoCE congestion notifications"
    switches = fabric.topology.switches
    leaves = sorted({switches[one.leaf].name for one in blocked if one.leaf in switches and one.leaf})
    if len(leaves) == 1 and len(blocked) > 1:
        summary += f", all under {leaves[0]}"
    if leaves and fabric.is_swept(now):
        next_step = "The switch counters show no link that explains it. Run netmon scale-test on these nodes."
    elif waiting and not _is_roce(waiting[0].port):
        next_step = KINDS["congestion"].action
    else:
        next_step = "Run netmon scale-test on these nodes; on the switches, look for ECMP collisions and ECN marks."
    worst = sorted(waiting, key=lambda one: -one.load.stall_ratio)[:64]
    facts = Facts(stall_ratio_by_port={one.port.label: round(one.load.stall_ratio, 3) for one in worst})
    notified = [one.port.label for one in blocked if one.by_cnps][:64]
    return Finding(
        id=f"congestion:{role}",
        kind="congestion",
        severity="warning",
        since=min(one.since for one in blocked),
        last_seen=max(one.last_seen for one in blocked),
        affected=names,
        summary=f"{summary}. netmon could not identify the congested link",
        evidence=facts.beside(waiting_ports=len(blocked), notified_ports=notified, leaves=leaves),
        next_step=next_step,
    )
