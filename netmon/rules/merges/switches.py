"""A switch whose cables all go down together is dead, and stands for them until they have had the time to train."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from netmon.base.hostlists import brief
from netmon.base.units import count_text
from netmon.model.health import Facts, Finding
from netmon.model.kinds import KINDS
from netmon.model.thresholds import SLOWEST_PACE_SECONDS, TRAINING_SECONDS
from netmon.rules.merges.nodes import as_a_shutdown, has_just_lost_all_links
from netmon.rules.merges.scene import TOGETHER_SECONDS, Scene, ends_of, joined, sides_of
from netmon.rules.registry import merge
from netmon.state.fabric import Fabric
from netmon.topology.graph import End


class _Suspect(NamedTuple):
    """A switch with cables that are down or bounce."""

    guid: str
    fabric: Fabric
    cables: list[Finding]
    before: Finding | None  # This is its `switch_down`, if it has had one lately.


class _Verdict(NamedTuple):
    members: Sequence[Finding] = ()
    findings: Sequence[Finding] = ()  # These stand for the members.


@merge
def dead_switches(scene: Scene, findings: list[Finding]) -> list[Finding]:
    switches, by_switch = scene.state.switches.by_guid, defaultdict(list)
    for finding in scene.with_pending(findings):
        if KINDS[finding.kind].is_link_loss and not finding.facts.vanished:  # No switch makes an adapter vanish.
            for guid in {end.guid for end in ends_of(finding) if end.guid in switches}:
                by_switch[guid].append(_as_down(scene, finding))
    known = {g: f for f in scene.recent.values() if by_switch and f.kind == "switch_down" for g in f.facts.switch_guids}
    settled = {finding.id for finding in findings}
    members: dict[str, Finding] = {}
    found: list[Finding] = []
    # A cable has two ends. Of the two switches, the one that has been silent for longer is the likelier to be dead.
    for guid in sorted(by_switch, key=lambda guid: (guid not in known, switches[guid].seen_at, -len(by_switch[guid]))):
        cables, before = [cable for cable in by_switch[guid] if cable.id not in members], known.get(guid)
        if len(cables) >= (1 if before else 2):
            suspect = _Suspect(guid, scene.state.fabric_numbered(switches[guid].fabric), cables, before)
            judge = _still_dead if before and before.id in scene.opened_at else _newly_dead
            verdict = judge(scene, suspect, settled)
            members |= {cable.id: cable for cable in verdict.members}
            found += verdict.findings
    return scene.take(findings, [*members.values(), *_cut_off(scene, findings, found)]) + found


def _as_down(scene: Scene, cable: Finding) -> Finding:
    """When a switch dies for the third time, all its cables are taken for flapping ones."""
    if cable.id not in scene.opened_at and (seconds := cable.facts.down_seconds):
        return replace(cable, kind="link_down", since=cable.seen_until - seconds)
    return cable


def _down(cables: Iterable[Finding]) -> list[Finding]:
    return [cable for cable in cables if cable.kind == "link_down"]


def _newly_dead(scene: Scene, suspect: _Suspect, settled: Container[str]) -> _Verdict:
    guid, fabric, cables, before = suspect
    # A cable that had failed before keeps its own finding. After a gap in the readings, the others may be as old.
    alive_at = max(min(fabric.switches.by_guid[guid].seen_at, scene.state.started_at), *(c.facts.up_at for c in cables))
    fell_at = min(statistics.median_high(map(scene.since, cables)), alive_at + SLOWEST_PACE_SECONDS)
    cables = [cable for cable in cables if scene.since(cable) >= fell_at - TOGETHER_SECONDS]
    down = _down(cables)
    if not (any(cable.id in settled for cable in down) and _is_lost(fabric, guid, down)):
        # A cable that has gone down since the switch's return has a fault of its own.
        ended_at = before.seen_until if before else 0.0
        return _Verdict([c for c in _echoes(suspect, cables) if c.kind != "link_down" or c.since <= ended_at])
    if _may_be_shutdowns(scene, down):
        critical = [cable for cable in down if cable.id in settled and _has_one_link(fabric, cable.nodes[0])]
        return _Verdict(critical, list(map(as_a_shutdown, critical)))
    return _Verdict(cables, [_finding(scene, fabric, guid, down)])


def _still_dead(scene: Scene, suspect: _Suspect, settled: Container[str]) -> _Verdict:
    guid, fabric, cables, before = suspect
    assert before is not None
    cables = [cable for cable in cables if not scene.was_open_before(cable, before.since + TOGETHER_SECONDS)]
    down = _down(cables)
    has_stayed_dead = _lost_at(fabric, guid, down) and not _was_up_since(fabric, guid, before.since)
    is_dead_again = _is_lost(fabric, guid, down) and not _may_be_shutdowns(scene, down)
    if has_stayed_dead or (is_dead_again and any(cable.id in settled for cable in down)):
        return _Verdict(cables, [_finding(scene, fabric, guid, down)])
    echoes = _echoes(suspect, cables)
    down = [cable for cable in _down(echoes) if cable.seen_until >= scene.now - TOGETHER_SECONDS]
    return _Verdict(echoes, [_returning(scene, fabric, guid, down, before)] if down else [])


def _echoes(suspect: _Suspect, cables: Sequence[Finding]) -> list[Finding]:
    """Returns what is left of a switch's last death: bounces, and cables that have yet to train."""
    guid, fabric, _, before = suspect
    return [c for c in cables if not c.is_serious or _is_training(fabric, guid, c, before)] if before else []


