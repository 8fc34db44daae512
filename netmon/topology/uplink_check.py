"""Finds cables between switches that break the fabric's symmetry, with no plan to go by."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from netmon.topology.graph import Topology

Pattern = Counter[str]  # This counts a switch's cables to each switch above it.


class Odd(NamedTuple):
    switch: str
    usual: Pattern
    lacking: Pattern
    surplus: Pattern


@dataclass
class UplinkCheck:
    switches: set[str] = field(default_factory=set)  # These had a pattern to be compared with.
    odd: list[Odd] = field(default_factory=list)


def check_uplinks(topology: Topology) -> UplinkCheck:
    """Compares each switch with its peers: those that share at least half of its switches above, and it of theirs."""
    patterns: dict[str, Pattern] = {}
    by_parents: dict[frozenset[str], list[str]] = defaultdict(list)
    for guid in topology.switches if not topology.gaps else ():
        if pattern := Counter(far.guid for end in topology.uplinks(guid) if (far := topology.peer(end))):
            patterns[guid] = pattern
            by_parents[frozenset(pattern)].append(guid)
    result = UplinkCheck()
    for parents, members in by_parents.items():
        near = (own for other, own in by_parents.items() if 2 * len(parents & other) >= max(len(parents), len(other)))
        peers = [guid for own in near for guid in own]
        if not (usual := _usual([patterns[guid] for guid in peers])):
            continue
        usual_load = median(_load(topology, guid) for guid in peers)
        for guid in members:
            own = Odd(guid, usual, usual - patterns[guid], patterns[guid] - usual)
            twins = sum(patterns[other] == patterns[guid] for other in members) - 1 if own.lacking else 0
            if not (own.lacking and _is_by_design(own, twins, 2 * _load(topology, guid) <= usual_load)):
                result.switches.add(guid)
                result.odd += [own] if own.lacking else []
    return result


def _usual(patterns: list[Pattern]) -> Pattern | None:
    """Returns the commonest count for each switch above, if at least two peers, and half of them, have all of that."""
    usual: Pattern = Counter()
    for parent in sorted(set().union(*patterns)):
        counts = Counter(pattern[parent] for pattern in patterns)
        usual[parent] = max(counts, key=lambda count: (counts[count], -count))
    whole = sum(pattern >= usual for pattern in patterns)
    return +usual if whole >= 2 and 2 * whole >= len(patterns) else None


def _load(topology: Topology, guid: str) -> int:
    return len(topology.host_links(guid)) + len(topology.ports(guid, "down"))


def _is_by_design(own: Odd, twins: int, is_small: bool) -> bool:
    """True for a switch that is built differently: with thinner uplinks, or with another spread of the same number."""
    short, whole = own.lacking.total() - own.surplus.total(), own.usual.total()
    is_thinner_throughout = len(own.usual) > 1 and own.lacking.keys() == own.usual.keys()
    is_much_thinner = 2 * short > whole or (2 * short == whole and is_small)
    # A mistake moves a few cables, and two switches seldom suffer the same one.
    is_spread_otherwise = bool(own.surplus) and (twins > 0 or own.surplus.total() > max(2, whole / 4))
    return is_thinner_throughout or is_much_thinner or is_spread_otherwise
