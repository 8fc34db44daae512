"""Cables as the switches see them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from netmon.model.health import Finding
from netmon.rules.links.cable import cable_finding, is_slow, judge_cable
from netmon.rules.links.host_links import host_link_finding
from netmon.rules.registry import cable_rule, switch_screen
from netmon.state.columns import Array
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
    if peer and (host := fabric.host_at(peer)):
        # The node's agent knows the state better, and a reboot is no flap. But errors count at the receiving end.
        fault = judge_cable([host, near], Expectation(False, 0), state.limits) if near.events else None
        if fault and fault.kind == "link_errors":
            yield host_link_finding(state, host, fault)
        return
    if topology.facing(end) == "sharp":
        return
    ends = {end: near}
    if peer and (far := state.switches.port(peer)) and far.stale_at > near.seen_at:
        ends[peer] = far
    # The two ends are read at different moments. The one that has looked worse for longer stands for the cable.
    order = sorted(ends, key=lambda e: (ends[e].is_up, ends[e].link.rate_gbps or 0, -ends[e].steady_seconds))
    port = ends[order[0]]
    in_use = bool(peer or port.best_gbps) and not (peer and not port.is_up and _node_is_off(fabric, peer))
    expected = Expectation(in_use, *_expected_rate(fabric, order[0], port))
    if fault := judge_cable([ends[side] for side in order], expected, state.limits):
        if peer and peer.guid in topology.switches and end.guid in topology.switches:
            # A cable is named from below, whichever end showed the fault.
            end = min(end, peer, key=lambda side: (topology.switches[side.guid].tier, side))
        elif peer and peer.guid in state.switches.by_guid:
            end = min(end, peer, key=lambda side: (side.guid not in topology.switches, side))
        node = fabric.node_at(peer) if peer else None
        yield cable_finding(fault, f"link:{end.guid}/{end.port}", fabric.link(end), "warning", node)


def _node_is_off(fabric: Fabric, adapter: End) -> bool:
    """True if all the links of a node that has several are down. It was switched off, and no cable is at fault."""
    name = fabric.node_at(adapter)
    ends = fabric.switch_ends_of(name) if name else []
    return len(ends) > 1 and not any(port.is_up for end in ends if (port := fabric.switches.port(end)))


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
