"""Compares a fabric's cables with a plan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from netmon.topology.graph import End, Topology
from netmon.topology.plan import Plan, PlannedCable, PlannedEnd
from netmon.topology.plan_names import Names, Place


class Side(NamedTuple):
    planned: PlannedEnd
    place: Place

    @property
    def key(self) -> object:
        return self.place.end or (Names.device_of(self.planned), self.planned.port.lower())


class Wanted(NamedTuple):
    """A planned cable. `near` is the end that is less likely to have been plugged in wrongly: a host's, or a leaf's."""

    near: Side
    far: Side
    cable: PlannedCable


class Stray(NamedTuple):
    """A cable that starts at `start` as planned, and ends at `found` instead of at `wanted.far`."""

    wanted: Wanted
    start: End
    found: End


@dataclass
class Comparison:
    plan: Plan
    names: Names
    right: list[Wanted] = field(default_factory=list)
    swaps: list[tuple[Stray, Stray]] = field(default_factory=list)
    strays: list[Stray] = field(default_factory=list)
    missing: list[Wanted] = field(default_factory=list)
    unknown: list[Wanted] = field(default_factory=list)  # Their names do not say whether they are there.
    contradictory: list[Wanted] = field(default_factory=list)  # The plan gives one of their ports to another cable too.
    covered: set[End] = field(default_factory=set)  # The plan says what belongs on these ports.

    @property
    def wrong_count(self) -> int:
        return 2 * len(self.swaps) + len(self.strays)

    @property
    def checked_count(self) -> int:
        return len(self.right) + self.wrong_count + len(self.missing)

    @property
    def planned_count(self) -> int:
        return self.checked_count + len(self.unknown) + len(self.contradictory)


def compare(topology: Topology, plan: Plan) -> Comparison:
    names = Names(topology, plan)
    result = Comparison(plan, names)
    cables = list(_each_once(topology, plan, names))
    uses = Counter(side.place.end for wanted in cables for side in wanted[:2] if side.place.end)
    strays = []
    for wanted in cables:
        near, far = wanted.near.place.end, wanted.far.place.end
        is_there = near is not None and far is not None and topology.peer(near) == far
        if not is_there and any(uses[end] > 1 for end in (near, far) if end):
            result.contradictory.append(wanted)
        elif stray := _file(topology, wanted, result):
            strays.append(stray)
    _pair(topology, strays, result)
    return result


def _each_once(topology: Topology, plan: Plan, names: Names) -> Iterator[Wanted]:
    """Many plans list a cable from both of its ends."""

    def height(side: Side) -> int:
        switch = topology.switches.get(side.place.owner or "")
        return switch.tier if switch else -1

    seen = set()
    for cable in plan.cables:
        near, far = sorted((Side(end, names.place(end)) for end in (cable.a, cable.b)), key=height)
        if (key := frozenset((near.key, far.key))) not in seen:
            seen.add(key)
            yield Wanted(near, far, cable)


def _fits(names: Names, place: Place, end: End) -> bool:
    return place.end == end if place.end or place.is_absent else place.owner == names.owner_at(end)


def _file(topology: Topology, wanted: Wanted, result: Comparison) -> Stray | None:
    """Adds a cable to its list in the result, unless it leads to the wrong place."""
    names, (near, far, cable) = result.names, wanted
    cabled = [(side, peer) for side in (near, far) if side.place.end and (peer := topology.peer(side.place.end))]
    ends = [side.place.end for side in (near, far) if side.place.end]
    if not cabled:
        (result.missing if ends else result.unknown).append(wanted)
        result.covered.update(ends)
        return None
    side, peer = cabled[0]
    other, start = far if side is near else near, side.place.end
    assert start
    # What is plugged in there may be the planned device under another name, or an adapter that has lost its name.
    is_unnamed = other.place.is_absent and names.owner_at(peer) == peer.guid
    if (is_unnamed or other.place.owner is None) and names.may_be_misnamed(peer):
        result.unknown.append(wanted)
        return None
    result.covered.update(ends)
    if _fits(names, other.place, peer):
        result.right.append(wanted)
        return None
    result.covered.add(peer)
    return Stray(Wanted(side, other, cable), start, peer)


def _pair(topology: Topology, strays: list[Stray], result: Comparison) -> None:
    """Finds the swaps, and the cables that are missing from a port which another cable has taken."""
    # A cable that is wrong for two planned ones is told from its lower end, and the other planned one is missing.
    strays.sort(key=lambda own: topology.switches[own.start.guid].tier if own.start.guid in topology.switches else -1)
    by_end = {end: stray for stray in strays for end in (stray.wanted.far.place.end, stray.start) if end}
    by_owner: dict[str | None, list[Stray]] = {}
    for stray in strays:
        if stray.wanted.far.place.end is None:
            by_owner.setdefault(stray.wanted.far.place.owner, []).append(stray)
    done: set[End] = set()
    told: set[End] = set()
    for stray in strays:
        if stray.start in done:
            continue
        done.add(stray.start)
        rivals = (
            [by_end[stray.found]] if stray.found in by_end else by_owner.get(result.names.owner_at(stray.found), [])
        )
        turned = ((own, _seen_from(topology, own, stray.found)) for own in rivals if own.start not in done)
        for rival, mate in turned:
            if mate and _fits(result.names, stray.wanted.far.place, mate.found):
                done.add(rival.start)
                result.swaps.append((stray, mate))
                break
        else:
            far_end = stray.wanted.far.place.end
            if stray.start in told and not (far_end and topology.peer(far_end)):
                result.missing.append(stray.wanted)
            else:
                result.strays.append(stray)
                told.add(stray.found)


def _seen_from(topology: Topology, stray: Stray, far_end: End) -> Stray | None:
    """Returns the stray cable with `far_end` as its planned far end. Within a tier, either end may have come first."""
    if stray.start != far_end:
        return stray
    near, far, cable = stray.wanted
    found = topology.peer(far.place.end) if far.place.end else None
    return Stray(Wanted(far, near, cable), far.place.end, found) if far.place.end and found else None
