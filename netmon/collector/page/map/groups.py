"""Sorts a fabric's devices into groups that each fit on a screen: pods, leaves with their nodes, and runs of names."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from netmon.collector.page.map.turns import Turns
from netmon.state.columns import Array

NODE_TIER, NO_TIER = -1, 99  # A switch has no tier if a sweep reads it and no topology shows it.
MAX_ROW = 64
_MAX_GROUPS = 36


@dataclass(eq=False)
class Group:
    kind: str  # It is fabric, pod, leaves, rack, tier or other. A plus sign follows for each level of runs of these.
    members: Array  # These are the devices' numbers, in order.
    children: list[Group] = field(default_factory=list)


class _Sets:
    def __init__(self) -> None:
        self._parents: dict[int, int] = {}

    def find(self, item: int) -> int:
        while (parent := self._parents.get(item, item)) != item:
            self._parents[item] = item = self._parents.get(parent, parent)
        return item

    def join(self, one: int, other: int) -> None:
        self._parents[self.find(one)] = self.find(other)


def _joined(kind: str, children: list[Group]) -> Group:
    return Group(kind, np.sort(np.concatenate([child.members for child in children])), children)


def _folded(groups: list[Group]) -> list[Group]:
    """Returns the groups, or runs of them if there are too many for one row."""
    if len(groups) <= _MAX_GROUPS:
        return groups
    size = 1 << math.ceil(math.log2(len(groups)) / 2)
    runs = (groups[start : start + size] for start in range(0, len(groups), size))
    return _folded([_joined(f"{run[0].kind}+", _folded(run)) for run in runs])


def _group(kind: str, devices: Iterable[int], tiers: Array) -> Group:
    group = Group(kind, np.array(sorted(devices), np.intp))
    rows = [group.members[tiers[group.members] == tier] for tier in np.unique(tiers[group.members])]
    for row in rows if max(map(len, rows)) > MAX_ROW else ():
        group.children += _folded([Group("run", row[at : at + MAX_ROW]) for at in range(0, len(row), MAX_ROW)])
    return group


async def _leaves_with_nodes(tiers: Array, low: Array, high: Array, turns: Turns) -> dict[int, list[int]]:
    """Joins the leaves that share most of their nodes, as rails do. One cable in the wrong place joins nothing."""
    is_down = (tiers[low] == NODE_TIER) & (tiers[high] == 0)
    sizes, leaves_of = np.bincount(high[is_down], minlength=len(tiers)).tolist(), defaultdict(list)
    for node, leaf in zip(low[is_down].tolist(), high[is_down].tolist(), strict=True):
        leaves_of[node].append(leaf)
    await turns.give_way()
    sets, shared = _Sets(), Counter(pair for leaves in leaves_of.values() for pair in pairwise(leaves))
    for (one, other), count in shared.items():
        if 2 * count > max(sizes[one], sizes[other]):
            sets.join(one, other)
    await turns.give_way()
    heads = {leaf: sets.find(leaf) for leaf in np.flatnonzero(tiers == 0).tolist()}
    units: dict[int, list[int]] = defaultdict(list)
    for node, leaves in leaves_of.items():
        units[sorted(map(heads.__getitem__, leaves))[len(leaves) // 2]].append(node)
    for leaf, head in heads.items():
        units[head].append(leaf)
    return units


async def group_devices(tiers: Array, low: Array, high: Array, racks: Sequence[list[int]], turns: Turns) -> Group:
    """`low` and `high` are the ends of the cables. `racks` hold nodes with no cable that share an NVLink domain."""
    units, sets = await _leaves_with_nodes(tiers, low, high, turns), _Sets()
    head_of = np.arange(len(tiers))
    for head, devices in units.items():
        head_of[devices] = head
    await turns.give_way()
    # A pod is what can be reached without going through a core switch.
    is_up = (tiers[low] == 0) & (tiers[high] == 1)
    for pair in np.unique(head_of[low[is_up]] * len(tiers) + high[is_up]).tolist():
        sets.join(*divmod(pair, len(tiers)))
    pods: dict[int, list[Group]] = defaultdict(list)
    for head, devices in units.items():
        await turns.give_way()
        pods[sets.find(head)].append(_group("leaves", devices, tiers))
    spines = defaultdict(list)
    for spine in np.flatnonzero(tiers == 1).tolist():
        spines[sets.find(spine)].append(spine)

    def below(head: int) -> list[Group]:
        return _folded(pods[head]) + ([_group("tier", spines[head], tiers)] if head in spines else [])

    if len(pods) > 1 and (tiers == 2).any():
        children = _folded([_joined("pod", below(head)) for head in pods])
    else:
        children = _folded([unit for pod in pods.values() for unit in pod])
    children += _folded([_group("rack", nodes, tiers) for nodes in racks])
    is_left = np.ones(len(tiers), bool)
    for child in children:
        is_left[child.members] = False
    for tier in np.unique(tiers[is_left]).tolist():
        devices = np.flatnonzero(is_left & (tiers == tier)).tolist()
        children.append(_group("other" if tier == NODE_TIER else "tier", devices, tiers))
    if len(children) == 1:
        children = children[0].children
    return Group("fabric", np.arange(len(tiers)), children)
