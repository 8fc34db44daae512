"""Like faults that begin together, on many nodes, on one switch or along a rail, have one cause."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from netmon.base.hostlists import brief
from netmon.base.units import count_text
from netmon.model.health import Facts, Finding
from netmon.model.kinds import KINDS
from netmon.rules.merges.scene import TOGETHER_SECONDS, Scene, joined, sides_of, without
from netmon.rules.registry import merge

_FEW, _MANY = 3, 8  # Below _MANY, they must also be half of all that could have failed.
_TOO_MANY_TO_LIST = 32  # More than this are merged even if they began apart, as in a rolling upgrade.


class _Place(NamedTuple):
    """Something that several findings may share."""

    id: str
    least: int
    describe: Callable[[Sequence[Finding]], dict[str, object]]
    is_rolling: bool = False


def _enough_of(count: int) -> int:
    return min(_MANY, max(_FEW, (count + 1) // 2))


def _rail(finding: Finding) -> Iterator[_Place]:
    devices = {side.device for side in sides_of(finding) if side.node}
    if len(devices) != 1 or (device := devices.pop()) is None:
        return

    def describe(members: Sequence[Finding]) -> dict[str, object]:
        names = sorted(name for member in members for name in member.switches or ())
        guids = [guid for member in members for guid in member.facts.switch_guids]
        return {
            "switches": names,
            "summary": f"The rail of {device} has lost {len(names)} switches: {brief(names)}",
            "evidence": Facts(switch_guids=guids).beside(device=device),
            "next_step": "Check the power of these switches, which may share a rack or a feed.",
        }

    yield _Place(f"switch_down:rail/{device}@{finding.fabric}", 2, describe)


def _switches(scene: Scene, finding: Finding) -> Iterator[_Place]:
    for side in sides_of(finding):
        if switch := scene.state.switches.by_guid.get(side.guid or ""):

            def describe(members: Sequence[Finding], name: str | None = side.switch) -> dict[str, object]:
                return {
                    "switches": [name],
                    "summary": f"{len(members)} links of {name} have the same fault. One example: {members[0].summary}",
                    "evidence": {"cables": len(members), "example": members[0].evidence},
                    "next_step": f"Read the log of {name}, and check its power. So many cables do not fail at once.",
                }

            name = finding.id.partition(":")[0]  # A bounce is told from a fault by its id.
            yield _Place(f"{name}:{switch.guid}/{finding.kind}", _enough_of(len(switch.rows)), describe)


def _same_part(scene: Scene, finding: Finding, part: str) -> _Place:
    def describe(members: Sequence[Finding]) -> dict[str, object]:
        step = (
            "Look for what these nodes share: a switch, a rail, the subnet manager, or a change of driver or firmware."
        )
        return {
            "summary": _on_nodes(members),
            "evidence": Facts(part=part, role=finding.facts.role).beside(example=members[0].evidence),
            "next_step": step if members[0].nodes else members[0].next_step,
        }

    least = _enough_of(len(scene.state.nodes)) if finding.nodes else 2
    return _Place(
        f"{finding.id.partition(':')[0]}:*/{part}/{finding.kind}@{finding.fabric or ''}", least, describe, True
    )


def _inside_nodes(finding: Finding) -> _Place:
    def describe(members: Sequence[Finding]) -> dict[str, object]:
        return {"summary": _on_nodes(members), "evidence": {"example": members[0].evidence}}

    return _Place(f"{finding.kind}:*/{finding.severity}", _MANY, describe, True)


def _on_nodes(members: Sequence[Finding]) -> str:
    names = {name for member in members for name in member.affected}
    have = "has" if len(names) == 1 else "have"
    return f"{count_text(len(names), 'node')} {have} this fault ({brief(names)}): {members[0].summary}"


def _places(scene: Scene, finding: Finding) -> Iterator[_Place]:
    if finding.kind == "switch_down":
        yield from _rail(finding)
        return
    if KINDS[finding.kind].scope == "node":
        yield _inside_nodes(finding)
        return
    if KINDS[finding.kind].is_link_loss and len(finding.links) == 1:
        yield from _switches(scene, finding)
    if part := finding.facts.part:
        yield _same_part(scene, finding, part)


@merge
def alike(scene: Scene, findings: list[Finding]) -> list[Finding]:
    places, by_place = {}, defaultdict(list)
    for finding in findings:
        if KINDS[finding.kind].scope in ("link", "node"):
            for place in _places(scene, finding):
                places[place.id] = place
                by_place[place.id].append(finding)
    taken: dict[str, Finding] = {}
    found = []
    for place_id in sorted(by_place, key=lambda key: (key not in scene.opened_at, -len(by_place[key]), "*" in key)):
        candidates = [finding for finding in by_place[place_id] if finding.id not in taken]
        if members := _together(scene, places[place_id], candidates):
            taken |= {member.id: member for member in members}
            members.sort(key=lambda member: member.id)
            found.append(joined(members, id=place_id, **places[place_id].describe(members)))
    return without(findings, taken.values()) + found


def _places_in(run: Sequence[Finding]) -> int:
    """Counts the nodes that have a fault, or else the findings. One node's eight GPUs are not eight nodes."""
    return len({tuple(finding.nodes) or finding.id for finding in run})


def _together(scene: Scene, place: _Place, candidates: Sequence[Finding]) -> list[Finding]:
    """Returns those that began with enough others. They stay together, so that repairing most of them pages nobody."""
    before = scene.opened(place.id)
    if len(candidates) < place.least and not before:
        return []
    known = {*before.links, *(() if before.links else before.affected)} if before else set()
    runs: list[list[Finding]] = []
    for finding in sorted(candidates, key=scene.since):
        if runs and scene.since(finding) - scene.since(runs[-1][-1]) <= TOGETHER_SECONDS:
            runs[-1].append(finding)
        else:
            runs.append([finding])
    members = [
        finding
        for run in runs
        if _places_in(run) >= place.least or any(not known.isdisjoint(own.links or own.affected) for own in run)
        for finding in run
    ]
    return list(candidates) if place.is_rolling and len(candidates) - len(members) > _TOO_MANY_TO_LIST else members
