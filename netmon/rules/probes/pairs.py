"""Finds in a matrix of pair rates the nodes that stand out, and the groups that the slow pairs lie between."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence

from netmon.model.scaling import Crossing, PairRate

Split = tuple[list[str], list[str]]


def reference_gbytes_per_s(pairs: Sequence[PairRate]) -> float:
    """Returns the rate of a good pair. It skips the fastest 2%, so that one lucky reading does not set the bar."""
    rates = sorted((pair.gbytes_per_s for pair in pairs), reverse=True)
    return rates[len(rates) // 50] if rates else 0.0


def slow_pairs(pairs: Sequence[PairRate], ratio: float) -> list[PairRate]:
    bar = ratio * reference_gbytes_per_s(pairs)
    return [pair for pair in pairs if pair.gbytes_per_s < bar]


def nodes_of(pairs: Iterable[PairRate]) -> list[str]:
    return list(dict.fromkeys(node for pair in pairs for node in (pair.a, pair.b)))


def slow_nodes(pairs: Sequence[PairRate], ratio: float) -> dict[str, list[int]]:
    """Returns the nodes that are slow with every partner, each with the rails on which it is slow.

    If half the nodes or more are slow, none is returned, since each could as well be alone behind a slow uplink.
    """
    nodes, bar = nodes_of(pairs), ratio * reference_gbytes_per_s(pairs)
    found = defaultdict(list)
    for rail in sorted({pair.rail for pair in pairs}):
        fast = set(nodes_of(pair for pair in pairs if pair.rail == rail and pair.gbytes_per_s >= bar))
        if len(fast) * 2 > len(nodes):
            for node in nodes:
                if node not in fast:
                    found[node].append(rail)
    return dict(found)


def partners_for_suspects(pairs: Sequence[PairRate], ratio: float) -> list[tuple[str, str]]:
    """Pairs each node that has yet to be fast on some rail with the nearest good node that it has not met."""
    nodes, bar = nodes_of(pairs), ratio * reference_gbytes_per_s(pairs)
    rails = {pair.rail for pair in pairs}
    proven = {(node, pair.rail) for pair in pairs if pair.gbytes_per_s >= bar for node in (pair.a, pair.b)}
    good = [node for node in nodes if all((node, rail) in proven for rail in rails)]
    met = {frozenset((pair.a, pair.b)) for pair in pairs}
    chosen = []
    for suspect in [node for node in nodes if node not in good]:
        if free := [node for node in good if frozenset((suspect, node)) not in met]:
            partner = min(free, key=lambda node: abs(nodes.index(node) - nodes.index(suspect)))
            good.remove(partner)
            chosen.append((suspect, partner))
    return chosen


def unexplained(pairs: Sequence[PairRate], ratio: float) -> list[PairRate]:
    """Returns the slow pairs that no slow node accounts for."""
    rails = slow_nodes(pairs, ratio)
    return [p for p in slow_pairs(pairs, ratio) if p.rail not in rails.get(p.a, []) + rails.get(p.b, [])]


def fast_groups(pairs: Sequence[PairRate], ratio: float) -> list[list[str]]:
    """Returns the groups of nodes that are joined by pairs which are fast on every rail, largest first."""
    nodes = nodes_of(pairs)
    apart = {(pair.a, pair.b) for pair in unexplained(pairs, ratio)}
    singled_out = slow_nodes(pairs, ratio)
    group_of = {node: {node} for node in nodes if node not in singled_out}
    for pair in pairs:
        if (pair.a, pair.b) not in apart and pair.a in group_of and pair.b in group_of:
            joined = group_of[pair.a] | group_of[pair.b]
            group_of.update(dict.fromkeys(joined, joined))
    groups = dict.fromkeys(tuple(node for node in nodes if node in group) for group in group_of.values())
    return sorted(map(list, groups), key=len, reverse=True)


def _two_sides(slow: Sequence[PairRate], nodes: Sequence[str]) -> Split | None:
    """Splits the nodes in two so that every slow pair lies across. Returns None unless there is exactly one way."""
    side = {slow[0].a: True} if slow else {}
    for _ in nodes:
        for pair in slow:
            if (pair.a in side) != (pair.b in side):
                known, other = (pair.a, pair.b) if pair.a in side else (pair.b, pair.a)
                side[other] = not side[known]
    if set(side) != set(nodes) or any(side[pair.a] == side[pair.b] for pair in slow):
        return None
    return [node for node in nodes if side[node]], [node for node in nodes if not side[node]]


def splits_to_try(
    pairs: Sequence[PairRate], nodes: Sequence[str], fine_together: Sequence[str] | None, ratio: float
) -> list[Split]:
    """Returns the splits of the nodes across which to look for a bottleneck, likeliest first.

    A wide uplink slows pairs only in the rounds where many of them cross it, or in none. Then the nodes that
    were fine among themselves, against those that were added, are the best guess.
    """
    singled_out = slow_nodes(pairs, ratio)
    nodes = [node for node in nodes if node not in singled_out]
    groups, slow = fast_groups(pairs, ratio), unexplained(pairs, ratio)
    candidates = [_two_sides(slow, nodes)]
    for group in ([groups[0]] if len(groups) > 1 else []) + ([list(fine_together)] if fine_together else []):
        candidates.append(([n for n in nodes if n in group], [n for n in nodes if n not in group]))
    splits: list[Split] = []
    for split in candidates:
        if split and min(map(len, split)) >= 2 and split not in splits and split[::-1] not in splits:
            splits.append(split)
    return splits


def crossing_from(groups: list[list[str]], rates: Sequence[PairRate]) -> Crossing:
    """Returns the crossing on its slowest rail. In `rates`, round 0 is one pair alone and round 1 is all at once."""
    by_rail = defaultdict(list)
    for pair in rates:
        if pair.round == 1:
            by_rail[pair.rail].append(pair.gbytes_per_s)
    rail = min(by_rail, key=lambda rail: statistics.median(by_rail[rail]))
    return Crossing(
        groups=groups,
        rail=rail,
        pairs=len(by_rail[rail]),
        alone_gbytes_per_s=next(pair.gbytes_per_s for pair in rates if pair.round == 0 and pair.rail == rail),
        together_gbytes_per_s=statistics.median(by_rail[rail]),
    )


def is_narrow(crossing: Crossing, pairs: Sequence[PairRate], ratio: float) -> bool:
    """True if the crossing is slow and each group has a fast pair. Without one, its nodes could be at fault."""
    bar = ratio * reference_gbytes_per_s(pairs)
    fast = [pair for pair in pairs if pair.rail == crossing.rail and pair.gbytes_per_s >= bar]
    fast_inside = all(any(pair.a in group and pair.b in group for pair in fast) for group in crossing.groups)
    return fast_inside and crossing.together_gbytes_per_s < bar
