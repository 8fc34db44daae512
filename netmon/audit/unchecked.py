"""Says what an audit could not check, so that a pass claims no more than it should."""

from __future__ import annotations

from collections.abc import Container, Iterator

from netmon.base.units import count_text
from netmon.rules.audit.survey import Survey
from netmon.rules.fabric.cable_findings import some
from netmon.topology.graph import Topology
from netmon.topology.plan_check import Comparison


def doubt(survey: Survey) -> str | None:
    """Returns why finding nothing is not enough to pass."""
    topology, found = survey.topology, survey.comparison
    if topology.gaps:
        return f"The source shows only a part of the fabric: {topology.gaps[0]}"
    # A plan may also hold other networks, and a fabric may have grown beyond its plan.
    if found and 2 * found.checked_count < min(found.planned_count, topology.cable_count):
        return f"Only {found.checked_count} of the plan's {found.planned_count} cables could be checked"
    return None


def sentences(survey: Survey) -> Iterator[str]:
    topology = survey.topology
    if not topology.cable_count:
        yield "No cables are known, so neither their places, their rates nor their earlier errors are checked"
        return
    if topology.gaps:
        yield f"Missing cables are not looked for, since the source shows only a part of the fabric: {topology.gaps[0]}"
    yield from _of_plan(topology, survey.comparison) if survey.comparison else _of_pattern(survey)
    yield from survey.unread
    cables = list(topology.cables)
    if count := sum(not cable.rate_gbps for cable in cables):
        yield f"The width or speed of {count_text(count, 'cable')} is not known"
    if count := sum(end not in survey.totals for cable in cables for end in (cable.a, cable.b)):
        yield f"Errors and discards are not known at {count} of {2 * len(cables)} cable ends"
    switches = sum(device.is_switch for device in survey.devices)
    if switches < len(topology.switches):
        yield f"The firmware of {len(topology.switches) - switches} of {len(topology.switches)} switches is not known"
    adapters = len({adapter.node_guid or adapter.guid for adapter in topology.hosts})
    if (count := adapters - (len(survey.devices) - switches)) > 0:
        yield f"The firmware of {count} of {count_text(adapters, 'adapter')} is not known"


def unrouted_leaves(topology: Topology, routed: Container[str]) -> Iterator[str]:
    """`routed` has the switches whose forwarding tables were judged."""
    leaves = [leaf.guid for leaf in topology.leaves if len(topology.uplinks(leaf.guid)) > 1]
    if count := sum(guid not in routed for guid in leaves):
        yield (
            f"The spread of the routes is not checked on {count} of {len(leaves)} leaves with several uplinks, since "
            "that needs a sweep, or a file's --routes"
        )


def _of_pattern(survey: Survey) -> Iterator[str]:
    topology = survey.topology
    yield (
        "With no plan, cables are judged only by the fabric's own pattern, which does not show a node or a spine that "
        "is absent, or a wrong port on the right switch"
    )
    if count := sum(adapter.node not in survey.rails.nodes for adapter in topology.hosts):
        yield (
            f"The places of {count} of {count_text(len(topology.hosts), 'host cable')} are not checked, since their "
            "nodes have no names, no rails or too few of their like"
        )
    lower = [guid for guid in topology.switches if topology.uplinks(guid)]
    if names := [topology.switches[guid].name for guid in lower if guid not in survey.uplinks.switches]:
        yield f"The uplinks of {some(names)} are not checked, since too few switches are cabled alike"


def _of_plan(topology: Topology, found: Comparison) -> Iterator[str]:
    if found.unknown:
        sides = [side for own in found.unknown for side in (own.near, own.far) if not side.place.end]
        names = [side.planned.device for side in sides if not side.place.owner] or [s.planned.label for s in sides]
        yield (
            f"{len(found.unknown)} of the plan's {found.planned_count} cables are not checked, since the fabric does "
            f"not have these names: {some(list(dict.fromkeys(names)))}"
        )
    if found.contradictory:
        places = [own.cable.origin or own.near.planned.label for own in found.contradictory]
        yield f"{len(places)} planned cables share their ports, and are not checked: {some(places)}"
    if loose := [side.planned.label for own in found.right for side in (own.near, own.far) if not side.place.end]:
        hint = "" if found.names.numbers_fit else ". --hca-map says which adapter each number stands for"
        yield (
            f"For {count_text(len(loose), 'planned cable')} only the device is checked, since the fabric does not know "
            f"the port by that name: {some(loose, 2)}{hint}"
        )
    if pairs := [f"{name} as {topology.switches[guid].name}" for name, guid in found.names.recognised.items()]:
        yield f"These planned switches have other names in the fabric, and were told by their cables: {some(pairs)}"
    unplanned = [
        topology.link(cable.a).label for cable in topology.cables if found.covered.isdisjoint((cable.a, cable.b))
    ]
    if unplanned:
        yield (
            f"{len(unplanned)} of the fabric's {topology.cable_count} cables are not in the plan, and are judged only "
            f"by the fabric's own pattern: {some(unplanned, 2)}"
        )
