"""Cables as the switches see them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
from msgspec.structs import replace

from netmon.model.health import Facts, Finding
from netmon.model.thresholds import TRAINING_SECONDS
from netmon.rules.links.cable import bounce_findings, cable_finding, is_slow, judge_cable, judge_counts
from netmon.rules.links.counted import Fault
from netmon.rules.links.host_links import host_link_finding
from netmon.rules.registry import cable_rule, switch_screen
from netmon.state.columns import Array
from netmon.state.events import LINK_LOSSES, Event
from netmon.state.fabric import Fabric
from netmon.state.nodes import Expectation
from netmon.state.ports import PortState
from netmon.state.state import State
from netmon.topology.graph import End


@switch_screen
def may_be_faulty(state: State, rows: Array) -> Array:
    """Picks a port that is down with a cable on it, has errors, or is slower than another port of its switch."""
    ports = state.switches.columns
    is_unwell = ports.has_events[rows] | (ports.rate_gbps[rows] < state.switches.top_gbps(rows))
    return np.where(ports.is_up[rows], is_unwell, ports.is_cabled[rows] | (ports.best_gbps[rows] > 0))


@cable_rule
def switch_link(state: State, fabric: Fabric, end: End) -> Iterator[Finding]:
    near, peer, topology = state.switches.port(end), fabric.peer(end), fabric.topology
    assert near is not None
    swept = {peer: own} if peer and (own := fabric.swept_adapter(peer, near.seen_at)) else {}
    if (host := fabric.host_at(peer) if peer else None) and (
        near.is_up or not state.is_silent(host.node, near.seen_at)
    ):
        # The node's agent knows the state better, and a reboot is no flap. But errors count at the receiving end.
        if (near.events or swept) and (fault := judge_counts([*(swept.values() or [host]), near], state.limits)):
            yield host_link_finding(state, host, _counted_at(fault, {end: near} | swept))
        return
    if topology.facing(end) == "sharp" or near.is_retired:
        return
    ends = {end: near}
    if peer and (far := state.switches.port(peer)) and far.stale_at > near.seen_at:
        ends[peer] = far
    # The two ends are read at different moments. The one that has looked worse for longer stands for the cable.
    order = sorted(ends, key=lambda e: (ends[e].is_up, ends[e].link.rate_gbps or 0, -ends[e].steady_seconds))
    ports, node = [*(ends[side] for side in order), *swept.values()], fabric.node_at(peer) if peer else None
    expected = Expectation(bool(peer or ports[0].best_gbps), *_expected_rate(fabric, order[0], ports[0]))
    is_a_reboot = partial(_is_a_reboot, fabric, node, bool(host))
    if peer and peer.guid in topology.switches and end.guid in topology.switches:
        # A cable is named from below, whichever end showed the fault.
        end = min(end, peer, key=lambda side: (topology.switches[side.guid].tier, side))
    elif peer and peer.guid in state.switches.by_guid:
        end = min(end, peer, key=lambda side: (side.guid not in topology.switches, side))
    name = host.label if host else f"{end.guid}/{end.port}"
    link = fabric.host_link(host) if host else fabric.link(end)
    if fault := judge_cable(ports, expected, state.limits, is_a_reboot):
        fault = _counted_at(fault, ends | swept)
        # Only an agent's own reading makes a node's link critical, since the node may be on its way up or down.
        is_critical = host and not host.is_up and host.role == "compute"
        finding = cable_finding(fault, f"link:{name}", link, "critical" if is_critical else "warning", node)
        is_between_switches = link.to_end and link.to_end.switch and not node
        yield replace(finding, affected=state.derived(fabric.nodes_below, end.guid)) if is_between_switches else finding
    else:
        yield from bounce_findings(ports, name, link, node, state.limits, is_a_reboot)


def _counted_at(fault: Fault, ends: Mapping[End, PortState]) -> Fault:
    names = fault.evidence.get("errors", {}).keys()
    counting = [
        (end.guid, end.port) for end, port in ends.items() if any(names & event.counts.keys() for event in port.events)
    ]
    return fault._replace(evidence=Facts(counted_at=counting).beside(**fault.evidence))


def _is_a_reboot(fabric: Fabric, node: str | None, has_agent: bool, loss: Event) -> bool:
    """True if all the links of a node that has several were lost at about that time. An agent counts its own."""
    ports = [port for end in (fabric.switch_ends_of(node) if node else ()) if (port := fabric.switches.port(end))]
    times = ([e.seen_at for e in port.events if not LINK_LOSSES.isdisjoint(e.counts)] for port in ports)
    together = (any(abs(at - loss.seen_at) < TRAINING_SECONDS for at in own) for own in times)
    return has_agent or (len(ports) > 1 and all(together))


def _expected_rate(fabric: Fabric, end: End, port: PortState) -> tuple[float, str]:
    topology = fabric.topology
    cable = topology.cable(end)
    own = max(port.best_gbps, (cable.rate_gbps or 0) if cable else 0), "it has run at"
    if not port.is_up:
        return own
    if topology.facing(end) == "host":
        # Hosts of different speeds may share a leaf, but none is built to use one lane.
        others, source = (topology.host_links(end.guid) if port.link.lanes == 1 else []), "its neighbours run at"
    else:
        others, source = topology.siblings(end), "its parallel links run at"
    rates = Counter(other.best_gbps for side in others if (other := fabric.switches.port(side)) and other.best_gbps)
    usual_gbps = max(rates, key=lambda rate: (rates[rate], rate), default=0.0)
    return (usual_gbps, source) if is_slow(port, usual_gbps) and usual_gbps > own[0] else own
