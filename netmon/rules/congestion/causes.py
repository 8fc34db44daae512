"""Says why a root of congestion is one, from the links beside it and beyond it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from netmon.model.health import Kind
from netmon.rules.congestion.roots import Root
from netmon.rules.congestion.senders import Sender
from netmon.state.fabric import Fabric
from netmon.state.window import Load
from netmon.topology.graph import End

LoadOf = Callable[[End], Load | None]
_Sinks = dict[tuple[End, int], End | None]  # These are the answers that `_sink` has given, by link and hops.
# Shares of the root's own use: above the first a link is as full as the root, above the second as good as full.
_AS_FULL, _NO_ROOM = 0.9, 0.75


@dataclass
class Cause:
    id: str
    kind: Kind
    links: list[End]  # the root first
    load: Load
    parallel: dict[End, Load] = field(default_factory=dict)  # the links that could share the traffic, and `links`
    victims: list[Sender] = field(default_factory=list)
    is_certain: bool = False


def causes_of(fabric: Fabric, roots: Sequence[Root], load_of: LoadOf) -> list[Cause]:
    """Joins the roots that are one thing to repair, such as the uplinks of a leaf or the ports of a node."""
    sinks: _Sinks = {}
    causes: dict[str, Cause] = {}
    for root in sorted(roots, key=lambda root: -root.load.active_ratio):
        new = _classify(fabric, root, load_of, sinks)
        cause = causes.setdefault(new.id, new)
        if cause is not new and cause.kind == new.kind:
            cause.links += [link for link in new.links if link not in cause.links]
        cause.victims += root.victims
        cause.is_certain |= root.is_certain
    return list(causes.values())


def _host_cause(fabric: Fabric, kind: Kind, end: End, load: Load) -> Cause:
    peer = fabric.topology.peer(end) or end
    return Cause(f"congestion:host:{fabric.node_at(peer) or peer.guid}", kind, [end], load)


def _classify(fabric: Fabric, root: Root, load_of: LoadOf, sinks: _Sinks) -> Cause:
    topology, end = fabric.topology, root.end
    facing = topology.facing(end)
    if facing == "host":
        return _host_cause(fabric, "slow_receiver" if root.receiver else "incast", end, root.load)
    if (sink := _sink(fabric, end, root.load, load_of, sinks, 4)) and (load := load_of(sink)):
        return _host_cause(fabric, "incast", sink, load)
    parallel = {port: load for port in (end, *topology.siblings(end)) if (load := load_of(port))}
    by_use = sorted(parallel, key=lambda port: (-parallel[port].utilization_ratio, port))
    top = root.load.utilization_ratio
    others = [min(parallel[port].utilization_ratio, top) for port in parallel if port != end]
    all_full = not others or sum(others) / len(others) >= _NO_ROOM * top
    links = [end, *(port for port in by_use if port != end and (all_full or _is_as_full(parallel[port], top)))]
    lower = topology.peer(end) if facing == "down" else end
    # A leaf's uplinks are too few in both directions at once; routes collide in each by themselves.
    name = f"congestion:{(lower or end).guid}" + ("" if all_full else f":{facing}")
    return Cause(name, "oversubscription" if all_full else "route_imbalance", links, root.load, parallel)


def _is_as_full(load: Load, root_utilization_ratio: float) -> bool:
    return _AS_FULL <= load.utilization_ratio / root_utilization_ratio <= 2 - _AS_FULL


def _sink(fabric: Fabric, end: End, load: Load, load_of: LoadOf, sinks: _Sinks, hops: int) -> End | None:
    """Returns the host link that takes all of this link's traffic and is as full, if there is one.

    With static routes, everything for one host may share a link on the way. The queue then starts there,
    but moving routes would only move the queue.
    """
    topology = fabric.topology
    peer = topology.peer(end)
    if peer is None or peer.guid not in topology.switches or not hops:
        return None
    if (end, hops) in sinks:
        return sinks[end, hops]
    came_down, found = topology.facing(end) == "down", []
    for port in topology.cabled_ports(peer.guid):
        step = End(peer.guid, port)
        facing, onward = topology.facing(step), load_of(step)
        if onward is None or step == peer or (came_down and facing == "up"):
            continue
        if onward.tx_bytes_per_s < _AS_FULL * load.tx_bytes_per_s or not _is_as_full(onward, load.utilization_ratio):
            continue
        sink = step if facing == "host" else _sink(fabric, step, onward, load_of, sinks, hops - 1)
        if sink and _may_route(fabric, end, sink) and _takes_more_than_it_sends(sink, load_of):
            found.append(sink)
    return sinks.setdefault((end, hops), found[0] if found else None)


def _may_route(fabric: Fabric, end: End, sink: End) -> bool:
    """False if the switch's table sends the sink's traffic by another port. True where there is no table."""
    host = fabric.topology.peer(sink)
    lid = fabric.topology.adapters[host.guid].lid if host else None
    return fabric.routes.egress(end.guid, lid or 0) in (None, end.port)


def _takes_more_than_it_sends(sink: End, load_of: LoadOf) -> bool:
    """True for a hot spot. A host in an even exchange is as busy both ways."""
    load = load_of(sink)
    return load is not None and load.rx_utilization_ratio < _AS_FULL * load.utilization_ratio
