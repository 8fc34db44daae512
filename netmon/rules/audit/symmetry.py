"""Missing and misplaced cables, going by the fabric's own pattern. Where a plan covers them, the plan decides."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from netmon.base.hostlists import brief
from netmon.base.units import count_text
from netmon.model.health import Finding, Link, LinkEnd
from netmon.model.kinds import KINDS
from netmon.rules.audit.survey import Survey
from netmon.rules.fabric.cable_findings import cable_finding, port_text, some, swap_finding
from netmon.rules.registry import audit_rule
from netmon.topology.graph import End, Topology
from netmon.topology.rail_check import Lacking
from netmon.topology.uplink_check import Odd

_OR_PLAN = "If it was built so, give the plan with --plan."


@audit_rule
def missing_rails(survey: Survey) -> Iterator[Finding]:
    """The nodes that lack the same adapter on the same leaf share a finding, since that leaf may be off."""
    topology = survey.topology
    alike: dict[tuple[str, str | None], list[Lacking]] = defaultdict(list)
    for own in survey.rails.lacking:
        leaf_ends = (topology.peer(adapter.end) for adapter in topology.adapters_of(own.node))
        if not all(survey.is_planned(end) for end in leaf_ends if end):
            alike[own.device, own.home].append(own)
    for (device, home), group in alike.items():
        leaf = LinkEnd(switch=topology.switches[home].name, guid=home) if home else None
        nodes = sorted({own.node for own in group})
        where = f"like nodes have one to {leaf.label}" if leaf else "like nodes have one, and no leaf is seen for it"
        yield Finding(
            id=f"link_missing:{nodes[0]}/{device}",
            kind="link_missing",
            severity="warning",
            links=[Link.between(LinkEnd(node=own.node, device=device, port=own.port), leaf) for own in group],
            nodes=nodes,
            affected=nodes,
            summary=f"{device} of {brief(nodes)} has no link, where {where}",
            next_step=f"{KINDS['link_missing'].action} ibstat on the node shows the adapter's state. {_OR_PLAN}",
        )


@audit_rule
def odd_uplinks(survey: Survey) -> Iterator[Finding]:
    topology = survey.topology
    odd = [own for own in survey.uplinks.odd if not all(map(survey.is_planned, topology.uplinks(own.switch)))]
    waiting: dict[tuple[str, str], list[End]] = defaultdict(list)  # The key says where a cable is, and should be.
    for own in odd:
        surplus = [(guid, end) for guid, count in own.surplus.items() for end in _suspects(topology, own, guid)[:count]]
        lacking = list(own.lacking.elements())
        for (found, end), home in zip(surplus, lacking, strict=False):
            if mates := waiting[home, found]:
                yield swap_finding(topology, mates.pop(), end, "going by the other switches' uplinks")
            else:
                waiting[found, home].append(end)
        if rest := lacking[len(surplus) :]:
            yield _missing_uplinks(topology, own, rest)
    for (_, home), ends in waiting.items():
        for end in ends:
            name = topology.switches[home].name
            summary = f"{topology.link(end).label} belongs on {name}, going by the other switches' uplinks"
            step = f"Move the cable at {port_text(topology, topology.peer(end) or end)} to {name}. {_OR_PLAN}"
            yield cable_finding(topology, "miscabled", [end], summary, step)


def _suspects(topology: Topology, own: Odd, parent: str) -> list[End]:
    """Returns a switch's ports to one above. First come those on which the fewest other switches lead there."""

    def leads_there(guid: str, port: int) -> bool:
        return (far := topology.peer(End(guid, port))) is not None and far.guid == parent

    below = {far.guid for far in topology.peers(parent).values()}
    ends = [end for end in topology.uplinks(own.switch) if leads_there(*end)]
    return sorted(ends, key=lambda end: sum(leads_there(guid, end.port) for guid in below))


def _missing_uplinks(topology: Topology, own: Odd, parents: list[str]) -> Finding:
    def whole(guid: str) -> LinkEnd:
        return LinkEnd(switch=topology.switches[guid].name, guid=guid)

    name = topology.switches[own.switch].name
    counts = [f"{count} to {whole(guid).label}" for guid, count in Counter(parents).items()]
    adapters = (topology.adapters.get(far.guid) for far in topology.peers(own.switch).values())
    return Finding(
        id=f"link_missing:{own.switch}",
        kind="link_missing",
        severity="warning",
        links=[Link.between(whole(own.switch), whole(guid)) for guid in parents],
        affected=sorted({adapter.node for adapter in adapters if adapter and adapter.node}),
        summary=f"{name} lacks {count_text(len(parents), 'uplink')} that its peers have: {some(counts)}",
        evidence={"uplinks": len(topology.uplinks(own.switch)), "usual_uplinks": own.usual.total()},
        next_step=f"`iblinkinfo --down` lists the ports with no link. {KINDS['link_missing'].action} {_OR_PLAN}",
    )
