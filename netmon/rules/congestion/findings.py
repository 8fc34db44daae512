"""One finding for each root of congestion, with its victims and what to do."""

from __future__ import annotations

import statistics
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from netmon.base.hostlists import brief
from netmon.base.units import count_text
from netmon.model.health import Finding
from netmon.model.steps import Steps
from netmon.model.thresholds import Thresholds
from netmon.rules.congestion.causes import Cause, causes_of
from netmon.rules.congestion.hosts import host_congestion
from netmon.rules.congestion.roots import Tracer
from netmon.rules.congestion.senders import SLIGHT_STALL_RATIO, Sender
from netmon.state.fabric import Fabric
from netmon.state.load import stalled_seconds
from netmon.topology.graph import End

_CABLE_KINDS = ("link_down", "link_degraded", "link_flapping")


class Congestion(NamedTuple):
    causes: list[tuple[Cause, Finding]]
    unlocated: list[Finding]
    traced_at: float  # when the trace began

    @property
    def findings(self) -> list[Finding]:
        return [*(finding for _, finding in self.causes), *self.unlocated]

    def only(self, ids: Container[str]) -> Congestion:
        causes = [(cause, finding) for cause, finding in self.causes if finding.id in ids]
        return Congestion(causes, [finding for finding in self.unlocated if finding.id in ids], self.traced_at)


def trace_congestion(fabric: Fabric, limits: Thresholds, now: float) -> Steps[Congestion]:
    """Reports may be taken between the steps, but the topology must stay."""
    causes: list[Cause] = []
    if fabric.switch_ports and fabric.topology.cables:
        tracer = Tracer(fabric, limits, now)
        roots = yield from tracer.trace()
        causes = yield from causes_of(fabric, roots, tracer.load)
    worded = []
    for cause in causes:
        worded.append((cause, _finding(fabric, cause)))
        yield
    explained = {victim.end for cause in causes for victim in cause.victims}
    unlocated = yield from host_congestion(fabric, explained, limits, now)
    if not (unlocated or causes):
        unlocated = yield from _unlocated_at_switches(fabric, limits, now)
    return Congestion(worded, unlocated, now)


def with_congestion(fabric: Fabric, findings: Sequence[Finding], congestion: Congestion) -> list[Finding]:
    """`findings`, and those on congestion. Where a faulty cable is the reason, its own finding gets the victims."""
    result = {finding.id: finding for finding in findings}
    bad_cables = _bad_cables(findings) if congestion.causes else {}
    for cause, own in congestion.causes:
        cable_id = _cable_behind(fabric, cause, bad_cables, result) if bad_cables else None
        if cable_id is None:
            result[cause.id] = own
        elif cause.is_certain:
            result[cable_id] = _with_victims(fabric, result[cable_id], cause)
    return [*result.values(), *congestion.unlocated]


def _unlocated_at_switches(fabric: Fabric, limits: Thresholds, now: float) -> Steps[list[Finding]]:
    """Switch ports stall and lead nowhere, as when there is no topology to follow."""
    stalled = []
    for end, track in fabric.unquiet_ports.copy().items():
        if track.stale_at > now and stalled_seconds(track.intervals, limits.stall_ratio) >= limits.congestion_seconds:
            stalled.append(end)
        yield
    if not stalled:
        return []
    labels = [fabric.link_end(end).label for end in stalled[:64]]
    return [
        Finding(
            id="congestion:switches",
            kind="congestion",
            severity="warning",
            since=now - limits.congestion_seconds,
            summary=f"Wait is high on {count_text(len(stalled), 'switch port')}, such as {labels[0]}; "
            "the cause is out of sight",
            evidence={"waiting_ports": len(stalled), "ports": labels},
            next_step="Give the collector a whole, current topology: netmon-agent sweep, or netmon topology --push.",
        )
    ]


def _bad_cables(findings: Sequence[Finding]) -> dict[End, str]:
    return {
        End(side.guid, side.port): finding.id
        for finding in findings
        if finding.kind in _CABLE_KINDS
        for link in finding.links
        for side in (link.from_end, link.to_end)
        if side and side.guid and side.port is not None
    }


def _cable_behind(fabric: Fabric, cause: Cause, bad: dict[End, str], findings: dict[str, Finding]) -> str | None:
    """A slow cable is full early, and a dead one leaves its traffic to the links beside it."""
    for end in cause.links:
        if end in bad and cause.kind != "slow_receiver":
            return bad[end]
    if cause.kind not in ("oversubscription", "route_imbalance"):
        return None
    root = cause.links[0]
    switches = {root.guid, (fabric.topology.peer(root) or root).guid}
    for end, finding_id in bad.items():
        far = fabric.peer(end)
        between_switches = far is not None and far.guid in fabric.topology.switches
        if end.guid in switches and between_switches and findings[finding_id].kind != "link_degraded":
            return finding_id
    return None


def _affected(fabric: Fabric, cause: Cause) -> list[str]:
    ends = [victim.end for victim in cause.victims if victim.is_host]
    ends += [peer for end in cause.links if (peer := fabric.topology.peer(end))]
    return sorted({name for end in ends if (name := fabric.node_at(end))})


def _waiting(cause: Cause) -> list[Sender]:
    return [victim for victim in cause.victims if victim.sight == "measured"]


