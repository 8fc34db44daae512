"""Where a faulty cable or switch is the reason for congestion or for timeouts, its own finding gets the victims."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from netmon.model.health import Facts, Finding
from netmon.model.kinds import KINDS, row_of
from netmon.rules.merges.scene import TOGETHER_SECONDS, Scene, end_of, ends_of, without
from netmon.rules.registry import merge
from netmon.topology.graph import End

_CUTS_BANDWIDTH = [kind for kind, row in KINDS.items() if row.cuts_bandwidth]
_MAX_CAUSES = 32  # Each node's timeouts are compared with this many faults at most, which bounds the work.
_HOT_FACTOR = 1.3  # A host that takes in this much more than it sends is not in an even exchange.


def _causes(scene: Scene, findings: Sequence[Finding], kinds: Iterable[str]) -> list[Finding]:
    """Returns the faults of these kinds, the present ones first. One that has just ended still echoes in a window."""
    wanted, present = set(kinds), {finding.id: finding for finding in (*scene.pending, *findings)}
    past = [finding for finding in scene.recent.values() if finding.id not in present]
    return [f for f in (*present.values(), *past) if f.kind in wanted and f.is_serious and not f.is_from_probe]


def _jobs(scene: Scene, names: Iterable[str]) -> set[str]:
    return {job for node in filter(None, map(scene.state.nodes.get, names)) for job in node.jobs}


def _may_share_traffic(scene: Scene, one: Finding, other: Finding) -> bool:
    """Where no job is known, any two nodes may."""
    jobs, others = _jobs(scene, one.affected), {*_jobs(scene, other.affected), *other.jobs}
    return not (set(one.affected).isdisjoint(other.affected) and jobs and jobs.isdisjoint(others))


@merge
def behind_cables(scene: Scene, findings: list[Finding]) -> list[Finding]:
    jams = [f for f in findings if KINDS[f.kind].scope == "traffic" or f.kind == "rail_imbalance"]
    cables = _causes(scene, findings, _CUTS_BANDWIDTH) if jams else []
    if not cables:
        return findings
    result, window_seconds = {f.id: f for f in findings}, scene.state.limits.load_window_seconds
    by_end = {end: cable for cable in reversed(cables) for end in ends_of(cable)}
    for jam in jams:
        suspects = _suspects(scene, jam, by_end, cables) if jam.links else _unlocated(scene, jam, cables)
        is_current = (c for c in suspects if c.id in result or jam.seen_until <= c.seen_until + window_seconds)
        if cable := next(is_current, None):
            del result[jam.id]
            if jam.is_serious and jam.facts.victims is not None and cable.id in result:
                result[cable.id] = _with_victims(result[cable.id], jam)
    return list(result.values())


def _suspects(scene: Scene, root: Finding, by_end: dict[End, Finding], cables: Sequence[Finding]) -> list[Finding]:
    # A slow cable is full early.
    found = [by_end[end] for link in root.links if (end := end_of(link.from_end)) and end in by_end]
    if root.kind == "slow_receiver":  # While a link is down or trains, the port before it waits and sends nothing.
        return [cable for cable in found if cable.kind != "link_degraded"]
    if root.kind == "incast":  # A bad cable puts a job out of step, so that even an even exchange comes in bursts.
        others = [] if _is_a_hot_spot(scene, root) else cables
    else:  # A cable between switches leaves its traffic to other links, or if it is slow, holds up its neighbours.
        own = {end.guid for end in ends_of(root)} if root.kind == "oversubscription" else set()
        trunks = (cable for cable in cables if not cable.nodes)
        others = [c for c in trunks if c.kind != "link_degraded" or any(end.guid in own for end in ends_of(c))]
    return found + [cable for cable in others if _took_its_traffic(scene, root, cable)]


def _is_a_hot_spot(scene: Scene, incast: Finding) -> bool:
    fabric, end = scene.state.fabrics.get(incast.fabric or "", scene.state.default), end_of(incast.links[0].from_end)
    load = port.load if end and (port := fabric.port_at(end)) else None
    return load is None or load.utilization_ratio > _HOT_FACTOR * load.rx_utilization_ratio


def _may_follow_from(scene: Scene, jam: Finding, cable: Finding) -> bool:
    """False for congestion that had been found before a cable failed, and for a host's link that carries nothing."""
    if cable.kind == "link_down" and cable.nodes and jam.kind != "rail_imbalance":
        return False
    return scene.opened_at.get(jam.id, scene.now) >= scene.since(cable) - TOGETHER_SECONDS


def _took_its_traffic(scene: Scene, root: Finding, cable: Finding) -> bool:
    """True for a link that filled after a cable failed, and lies beside it or carries a job that crossed it."""
    late_seconds = scene.since(root) - scene.since(cable)
    if root.fabric != cable.fabric or not _may_follow_from(scene, root, cable):
        return False
    own, fabric = {end.guid for end in ends_of(root)}, scene.state.fabrics.get(root.fabric or "", scene.state.default)
    # Where only switch ports are seen to wait, the traffic is that of the nodes below the link.
    victims = root.affected or min((scene.state.derived(fabric.nodes_below, guid) for guid in own), key=len, default=[])
    if any(end.guid in own for end in ends_of(cable)) or not set(victims).isdisjoint(cable.affected):
        return True
    if jobs := _jobs(scene, victims):
        return not jobs.isdisjoint(_jobs(scene, cable.affected))
    return late_seconds <= 2 * TOGETHER_SECONDS or KINDS[cable.kind].is_counted


