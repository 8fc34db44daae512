"""Makes an audit's source from a collector's health and from the snapshot that it gives for a recording."""

from __future__ import annotations

import re
from collections.abc import Iterator

from netmon.audit.unchecked import unrouted_leaves
from netmon.audit.verdict import Source
from netmon.formats.topology import parse_topology
from netmon.model.health import Health
from netmon.model.inventory import Device, Totals
from netmon.model.links import guid_or_text
from netmon.model.report import DEFAULT_FABRIC, HostPort
from netmon.model.roster import Context, KnownCounts
from netmon.rules.audit.survey import Survey
from netmon.state.fabric import NO_TOPOLOGY
from netmon.storage.recording import Snapshot
from netmon.topology.graph import End, Topology


def from_collector(health: Health, snapshot: Snapshot, fabric: str | None) -> Source:
    texts = ({DEFAULT_FABRIC: snapshot.topology} if snapshot.topology else {}) | snapshot.named_topologies
    topologies = {name: parse_topology(text) for name, text in texts.items() if fabric in (None, name)}
    surveys = []
    for name, topology in (topologies or {fabric or DEFAULT_FABRIC: NO_TOPOLOGY}).items():
        survey = Survey(topology, snapshot.thresholds, name)
        _add_nodes(survey, snapshot.context)
        _add_switches(survey, snapshot.context)
        survey.unread = list(_unread(survey, snapshot))
        surveys.append(survey)
    if (ends := 2 * sum(own.cable_count for own in topologies.values())) > snapshot.cable_ends_read:
        unread = f"{ends - snapshot.cable_ends_read} of {ends} cable ends"
        health.blind_spots.append(f"Bit error rates, light and heat are not checked at {unread}.")
    return Source(health, surveys)


def _unread(survey: Survey, snapshot: Snapshot) -> Iterator[str]:
    switches = survey.topology.switches
    if survey.name not in snapshot.managers_read_in:
        yield "The subnet manager is not checked, since no sweep has lately asked for it"
    setups = (own.setup for own in snapshot.context.switches if own.guid in switches and own.setup)
    if count := len(switches) - sum(setup.adaptive_routing is not None for setup in setups):
        yield f"Whether adaptive routing is on is not known for {count} of {len(switches)} switches"
    # Each table's heading names its switch.
    routed = set(re.findall(r"guid (0x\w+)", snapshot.routes or "")) if survey.name in snapshot.managers_read_in else ()
    yield from unrouted_leaves(survey.topology, routed)


def _totals(counts: KnownCounts | None) -> Iterator[tuple[int, Totals]]:
    return ((place, Totals(values)) for place, values in (counts.values.items() if counts else ()))


def _end_of(topology: Topology, node: str, port: HostPort) -> End | None:
    """GUIDs decide, and failing that, names do."""
    if adapter := topology.adapters.get(guid_or_text(port.guid or "")):
        return adapter.end
    return next((own.end for own in topology.adapters_of(node) if f"{own.device}/{own.port}" == port.key), None)


def _add_nodes(survey: Survey, context: Context) -> None:
    topology, seen, devices = survey.topology, {node.name for node in context.nodes}, set()
    for node in context.nodes:
        ends = {place: _end_of(topology, node.name, own.port) for place, own in enumerate(node.ports)}
        for place, own in enumerate(node.ports):
            if (end := ends[place]) or not topology.cable_count:
                devices.add(Device.of_adapter(node.name, own.port))
                seen.add((topology.adapters[end.guid].node or "") if end else "")
        survey.totals |= {end: totals for place, totals in _totals(node.counts) if (end := ends.get(place))}
    survey.devices += sorted(filter(None, devices))
    survey.nodes_without_agents = [name for name in topology.nodes if name not in seen]


def _add_switches(survey: Survey, context: Context) -> None:
    for known in (own for own in context.switches if own.fabric == survey.name):
        ends = dict(enumerate(End(known.guid, port) for port in known.best_gbps))
        survey.totals |= {ends[place]: totals for place, totals in _totals(known.counts) if place in ends}
        switch, setup = survey.topology.switches.get(known.guid), known.setup
        if switch and setup and setup.board_id and setup.firmware:
            survey.devices.append(Device(switch.name, setup.board_id, setup.firmware, is_switch=True))
