"""Builds and formats the summary that `netmon topology` prints."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec import Struct

from netmon.base import hostlists
from netmon.base.units import count_text
from netmon.formats.port_counters import PortCounters
from netmon.model.counters import FAULT_COUNTERS
from netmon.model.health import Finding, Link
from netmon.rules.audit.rates import slow_cables
from netmon.rules.audit.survey import Survey
from netmon.rules.registry import rules
from netmon.topology.graph import End, Topology
from netmon.topology.routes import Routes


class Leaf(Struct, kw_only=True):
    name: str
    guid: str | None
    nodes: list[str]
    host_links: int | None
    uplinks: int | None
    oversubscription_ratio: float | None
    rail: int | None


class PortErrors(Struct, kw_only=True):
    link: Link
    counters: dict[str, int]


class Summary(Struct, kw_only=True):
    source: str
    switches: int
    adapters: int
    cables: int
    nodes: int
    sharp_nodes: int
    routers: int
    rails: int
    switches_by_tier: list[int]
    cables_by_rate: dict[str, int]
    gaps: list[str]
    findings: list[Finding]
    switches_with_routes: int | None
    ports_with_counters: int | None
    port_errors: list[PortErrors]
    leaves: list[Leaf]


def summarise(topology: Topology, routes: Routes | None, ports: list[PortCounters] | None) -> Summary:
    # A card with two ports counts as one adapter, if the format shows that the ports belong together.
    kinds = Counter(kind for kind, _ in {(a.kind, a.node_guid or a.guid) for a in topology.adapters.values()})
    tiers = Counter(switch.tier for switch in topology.switches.values())
    rates = Counter(f"{c.lanes}x{c.speed}" if c.rate_gbps else "unknown" for c in topology.cables)
    narrow = list(slow_cables(Survey(topology)))
    return Summary(
        source=topology.source,
        switches=len(topology.switches),
        adapters=kinds["host"],
        cables=topology.cable_count,
        nodes=len(topology.nodes),
        sharp_nodes=kinds["sharp"],
        routers=kinds["router"],
        rails=len(set(topology.rails.values())),
        switches_by_tier=[tiers[tier] for tier in range(max(tiers, default=-1) + 1)],
        cables_by_rate=dict(rates.most_common()),
        gaps=topology.gaps,
        findings=[finding for rule in rules().topology for finding in rule(topology)] + narrow,
        switches_with_routes=None if routes is None else len(routes.tables.keys() & topology.switches.keys()),
        ports_with_counters=None if ports is None else len(ports),
        port_errors=_port_errors(topology, ports or []),
        leaves=_leaves(topology),
    )


def _leaves(topology: Topology) -> list[Leaf]:
    nodes = defaultdict(list)
    for node in topology.nodes:
        for switch in topology.leaves_of(node):
            nodes[switch.guid].append(node)
    return [
        Leaf(
            name=leaf.name,
            guid=leaf.guid if topology.has_ports else None,
            nodes=nodes[leaf.guid],
            host_links=len(topology.host_links(leaf.guid)) if topology.has_ports else None,
            uplinks=len(topology.uplinks(leaf.guid)) if topology.has_ports else None,
            oversubscription_ratio=topology.oversubscription(leaf.guid),
            rail=topology.rails.get(leaf.guid),
        )
        for leaf in topology.leaves
    ]


def _port_errors(topology: Topology, ports: list[PortCounters]) -> list[PortErrors]:
    # `ibqueryerrors --counters` names an adapter by its node GUID, and perfquery by its LID.
    by_node = {(a.node_guid, a.port): a.guid for a in topology.adapters.values() if a.node_guid}
    by_lid = {a.lid: a.guid for a in topology.adapters.values()} | {s.lid: s.guid for s in topology.switches.values()}
    found = []
    for port in ports:
        if errors := {name: port.counters[name] for name in FAULT_COUNTERS if port.counters.get(name)}:
            guid = by_node.get((port.guid or "", port.port), port.guid) or (port.lid and by_lid.get(port.lid))
            found.append(PortErrors(link=topology.link(End(guid or f"lid-{port.lid}", port.port)), counters=errors))
    return sorted(found, key=lambda one: -sum(one.counters.values()))


def lines(summary: Summary) -> Iterator[str]:
    if summary.source.startswith("slurm"):
        yield f"{count_text(summary.nodes, 'node')}, from Slurm's topology.conf, which shows no ports or cables"
    else:
        yield f"switches: {summary.switches}   adapters: {summary.adapters}   cables: {summary.cables}"
        yield f"named nodes: {summary.nodes}   SHARP nodes: {summary.sharp_nodes}   routers: {summary.routers}"
        yield "cables: " + (", ".join(f"{count} at {rate}" for rate, count in summary.cables_by_rate.items()) or "none")
        yield f"rails: {summary.rails or 'none found'}"
    if summary.source != "slurm-block":
        yield "switches in each tier, leaves first: " + ", ".join(map(str, summary.switches_by_tier))
    if summary.switches_with_routes is not None:
        yield f"switches with routes: {summary.switches_with_routes} of {summary.switches}"
    yield ""
    yield from _leaf_table(summary)
    for finding in summary.findings:
        yield from ("", f"{finding.severity.upper()}  {finding.summary}", f"  next: {finding.next_step}")
    if summary.ports_with_counters is not None:
        read = count_text(summary.ports_with_counters, "port")
        yield from ("", f"{len(summary.port_errors)} of {read} counted errors since they were last cleared")
        for port in summary.port_errors:
            yield f"  {port.link.label}: " + ", ".join(f"{name} {count}" for name, count in port.counters.items())


def _leaf_table(summary: Summary) -> Iterator[str]:
    """Yields the table of leaves, most oversubscribed first. Leaves with the same cabling share a row."""
    if summary.source.startswith("slurm"):
        yield from (f"{leaf.name}  {hostlists.brief(leaf.nodes)}" for leaf in summary.leaves)
        return
    alike = defaultdict(list)
    for leaf in summary.leaves:
        alike[leaf.oversubscription_ratio or 0.0, leaf.host_links, leaf.uplinks].append(leaf.name)
    yield "leaves  host links  uplinks  oversubscription  names"
    for (ratio, host_links, uplinks), names in sorted(alike.items(), reverse=True):
        shown = ", ".join(names[:2]) + (f" and {len(names) - 2} more" if len(names) > 2 else "")
        yield f"{len(names):6}  {host_links:10}  {uplinks:7}  {f'{ratio:.2f}:1' if ratio else '-':>16}  {shown}"
