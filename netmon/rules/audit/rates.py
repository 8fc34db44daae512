"""Cables that are narrower or slower than their plan, or than their like, in one look at the topology."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from netmon.model.health import Finding
from netmon.model.kinds import KINDS
from netmon.rules.audit.survey import Survey
from netmon.rules.fabric.cable_findings import cable_finding, port_text
from netmon.rules.registry import audit_rule
from netmon.topology.graph import Cable, End, Topology
from netmon.topology.rail_check import name_stem, slot_of

Expected = tuple[float, str]  # This is a rate, and the words that stand before it in "where the plan says 400".


@audit_rule
def slow_cables(survey: Survey) -> Iterator[Finding]:
    topology, planned = survey.topology, _planned_rates(survey)
    cables = [_from_below(topology, cable) for cable in topology.cables if cable.rate_gbps]
    top_gbps: dict[str, float] = defaultdict(float)
    for cable in cables:
        for end in (cable.a, cable.b):
            top_gbps[end.guid] = max(top_gbps[end.guid], cable.rate_gbps or 0.0)
    groups = [(cable, list(_groups(topology, cable, top_gbps))) for cable in cables]
    rates: dict[object, Counter[float]] = defaultdict(Counter)
    for cable, keys in groups:
        for key, _ in keys:
            rates[key][cable.rate_gbps or 0.0] += 1
    for cable, keys in groups:
        rate_gbps = cable.rate_gbps or 0.0
        alike = [(_usual_gbps(rates[key]), words) for key, words in keys]
        alike += [(4 * rate_gbps, "four lanes would give")] if _has_lost_lanes(cable) else []
        expected_gbps, words = planned.get(cable.a) or max(alike, key=lambda own: own[0], default=(0.0, ""))
        if rate_gbps < 0.9 * expected_gbps:
            summary = (
                f"{topology.link(cable.a).label} runs at {rate_gbps:g} Gb/s ({cable.lanes}X {cable.speed}), "
                f"where {words} {expected_gbps:g}"
            )
            step = f"{KINDS['link_degraded'].action} It ends at {port_text(topology, cable.b)}."
            figures = {"rate_gbps": rate_gbps, "expected_gbps": expected_gbps, "lanes": cable.lanes}
            yield cable_finding(topology, "link_degraded", [cable.a], summary, step, **figures)


def _planned_rates(survey: Survey) -> dict[End, Expected]:
    """A known-good topology may itself have had a cable on one lane, which is no reason to pass it."""
    right = survey.comparison.right if survey.comparison else []
    ends = ((end, own.cable.rate_gbps) for own in right for end in (own.near.place.end, own.far.place.end) if end)
    return {
        end: (rate_gbps, "the plan says")
        for end, rate_gbps in ends
        if rate_gbps and (cable := survey.topology.cable(end)) and not _has_lost_lanes(cable)
    }


def _has_lost_lanes(cable: Cable) -> bool:
    """No cable is built to use one lane, except in an XDR fabric, where each plane has one lane of every cable."""
    return cable.lanes == 1 and cable.speed != "XDR"


def _from_below(topology: Topology, cable: Cable) -> Cable:
    is_from_above = topology.facing(cable.a) in ("down", "host", "router")
    return Cable(cable.b, cable.a, cable.lanes, cable.speed) if is_from_above else cable


def _groups(topology: Topology, cable: Cable, top_gbps: dict[str, float]) -> Iterator[tuple[object, str]]:
    """Yields the sets of cables that should run at this one's rate. Old and new hardware may share a switch."""
    adapter, is_uplink = topology.adapters.get(cable.a.guid), topology.facing(cable.a) == "up"
    if adapter and adapter.node:
        slots = frozenset(map(slot_of, topology.adapters_of(adapter.node)))
        key = cable.b.guid, name_stem(adapter.node), slots, slot_of(adapter)
        yield key, "the same adapter of like nodes on its switch runs at"
    elif adapter:  # A description that nobody has set names the adapter's model.
        yield (cable.b.guid, adapter.description), "like adapters on its switch run at"
    elif cable.a.guid != cable.b.guid:  # A cable from a switch to itself carries no traffic.
        yield frozenset((cable.a.guid, cable.b.guid)), "its parallel links run at"
        # An older switch slows all of its cables, so the one above must be seen to run faster on some other.
        if is_uplink and (top_gbps[cable.b.guid] > (cable.rate_gbps or 0) or top_gbps[cable.a.guid] == cable.rate_gbps):
            yield cable.a.guid, "its parallel links run at"


def _usual_gbps(rates: Counter[float]) -> float:
    """Returns the highest rate that at least half of the cables reach."""
    return sorted(rates.elements())[rates.total() // 2]