def _victim_text(fabric: Fabric, cause: Cause) -> str:
    hosts = [victim for victim in cause.victims if victim.is_host]
    victims = [victim for victim in hosts if victim.sight == "measured"] or _waiting(cause) or cause.victims
    names = {name for victim in victims if victim.is_host and (name := fabric.node_at(victim.end))}
    ports = count_text(len(victims), "port" if names else "switch port") + (f" on {brief(names)}" if names else "")
    one = len(victims) == 1
    if victims[0].sight == "measured":
        share = statistics.median(_stall_ratio(victim, cause) for victim in victims)
        return f"{ports} {'spends' if one else 'spend'} {share:.0%} of {'its' if one else 'their'} sending time waiting"
    if cause.is_certain:
        return f"{ports} {'waits' if one else 'wait'} so much that the counter overflows"
    return f"whether {ports} {'waits' if one else 'wait'} behind it is unknown"


def _stall_ratio(victim: Sender, cause: Cause) -> float:
    """An adapter's tick is in doubt, but it cannot have been held up for longer than the root was busy."""
    by_time = 1 - victim.load.utilization_ratio / cause.load.active_ratio
    return min(victim.load.stall_ratio, by_time) if victim.is_host and by_time > 0 else victim.load.stall_ratio


def _evidence(fabric: Fabric, cause: Cause) -> dict[str, Any]:
    worst = sorted(_waiting(cause), key=lambda victim: -victim.load.stall_ratio)
    lost = (
        max(cause.load.active_ratio - v.load.utilization_ratio, v.load.wait_ratio if not v.is_host else 0)
        * v.load.capacity_bytes_per_s
        for v in cause.victims
    )
    return {
        "utilization_ratio": round(cause.load.utilization_ratio, 3),
        "wait_ratio": round(cause.load.wait_ratio, 3) if cause.load.wait_exact else None,
        "window_seconds": round(cause.load.seconds),
        "waiting_ports": len(cause.victims),
        "lost_gbytes_per_s": round(sum(lost) / 1e9, 1),
        "stall_ratio_by_port": {fabric.link_end(v.end).label: round(_stall_ratio(v, cause), 3) for v in worst[:64]},
    }


def _with_victims(fabric: Fabric, finding: Finding, cause: Cause) -> Finding:
    affected = sorted({*finding.affected, *_affected(fabric, cause)})
    if "congestion" in finding.evidence:
        return replace(finding, affected=affected)
    root = fabric.link(cause.links[0])
    behind = "it" if {root.from_, root.to} == {finding.links[0].from_, finding.links[0].to} else root.label
    evidence = _evidence(fabric, cause)
    return replace(
        finding,
        affected=affected,
        summary=f"{finding.summary}; behind {behind}, {_victim_text(fabric, cause)}",
        evidence={**finding.evidence, "congestion": evidence, "lost_gbytes_per_s": evidence["lost_gbytes_per_s"]},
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
    problem, next_step = _wording(fabric, cause, links[0].label, host)
    waits_alone = all(victim.end in cause.links for victim in cause.victims)
    return Finding(
        id=cause.id,
        kind=cause.kind,
        severity="warning" if cause.is_certain else "info",
        since=min(victim.since for victim in cause.victims),
        links=links,
        nodes=[host]
        if host and cause.kind == "slow_receiver" and cause.load.stall_ratio > SLIGHT_STALL_RATIO * 2
        else [],
        affected=_affected(fabric, cause),
        summary=problem if waits_alone else f"{problem}; {_victim_text(fabric, cause)}",
        evidence=evidence,
        next_step=next_step,
    )


def _wording(fabric: Fabric, cause: Cause, label: str, host: str | None) -> tuple[str, str]:
    used = cause.load.utilization_ratio
    full = "full" if used >= 0.9 else f"full in bursts ({used:.0%} of the time)"
    more = f" (and {len(cause.links) - 1} more)" if len(cause.links) > 1 else ""
    if cause.kind == "slow_receiver":
        return (
            f"{host} does not take in what reaches it: {label}{more} waits for it, and carries only {used:.0%}",
            f"Check {host}'s PCIe link, GPUDirect RDMA and ACS (netmon-agent check), and leave it out meanwhile.",
        )
    if cause.kind == "incast":
        return (
            f"{label}{more} is {full}: many senders aim at {host}",
            f"The fabric is sound. Spread the load that goes to {host}: balance or replicate a hot expert, "
            "or stagger the writers.",
        )
    end = cause.links[0]
    going_down = fabric.topology.facing(end) == "down"
    leaf = fabric.link_end((fabric.topology.peer(end) or end) if going_down else end).switch
    paths = f"links into {leaf}" if going_down else f"uplinks of {leaf}"
    if cause.kind == "oversubscription":
        which = f"All {len(cause.parallel)} {paths} are" if len(cause.parallel) > 1 else f"{label}, the only path, is"
        return (
            f"{which} {full}",
            f"Place jobs so that less traffic crosses {leaf}'s uplinks (Slurm's topology plugin, or --switches), "
            "or add uplinks.",
        )
    spare = [load.utilization_ratio for port, load in cause.parallel.items() if port not in cause.links]
    return (
        f"{label}{more} is {full} while the {len(spare)} other {paths} average {statistics.mean(spare):.0%}: "
        "the routes collide",
        "Check that adaptive routing is on for this service level, and that the subnet manager has not fallen back "
        "from its fat-tree routing engine.",
    )
