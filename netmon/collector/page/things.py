"""Builds the documents of a node, a switch, a port and a cable."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from netmon.base.errors import InputError
from netmon.base.text import natural_key
from netmon.base.units import count_text
from netmon.collector.page.ports import Place, PortFindings, in_fabric, plots, port_row
from netmon.collector.page.search import is_node, switches
from netmon.collector.page.told import Document, Standing, standing_in, told_list, worst
from netmon.collector.service import Collector
from netmon.engine.link_document import link_document
from netmon.model.cables import LinkDocument
from netmon.model.health import Finding
from netmon.model.history import link_end_name, names_of, nodes_of
from netmon.model.links import name_or_guid
from netmon.state.nodes import Node
from netmon.state.state import State
from netmon.topology.graph import End

_GROUPS = {"host": "to nodes", "up": "uplinks", "down": "downlinks"}


def _unknown(reason: str, findings: list[Finding]) -> Document:
    return {"unknown": reason, "findings": told_list(findings)}


def places_of_node(state: State, name: str, now: float) -> list[Place]:
    own = state.nodes[name].ports.values() if name in state.nodes else ()
    places = {port.label: Place.of_host(state.fabric_of(port), port, now) for port in own}
    for fabric in state.fabrics.values():
        for end in filter(None, map(fabric.peer, fabric.switch_ends_of(name))):
            places.setdefault(fabric.link_end(end).label, Place.at(fabric, end, now))
    return [places[label] for label in sorted(places, key=natural_key)]


def _devices(node: Node) -> Document:
    report = node.report
    gpus = [
        {
            "index": gpu.index,
            "name": gpu.name,
            "is_read": gpu.part not in node.unanswered,
            "nvlinks": gpu.nvlink_states and [gpu.nvlinks_up, gpu.best_nvlinks],
            "pcie": gpu.pcie,
            "throttled": gpu.throttle_reasons,
        }
        for gpu in node.gpus.values()
    ]
    interfaces = (
        [{"name": own.name, "up": own.up, "rate_gbps": own.rate_gbps} for own in report.interfaces] if report else []
    )
    return {"gpus": gpus, "interfaces": interfaces, "sources": report.sources if report else []}


async def node_of(collector: Collector, name: str) -> Document:
    health, state, now = await collector.health(), collector.engine.state, collector.clock()
    findings = [finding for finding in health.findings if name in nodes_of(finding)]
    if not is_node(state, name):
        return _unknown("The collector knows no node of this name.", findings)
    node, places, index = state.nodes.get(name), places_of_node(state, name, now), PortFindings(findings, [name])
    is_fresh = bool(node and node.stale_at > now)
    own = await collector.health([name]) if is_fresh else None
    standings = [standing_in(finding, name in finding.nodes) for finding in findings]
    if own:
        remarks = [f"{own.summary}."] * (own.status == "unknown") + own.blind_spots
    else:
        remarks = ["Its agent has no fresh report." if node else "No agent has reported from it."]
    # As on the map, a port that is up and has no counters leaves its node partly read.
    rows = [port_row(place, index, now) for place in places]
    blind = sum(row["standing"] == "not seen" and "state" in row for row in rows)
    is_seen = own and own.status != "unknown" and not blind
    remarks += [f"The counters of {count_text(blind, 'port')} are not read."] * bool(blind)
    roles = {port.label: port.role for port in node.ports.values()} if node else {}
    groups = defaultdict[str, list[Place]](list)
    for place in places:
        groups[roles.get(place.link.from_ or "") or "other"].append(place)
    return {
        "standing": worst(standings, "sound" if is_seen else "not seen"),
        "remarks": remarks,
        "seen_at": node.seen_at if node else None,
        "nvlink_domain": node.nvlink_domain if node else None,
        "jobs": node.jobs if node and is_fresh else [],
        "leaves": [[f.name, f.switch_name(guid)] for f in state.fabrics.values() for guid in set(f.leaves_of(name))],
        "findings": told_list(findings),
        "ports": rows,
        "plots": plots(collector, groups),
        "devices": _devices(node) if node and is_fresh else None,
    }


def names_switch(finding: Finding, names: set[str]) -> bool:
    ends = (end for link in finding.links for end in (link.from_end, link.to_end) if end and end.switch)
    return not names.isdisjoint(finding.switches or ()) or any(end.switch in names or end.guid in names for end in ends)


async def switch_of(collector: Collector, name: str, fabric_name: str | None) -> Document:
    health, state, now = await collector.health(), collector.engine.state, collector.clock()
    guid = name_or_guid(name)
    found = [
        own for own in switches(state) if (guid == own[1] or name == own[2]) and fabric_name in (None, own[0].name)
    ]
    if not found:
        return _unknown("The collector knows no switch of this name.", [])
    if len({fabric for fabric, _, _ in found}) > 1:
        return _unknown("Several fabrics have a switch of this name.", [])
    # A switch that took another's place has its name.
    fabric, guid, name = max(found, key=lambda own: own[1] in own[0].topology.switches)
    topology, swept = fabric.topology, state.switches.by_guid.get(guid)
    ends = [
        end for number in sorted(swept.rows if swept else ()) if topology.facing(end := End(guid, number)) != "sharp"
    ]
    places, groups = [Place.at(fabric, end, now) for end in ends], defaultdict(list)
    for end, place in zip(ends, places, strict=True):
        if fabric.peer(end) or not topology.cable_count:
            facing = "host" if place.link.to_end and place.link.to_end.node else topology.facing(end)
            groups[_GROUPS.get(facing or "", "other")].append(place)
    here = in_fabric(fabric, health.findings)
    index = PortFindings(here, [name, guid])
    ids = index.ids(places)
    findings = [finding for finding in here if finding.id in ids or names_switch(finding, {name, guid})]
    standings = (standing_in(finding, not {name, guid}.isdisjoint(finding.switches or ())) for finding in findings)
    rows, drawn = [port_row(place, index, now) for place in places], topology.switches.get(guid)
    unread = sum(row["far"] is not None and (row["standing"] == "not seen" or "state" not in row) for row in rows)
    is_fresh = bool(swept and swept.stale_at > now)
    remark = f"The sweep misses {unread} of its cabled ports." if is_fresh else "No sweep has read it lately."
    return {
        "name": name,
        "fabric": fabric.name,
        "standing": worst(standings, "sound" if is_fresh and not unread else "not seen"),
        "remarks": [remark] if unread or not is_fresh else [],
        "guid": guid if topology.has_ports or swept else None,
        "tier": drawn.tier if drawn else None,
        "lid": drawn.lid if drawn else None,
        "seen_at": swept.seen_at if swept else None,
        "setup": swept.setup if swept else None,
        "listed_nodes": drawn.nodes if drawn else [],
        "listed_switches": [*drawn.children, *(up.name for up in topology.parents(guid))]
        if drawn and not swept
        else [],
        "findings": told_list(findings),
        "ports": rows,
        "plots": plots(collector, groups),
    }


def _places_of_link(state: State, link: LinkDocument) -> Iterator[Place]:
    fabric, side = state.fabrics[link.fabric], link.ends[0]
    host = state.nodes[side.node].ports.get(f"{side.device}/{side.port}") if side.node in state.nodes else None
    now = link.as_of
    near = Place.of_host(fabric, host, now) if host else Place.at(fabric, End(side.guid or "", side.port or 0), now)
    yield near
    yield from filter(None, [near.far(now)])


async def link_of(collector: Collector, name: str, fabric_name: str | None, is_cable: bool) -> Document:
    """A cable is sound only if one end at least is read. A port is so only if it is read itself."""
    health, now = await collector.health(), collector.clock()
    try:
        link = link_document(collector.engine, name, now, fabric_name)
    except InputError as error:  # An Ethernet interface has findings, and no cable.
        end = link_end_name(name) if all(name.partition("->")[0].strip().rpartition("/")) else name
        named = [f for f in health.findings if any(end in names_of(own) for own in f.links)]
        return _unknown(f"{str(error)[0].upper()}{str(error)[1:]}.", named)
    places = list(_places_of_link(collector.engine.state, link))
    index = PortFindings(health.findings, [own for side in link.ends for own in (side.node, side.switch, side.guid)])
    rows, ids = [port_row(place, index, now) for place in places], index.ids(places)
    shown = places if is_cable else places[:1]
    standings: list[Standing] = [row["standing"] for row in rows[: len(shown)]]
    seen = [own for own in standings if own != "not seen"]
    return {
        "name": link.name if is_cable else link.ends[0].name,
        "fabric": link.fabric,
        "standing": worst(seen, "sound" if seen else "not seen"),
        "remarks": link.blind_spots,
        "ends": link.ends,
        "findings": told_list([finding for finding in health.findings if finding.id in ids]),
        "ports": rows,
        "plots": plots(collector, {place.link.from_ or "": [place] for place in shown}),
    }
