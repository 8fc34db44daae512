"""Cables that are not where the plan says."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from netmon.base.hostlists import brief
from netmon.base.units import count_text
from netmon.model.health import Finding, Link, LinkEnd
from netmon.model.kinds import KINDS
from netmon.rules.audit.survey import Survey
from netmon.rules.fabric.cable_findings import cable_finding, port_text, some, swap_finding
from netmon.rules.registry import audit_rule
from netmon.topology.graph import Topology
from netmon.topology.plan_check import Comparison, Side, Stray, Wanted

_MANY = 20  # If more cables than this are wrong, and they are most of the plan, the plan is the likelier culprit.


def _link_end(topology: Topology, side: Side) -> LinkEnd:
    """Returns a planned end under the fabric's names, as far as the fabric has it."""
    planned, place = side
    if place.end:
        return topology.link_end(place.end)
    if switch := topology.switches.get(place.owner or ""):
        return LinkEnd(switch=switch.name, guid=switch.guid)
    device, _, port = planned.port.removeprefix(f"{planned.device} ").partition("/")
    if place.owner or planned.is_switch is False:
        return LinkEnd(node=place.owner or planned.device, device=device, port=1 if port in ("1", "P1") else None)
    return LinkEnd(switch=planned.device, device=planned.port or None)


def _text(topology: Topology, side: Side) -> str:
    return port_text(topology, side.place.end) if side.place.end else side.planned.label


def _origin(*cables: Wanted) -> str:
    origins = [own.cable.origin for own in cables if own.cable.origin]
    return f"the plan ({some(origins, 2)})" if origins else "the plan"


@audit_rule
def misplaced(survey: Survey) -> Iterator[Finding]:
    if (found := survey.comparison) is None:
        return
    topology = survey.topology
    if found.wrong_count > max(_MANY, len(found.right)):
        yield _mostly_wrong(topology, found)
        return
    for first, second in found.swaps:
        yield swap_finding(topology, first.start, second.start, f"going by {_origin(first.wanted, second.wanted)}")
    for stray in found.strays:
        step = f"Move the cable end at {port_text(topology, stray.found)} to {_text(topology, stray.wanted.far)}."
        planned = _link_end(topology, stray.wanted.far).label
        yield cable_finding(topology, "miscabled", [stray.start], _stray_text(topology, stray), step, planned=planned)


def _stray_text(topology: Topology, stray: Stray) -> str:
    planned = _link_end(topology, stray.wanted.far).label
    return f"{topology.link(stray.start).label} should lead to {planned}, going by {_origin(stray.wanted)}"


def _mostly_wrong(topology: Topology, found: Comparison) -> Finding:
    strays = [*found.strays, *(own for pair in found.swaps for own in pair)]
    summary = (
        f"{len(strays)} of {found.checked_count} planned cables lead elsewhere, so the plan may be of another fabric "
        f"or number the ports differently. For one, {_stray_text(topology, strays[0])}"
    )
    step = "Check the plan's names and port labels against that cable. --json lists all of them."
    planned = [_link_end(topology, own.wanted.far).label for own in strays]
    return cable_finding(topology, "miscabled", [own.start for own in strays], summary, step, planned=planned)


@audit_rule
def missing(survey: Survey) -> Iterator[Finding]:
    """The cables of devices that are not in the fabric at all share a finding, since those are likely to be off."""
    if survey.comparison is None or survey.topology.gaps:
        return
    topology = survey.topology
    of_absent: dict[str, list[Wanted]] = defaultdict(list)
    for own in survey.comparison.missing:
        if absent := next((side for side in (own.near, own.far) if side.place.owner is None), None):
            of_absent[absent.planned.device].append(own)
        else:
            ends = f"{_text(topology, own.near)} and {_text(topology, own.far)}"
            yield _missing(topology, [own], f"There is no link between {ends}, where {_origin(own)} has one")
    if of_absent:
        cables, names = [own for group in of_absent.values() for own in group], brief(of_absent, 200, "devices")
        port = next(_text(topology, side) for side in cables[0][:2] if side.place.end)
        summary = (
            f"The fabric lacks {names}, and so {count_text(len(cables), 'link')} of {_origin(*cables)}, "
            f"{'at' if len(cables) == 1 else 'such as that at'} {port}"
        )
        yield _missing(topology, cables, summary, sorted(of_absent))


def _missing(topology: Topology, cables: list[Wanted], summary: str, absent: list[str] | None = None) -> Finding:
    links = [Link.between(_link_end(topology, own.near), _link_end(topology, own.far)) for own in cables]
    nodes = sorted({end.node for link in links for end in (link.from_end, link.to_end) if end and end.node})
    return Finding(
        id=f"link_missing:{links[0].label}",
        kind="link_missing",
        severity="warning",
        links=links,
        nodes=nodes,
        affected=nodes,
        summary=summary,
        evidence={"absent_devices": absent} if absent else {},
        next_step=KINDS["link_missing"].action,
    )
