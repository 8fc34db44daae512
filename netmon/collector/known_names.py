"""Tells which of the names in a silence the collector has never heard of, and what may have been meant."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from difflib import get_close_matches

from netmon.model.health import Finding
from netmon.model.silence import Silence, Thing, UnknownName
from netmon.state.fabric import Fabric
from netmon.state.state import State

# Comparing every unknown name with all those of a large cluster would stall the collector.
_MAX_SUGGESTED, _NEIGHBOURS = 10, 100


def unknown_names(state: State, findings: Sequence[Finding], silence: Silence) -> list[UnknownName]:
    fabrics = [fabric for name, fabric in state.fabrics.items() if silence.fabric in (None, name)]
    nodes, switches = set(_nodes(state)), _switches(state, fabrics)
    unknown = _unknown("node", silence.nodes, nodes) + _unknown("switch", silence.switches, switches)
    if silence.links:
        owners = {name.rpartition("/")[0] for name in silence.links} | {n.partition("/")[0] for n in silence.links}
        strangers = sorted(owners - nodes - switches.keys())[:_MAX_SUGGESTED]
        owners.update(near for name in strangers for near in _near(name, [*nodes, *switches]))
        ports = {port for owner in owners for port in _ports(state, fabrics, owner, switches.get(owner, ()))}
        ports.update(end for finding in findings for link in finding.links for end in (link.from_, link.to) if end)
        unknown += _unknown("link", silence.links, ports)
    return unknown


def _nodes(state: State) -> Iterator[str]:
    yield from state.nodes
    yield from (sweeper.node for sweeper in state.sweepers.values())
    for fabric in state.fabrics.values():
        yield from fabric.topology.nodes
        yield from filter(None, (lost.name.node for lost in fabric.lost_ends.values()))


def _switches(state: State, fabrics: Sequence[Fabric]) -> dict[str, set[str]]:
    """Returns the GUIDs that each switch's name, and each GUID itself, stands for."""
    found: dict[str, set[str]] = {}
    for fabric in fabrics:
        swept = (guid for guid, switch in state.switches.by_guid.items() if switch.fabric == fabric.number)
        lost = (guid for (guid, _), end in fabric.lost_ends.items() if end.name.switch)
        for guid in {*fabric.topology.switches, *swept, *lost}:
            for name in (guid, fabric.switch_name(guid)):
                found.setdefault(name, set()).add(guid)
    return found


def _ports(state: State, fabrics: Sequence[Fabric], owner: str, switch_guids: Iterable[str]) -> Iterator[str]:
    """Yields the names of the ports of a switch, a node, or an adapter that is given by its GUID."""
    for switch in filter(None, map(state.switches.by_guid.get, switch_guids)):
        yield from (f"{owner}/{number}" for number in switch.rows)
    if node := state.nodes.get(owner):
        yield from (port.label for port in node.ports.values())
        yield from (f"{owner}/{name}" for name in node.used_interfaces)
    if port := state.hosts.by_guid.get(owner):
        yield f"{owner}/{port.port.port}"
    for fabric in fabrics:
        adapter_ends = filter(None, map(fabric.peer, fabric.switch_ends_of(owner)))
        yield from (fabric.link_end(end).label for end in adapter_ends)
        if adapter := fabric.topology.adapters.get(owner):
            yield f"{owner}/{adapter.port}"


def _unknown(what: Thing, names: Iterable[str], known: Collection[str]) -> list[UnknownName]:
    missing = [name for name in dict.fromkeys(names) if name not in known]
    return [UnknownName(what, name, _near(name, known) if n < _MAX_SUGGESTED else []) for n, name in enumerate(missing)]


def _near(name: str, known: Iterable[str]) -> list[str]:
    in_order, wanted = sorted(known, key=str.lower), name.lower()
    place = bisect_left(in_order, wanted, key=str.lower)
    candidates = {own.lower(): own for own in in_order[max(place - _NEIGHBOURS, 0) : place + _NEIGHBOURS]}
    return [candidates[own] for own in get_close_matches(wanted, candidates)]
