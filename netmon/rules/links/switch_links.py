"""Cables as the switches see them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from netmon.model.health import Finding
from netmon.model.thresholds import Thresholds
from netmon.rules.links.cable import Expectation, cable_finding, is_slow, judge_cable
from netmon.rules.links.host_links import host_link_finding
from netmon.rules.node import blind_spots
from netmon.state.fabric import Fabric
from netmon.state.tracks import SwitchTrack
from netmon.topology.graph import End


def switch_link_findings(fabric: Fabric, limits: Thresholds, now: float) -> Iterator[Finding]:
    unquiet = {end: track for end, track in fabric.unquiet_ports.items() if track.stale_at > now}
    judged: set[End | None] = set()
    for end, track in unquiet.items():
        if end not in judged and not is_sound(fabric, end, track):
            judged.add(peer := fabric.peer(end))
            if finding := _judge(fabric, end, peer, limits, now):
                yield finding
    if hidden := [end for end, track in unquiet.items() if track.is_up and blind_spots.wait_is_hidden(track)]:
        names = [f"{fabric.link_end(end).label} port_xmit_wait" for end in hidden[:64]]
        yield blind_spots.saturated("the switches", [], now, names, len(hidden))


def is_sound(fabric: Fabric, end: End, track: SwitchTrack) -> bool:
    """Plainly so: up with no errors, and as fast as any port of its switch; or never cabled."""
    if not track.is_up:
        return not (track.best_gbps or fabric.peer(end))
    return not track.events and (track.port.rate_gbps or 0) >= fabric.top_gbps.get(end.guid, 0)


def _judge(fabric: Fabric, end: End, peer: End | None, limits: Thresholds, now: float) -> Finding | None:
    track, switches = fabric.switch_ports[end], fabric.topology.switches
    if peer and (host := fabric.host_at(peer)):
        # The node's agent knows the state better, and a reboot is no flap. But errors count at the receiving end.
        fault = judge_cable([host[1], track], Expectation(False, 0), limits) if track.events else None
        return host_link_finding(fabric, *host, fault) if fault and fault.kind == "link_errors" else None
    adapter = fabric.topology.adapters.get(peer.guid) if peer else None
    if adapter and adapter.kind == "sharp":
        return None
    in_use = bool(peer or track.best_gbps) and not _node_is_off(fabric, end, peer)
    far = fabric.switch_ports.get(peer) if peer else None
    ends = [track, far] if far and far.stale_at > now else [track]
    fault = judge_cable(ends, Expectation(in_use, *_expected_rate(fabric, end, track)), limits)
    if fault is None:
        return None
    if peer and peer.guid in switches and end.guid in switches:
        # One cable is one finding, named from below whichever end showed the fault.
        end = min(end, peer, key=lambda side: (switches[side.guid].tier, side))
    node = fabric.node_at(peer) if peer else None
    return cable_finding(fault, f"link:{end.guid}/{end.port}", fabric.link(end), "warning", node)


def _node_is_off(fabric: Fabric, end: End, peer: End | None) -> bool:
    """All the links of a node that has several are down: it was switched off, and no cable is at fault."""
    name = fabric.node_at(peer) if peer else None
    if name is None or fabric.switch_ports[end].is_up:
        return False
    cabled = (port for leaf in fabric.topology.leaves_of(name) for port in fabric.topology.host_links(leaf.guid))
    own = [port for port in (*cabled, *fabric.lost_ends) if (far := fabric.peer(port)) and fabric.node_at(far) == name]
    return len(own) > 1 and not any(track.is_up for port in own if (track := fabric.switch_ports.get(port)))


def _expected_rate(fabric: Fabric, end: End, track: SwitchTrack) -> tuple[float, str]:
    topology = fabric.topology
    cable = topology.cable(end)
    options = [(max(track.best_gbps, (cable.rate_gbps or 0) if cable else 0), "it has run at")]
    if topology.facing(end) == "host":
        # Hosts of different speeds may share a leaf, but none is built to use one lane.
        others, source = (topology.host_links(end.guid) if track.port.lanes == 1 else []), "its neighbours run at"
    else:
        others, source = topology.siblings(end), "its parallel links run at"
    rates = Counter(other.best_gbps for port in others if (other := fabric.switch_ports.get(port)) and other.best_gbps)
    if rates:
        usual_gbps = max(rates, key=lambda rate: (rates[rate], rate))
        if is_slow(track, Expectation(True, usual_gbps)):
            options.append((usual_gbps, source))
    return max(options, key=lambda option: option[0])