def _cut_off(scene: Scene, findings: Sequence[Finding], found: Sequence[Finding]) -> list[Finding]:
    """Returns the agents that fell silent with their switch. They report over it, so they never saw it die."""
    dead_ones = [finding for finding in (*found, *scene.open_of("switch_down")) if finding.kind == "switch_down"]
    died_at = {
        side.node: dead.since
        for dead in dead_ones
        for side in sides_of(dead)
        if side.node and (port := scene.state.hosts.by_guid.get(side.guid or "")) and port.is_up
    }
    silent = [f for f in findings if died_at and f.kind == "node_stale" and f.nodes and f.nodes[0] in died_at]
    silent = [f for f in silent if not scene.state.nodes[f.nodes[0]].is_catching_up(scene.now)]
    return [
        f for f in silent if all(abs(at - died_at[f.nodes[0]]) <= TOGETHER_SECONDS for at in (f.since, scene.since(f)))
    ]


def _may_be_shutdowns(scene: Scene, down: Sequence[Finding]) -> bool:
    return all(cable.nodes and has_just_lost_all_links(scene, cable.nodes[0]) for cable in down)


def _has_one_link(fabric: Fabric, node: str) -> bool:
    return len(fabric.leaves_of(node)) == 1


def _is_lost(fabric: Fabric, guid: str, down: Sequence[Finding]) -> bool:
    """True if two of its neighbours have lost it, and none of its cables has been seen up since."""
    times = _lost_at(fabric, guid, down)
    return len(times) > 1 and not _was_up_since(fabric, guid, times[-2])


def _lost_at(fabric: Fabric, guid: str, down: Sequence[Finding]) -> list[float]:
    """Returns when each of a switch's neighbours first found a cable to it down, in order."""
    ends = {end for cable in down for end in ends_of(cable)}
    lost_at: dict[str, float] = {}
    for near, far in fabric.cables_of(guid).items():
        ports = filter(None, map(fabric.port_at, ends & {near, far}))
        if (times := [port.changed_at for port in ports if not port.is_up]) and not _is_down_anyway(fabric, guid, far):
            neighbour = fabric.node_at(far) or far.guid
            lost_at[neighbour] = min(*times, lost_at.get(neighbour, math.inf))
    return sorted(lost_at.values())


def _was_up_since(fabric: Fabric, guid: str, time: float) -> bool:
    ports = (fabric.port_at(end) for pair in fabric.cables_of(guid).items() for end in pair)
    return any(port and port.is_up and port.seen_at >= time for port in ports)


def _is_down_anyway(fabric: Fabric, guid: str, far: End) -> bool:
    """True for a port that says nothing of this switch: its node is starting, or is down at other switches too."""
    if (host := fabric.host_at(far)) and host.is_starting:
        return True
    node = fabric.hosts.nodes.get(fabric.node_at(far) or "")
    ports = [port for port in node.ports.values() if port.role == "compute"] if node else []
    peers = filter(None, map(fabric.peer_of, ports))
    return not any(port.is_up for port in ports) and any(peer.guid != guid for peer in peers)


def _is_training(fabric: Fabric, guid: str, cable: Finding, dead: Finding) -> bool:
    """True while a switch that was dead has not been back for long enough to have brought this cable up."""
    if cable.kind == "link_flapping":  # Its last loss was the switch's.
        return cable.seen_until < dead.seen_until + TRAINING_SECONDS
    ports = filter(None, map(fabric.port_at, fabric.cables_of(guid).values()))
    back_seconds = [  # These are as of the cable's last reading, since its agent may be silent.
        port.back_seconds - (port.seen_at - cable.seen_until)
        for port in ports
        if port.is_up and math.isfinite(port.back_seconds)
    ]
    return max(cable.seen_until - dead.seen_until, min(back_seconds, default=0.0)) < TRAINING_SECONDS


def _carries_jobs(fabric: Fabric, far: End) -> bool:
    host = fabric.host_at(far)
    return host.role == "compute" if host else far.guid not in fabric.switches.by_guid


def _finding(scene: Scene, fabric: Fabric, guid: str, down: Sequence[Finding]) -> Finding:
    name, cables = fabric.switch_name(guid), fabric.cables_of(guid)
    hosts = sorted({node for far in cables.values() if (node := fabric.node_at(far))})
    affected = scene.state.derived(fabric.nodes_below, guid)
    summary = f"The switch {name} is down, with its {count_text(len(cables), 'cable')}"
    if hosts:
        summary += f": {brief(hosts)} {'has' if len(hosts) == 1 else 'have'} lost the links to it"
    elif affected:
        summary += f": {count_text(len(affected), 'node')} below it may have less bandwidth"
    finding = joined(
        down,
        id=f"switch_down:{guid}",
        kind="switch_down",
        severity="critical" if any(_carries_jobs(fabric, far) for far in cables.values()) else "warning",
        since=min(map(scene.since, down)),
        links=[fabric.link(end) for end in sorted(cables)],
        nodes=[],
        switches=[name],
        affected=affected,
        summary=summary,
        evidence=Facts(switch_guids=[guid]).beside(cables=len(cables), cables_seen_down=len(down)),
        next_step=f"{KINDS['switch_down'].action} If it is gone for good: netmon forget {name}.",
    )
    return fabric.claim(finding)


def _returning(scene: Scene, fabric: Fabric, guid: str, down: Sequence[Finding], before: Finding) -> Finding:
    summary = f"The switch {fabric.switch_name(guid)} is back, with {count_text(len(down), 'cable')} yet to come up"
    return replace(
        _finding(scene, fabric, guid, down),
        since=before.since,
        last_seen=before.seen_until,
        summary=summary,
        evidence=Facts(switch_guids=[guid], is_recovering=True).beside(cables_seen_down=len(down)),
        next_step="Give its links two minutes to train. Any that stays down then gets a finding of its own.",
    )