def _unlocated(scene: Scene, jam: Finding, cables: Sequence[Finding]) -> list[Finding]:
    """Returns the cables that could explain waiting whose root is not known: they failed first, on the same job."""
    earlier = [cable for cable in cables if _may_follow_from(scene, jam, cable)]
    if jam.kind == "rail_imbalance":
        return [cable for cable in earlier if not set(jam.nodes).isdisjoint(cable.affected)]
    return [
        cable
        for cable in earlier
        if _may_share_traffic(scene, jam, cable)
        and (scene.since(jam) - scene.since(cable) <= 2 * TOGETHER_SECONDS or _is_busy(scene, cable))
    ]


def _is_busy(scene: Scene, cable: Finding) -> bool:
    """True for a cable that carries enough to hold others up. An old fault on an idle one explains nothing."""
    fabric = scene.state.fabrics.get(cable.fabric or "", scene.state.default)
    loads = [port.load for end in ends_of(cable) if (port := fabric.port_at(end))]
    return any(load and max(load.utilization_ratio, load.rx_utilization_ratio) >= 0.25 for load in loads)


def _with_victims(cable: Finding, root: Finding) -> Finding:
    facts = root.facts
    if cable.facts.lost_gbytes_per_s is not None:
        return replace(cable, affected=sorted({*cable.affected, *root.affected}))
    own, full = cable.links[0], root.links[0]
    behind = "it" if {full.from_, full.to} == {own.from_, own.to} and len(cable.links) == 1 else full.label
    losses = Facts(lost_gbytes_per_s=facts.lost_gbytes_per_s, stall_ratio_by_port=facts.stall_ratio_by_port)
    # Those who are seen to wait replace the guess that all below an uplink suffer.
    sure = cable.affected if cable.nodes or cable.switches else []
    return replace(
        cable,
        affected=sorted({*sure, *root.affected}) or cable.affected,
        summary=f"{cable.summary}; behind {behind}, {facts.victims}",
        evidence=losses.beside(**cable.evidence, congestion=root.evidence),
    )


@merge
def waiting_behind_roots(scene: Scene, findings: list[Finding]) -> list[Finding]:
    """Ports that wait in a job whose root is known are more of its victims, which the trace could not follow."""
    unlocated = [f for f in findings if f.kind == "congestion" and f.affected]
    result = {finding.id: finding for finding in findings}
    # After a restart, the hosts show waiting again before the sweeps show its root.
    held = [
        finding for key, finding in scene.recent.items() if unlocated and key in scene.opened_at and key not in result
    ]
    roots = [f for f in (*findings, *held) if f.links and f.is_serious and row_of(f.kind).scope == "traffic"]
    roots = [root for root in roots if not root.is_from_probe]
    for jam in unlocated:
        own = [root for root in roots if root.fabric == jam.fabric]
        jobs = {root.id: _jobs(scene, root.affected) for root in own}
        behind = {
            name: next((r.id for r in own if name in r.affected or jobs[r.id] & _jobs(scene, [name])), "")
            for name in jam.affected
        }
        if all(behind.values()):
            del result[jam.id]
            for root_id in result.keys() & behind.values():
                names = {name for name, own_id in behind.items() if own_id == root_id}
                result[root_id] = replace(result[root_id], affected=sorted(names.union(result[root_id].affected)))
    return list(result.values())


@merge
def timeouts_behind_faults(scene: Scene, findings: list[Finding]) -> list[Finding]:
    """A job's transport times out when a peer goes off or a link on the way fails."""
    timeouts = [f for f in findings if f.kind == "packet_loss" and not f.links]
    kinds = [kind for kind, row in KINDS.items() if row.scope == "link" and not row.is_early_sign] + ["node_stale"]
    causes = [f for f in _causes(scene, findings, kinds) if f.links or f.nodes] if timeouts else []

    largest = sorted(causes, key=lambda cause: -len(cause.affected))[:_MAX_CAUSES]
    places = [(cause, set(cause.affected), _jobs(scene, cause.affected).union(cause.jobs)) for cause in largest]

    def explains(loss: Finding, cause: Finding, names: set[str], jobs: set[str]) -> bool:
        late_seconds, own_jobs = scene.since(loss) - scene.since(cause), _jobs(scene, loss.affected)
        # What stays down ends its jobs, so it cannot explain timeouts for long.
        until = cause.seen_until if row_of(cause.kind).is_counted else scene.since(cause)
        if late_seconds < -TOGETHER_SECONDS or loss.seen_until > until + scene.state.limits.error_window_seconds:
            return False
        if not (names.isdisjoint(loss.affected) and jobs.isdisjoint(own_jobs)):
            return True
        return not own_jobs and late_seconds <= 2 * TOGETHER_SECONDS  # With no jobs known, only the time links them.

    return without(findings, (loss for loss in timeouts if any(explains(loss, *place) for place in places)))
