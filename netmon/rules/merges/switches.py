"""A switch whose cables all go down together is dead, and stands for them until they have had the time to train."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from netmon.base.hostlists import brief
from netmon.base.units import count_text
from netmon.model.health import Facts, Finding
from netmon.model.kinds import KINDS
from netmon.model.thresholds import TRAINING_SECONDS
from netmon.rules.merges.nodes import may_be_shutting_down
from netmon.rules.merges.scene import TOGETHER_SECONDS, Scene, ends_of, joined, sides_of, without
from netmon.rules.registry import merge
from netmon.state.fabric import Fabric
from netmon.topology.graph import End


@merge
def dead_switches(scene: Scene, findings: list[Finding]) -> list[Finding]:
    switches, by_switch = scene.state.switches.by_guid, defaultdict(list)
    for finding in (*findings, *scene.pending):
        if finding.kind in ("link_down", "link_flapping"):
            for guid in {end.guid for end in ends_of(finding) if end.guid in switches}:
                by_switch[guid].append(_as_down(scene, finding))
    known = {g: f for f in scene.recent.values() if by_switch and f.kind == "switch_down" for g in f.facts.switch_guids}
    settled, found = {finding.id for finding in findings}, []
    taken: set[str] = set()
    # A cable has two ends. Of the two switches, the one that has been silent for longer is the likelier to be dead.
    for guid in sorted(by_switch, key=lambda guid: (guid not in known, switches[guid].seen_at, -len(by_switch[guid]))):
        cables = [cable for cable in by_switch[guid] if cable.id not in taken]
        if len(cables) < (1 if guid in known else 2):
            continue
        fabric, before = scene.state.fabric_numbered(switches[guid].fabric), known.get(guid)
        is_open = before is not None and before.id in scene.opened_at
        # A cable that had failed before keeps its own finding.
        if before and is_open:
            cables = [cable for cable in cables if not scene.was_open_before(cable, before.since + TOGETHER_SECONDS)]
        else:
            fell_at = statistics.median_high(map(scene.since, cables))
            cables = [cable for cable in cables if scene.since(cable) >= fell_at - TOGETHER_SECONDS]
        down = [cable for cable in cables if cable.kind == "link_down"]
        if any(cable.id in settled for cable in down) and _is_dead(scene, fabric, guid, down):
            found.append(_finding(scene, fabric, guid, down))
        elif before:
            cables = [cable for cable in cables if not cable.is_serious or _is_training(fabric, guid, cable, before)]
            if down := [cable for cable in cables if cable.kind == "link_down"]:
                if not is_open:
                    continue
                found.append(_returning(scene, fabric, guid, down, before))
        else:
            continue
        taken.update(cable.id for cable in cables)
    # An agent that reports over the fabric falls silent with its switch.
    dead_ones = found + scene.open_of("switch_down")
    cut_off = {side.node: dead.since for dead in dead_ones for side in sides_of(dead) if side.node}
    silent = [f for f in findings if cut_off and f.kind == "node_stale" and f.nodes and f.nodes[0] in cut_off]
    silent = [f for f in silent if abs(f.since - cut_off[f.nodes[0]]) <= TOGETHER_SECONDS]
    return without((finding for finding in findings if finding.id not in taken), silent) + found


def _as_down(scene: Scene, cable: Finding) -> Finding:
    """When a switch dies for the third time, all its cables are taken for flapping ones."""
    if cable.kind == "link_flapping" and cable.id not in scene.opened_at and (seconds := cable.facts.down_seconds):
        return replace(cable, kind="link_down", since=cable.seen_until - seconds)
    return cable


def _is_dead(scene: Scene, fabric: Fabric, guid: str, down: Sequence[Finding]) -> bool:
    """True if two of its neighbours have lost it, and none of its cables has been seen up since."""
    cables, ends = fabric.cables_of(guid), {end for cable in down for end in ends_of(cable)}
    ports = {end: port for pair in cables.items() for end in pair if (port := fabric.port_at(end))}
    lost_at: dict[str, float] = {}
    for near, far in [(near, far) for near, far in cables.items() if not _is_down_anyway(fabric, guid, far)]:
        if times := [
            ports[end].changed_at for end in (near, far) if end in ends and end in ports and not ports[end].is_up
        ]:
            neighbour = fabric.node_at(far) or far.guid
            lost_at[neighbour] = min(*times, lost_at.get(neighbour, math.inf))
    if len(lost_at) < 2:
        return False
    fell_at = sorted(lost_at.values())[-2]
    if any(port.is_up and port.seen_at >= fell_at for port in ports.values()):
        return False
    return not all(cable.nodes and may_be_shutting_down(scene, cable.nodes[0]) for cable in down)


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
    back_seconds = [port.back_seconds for port in ports if port.is_up and math.isfinite(port.back_seconds)]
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
