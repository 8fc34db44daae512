"""Works out from the topology which tiers the traffic of some nodes crosses, and what rate it can reach."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from netmon.base.units import data_bytes_per_s
from netmon.model.probe import Placement
from netmon.state.fabric import Fabric
from netmon.topology.graph import End

TIERS = ("leaf", "spine", "core")


class Prediction(NamedTuple):
    gbytes_per_s: float  # This is for each adapter, in an even all-to-all along the rails.
    narrow_leaf: str | None  # This is the GUID of the leaf whose uplinks set the rate, or None if host links do.


def _groups(fabric: Fabric, names: Sequence[str]) -> list[list[str]]:
    """Returns the groups of nodes that share their leaves, largest first."""
    groups = defaultdict(list)
    for name in names:
        groups[frozenset(fabric.leaves_of(name))].append(name)
    return [group for _, group in sorted(groups.items(), key=lambda item: (not item[0], -len(item[1])))]


def domain_of(fabric: Fabric, name: str) -> str | None:
    node = fabric.hosts.nodes.get(name)
    return node.nvlink_domain if node else None


def is_placed(fabric: Fabric, name: str) -> bool:
    return bool(fabric.leaves_of(name) or domain_of(fabric, name))


def _racks(fabric: Fabric, names: Sequence[str]) -> list[list[str]]:
    """Returns the groups of nodes that share an NVLink domain, largest first, and then all the others as one."""
    racks = defaultdict(list)
    for name in names:
        racks[domain_of(fabric, name)].append(name)
    return [rack for _, rack in sorted(racks.items(), key=lambda item: (not item[0], -len(item[1])))]


def order_nodes(fabric: Fabric, names: Sequence[str], placement: Placement) -> list[str]:
    groups = _groups(fabric, names)
    if placement == "pack":
        return [name for rack in _racks(fabric, [name for group in groups for name in group]) for name in rack]
    if placement == "spread":
        groups = groups if len(groups) > 1 else _racks(fabric, names)
        return [name for turn in itertools.zip_longest(*groups) for name in turn if name is not None]
    return list(names)


def _rails(fabric: Fabric, names: Sequence[str]) -> list[tuple[str, ...]]:
    """Returns each node's leaf for each rail, or nothing unless every node is in the topology."""
    return list(zip(*(fabric.leaves_of(name) for name in names), strict=False))


def tiers_exercised(fabric: Fabric, names: Sequence[str]) -> list[str] | None:
    rails = _rails(fabric, names)
    if not rails or len(names) < 2:
        return None
    highest = 0
    for leaves in map(set, rails):
        if len(leaves) > 1:
            above = [{parent.guid for parent in fabric.topology.parents(leaf)} for leaf in leaves]
            has_core = any(switch.tier > 1 for switch in fabric.topology.switches.values())
            highest = max(highest, 2 if has_core and not set.intersection(*above) else 1)
    return list(TIERS[: highest + 1])


def _gbytes_per_s(fabric: Fabric, end: End) -> float:
    port, cable = fabric.switches.port(end), fabric.topology.cable(end)
    if cable is None or not cable.rate_gbps or (port and not port.is_up):
        return 0.0
    return data_bytes_per_s(cable.rate_gbps, cable.speed) / 1e9


def predict(fabric: Fabric, names: Sequence[str]) -> Prediction | None:
    """Returns the rate with perfect routes and no other traffic, or None if the topology lacks the cables' rates."""
    rails, topology = _rails(fabric, names), fabric.topology
    if not rails or len(names) < 2 or not topology.has_ports:
        return None
    leaving: dict[str, float] = defaultdict(float)  # This is the traffic that leaves each leaf, counted in adapters.
    for leaves in rails:
        for leaf, count in Counter(leaves).items():
            leaving[leaf] += count * (len(names) - count) / (len(names) - 1)
    asked = set(names)
    own = (
        end
        for leaf in leaving
        for end in topology.host_links(leaf)
        if fabric.node_at(topology.peer(end) or end) in asked
    )
    limits = [Prediction(max((_gbytes_per_s(fabric, end) for end in own), default=0.0), None)]
    for leaf, adapters in leaving.items():
        if adapters and topology.uplinks(leaf):
            limits.append(
                Prediction(sum(_gbytes_per_s(fabric, end) for end in topology.uplinks(leaf)) / adapters, leaf)
            )
    tightest = min(limits, key=lambda limit: limit.gbytes_per_s)
    return tightest if tightest.gbytes_per_s else None


def in_fewer_racks(
    fabric: Fabric, tested: Sequence[str], candidates: Sequence[str], bad_leaves: Collection[str]
) -> list[str] | None:
    """Returns as many nodes in fewer NVLink domains, or in no more if that avoids a bad node or `bad_leaves`.

    A job in one domain does not need the network, so any leaves will do for it.
    """
    known, count = [name for name in candidates if domain_of(fabric, name)], len(tested)
    clear = [name for name in known if set(fabric.leaves_of(name)).isdisjoint(bad_leaves)]
    own, spread = set(tested), len(_racks(fabric, tested))
    must_move = not own <= set(known if spread == 1 else clear)
    if whole := [rack for rack in _racks(fabric, known) if len(rack) >= count]:
        chosen = max(whole, key=lambda rack: len(own.intersection(rack)))[:count]
    else:
        chosen = [name for rack in _racks(fabric, clear) for name in rack][:count]
    racks = len(_racks(fabric, chosen))
    return chosen if len(chosen) == count and (racks < spread or (racks == spread and must_move)) else None


def better_nodes(
    fabric: Fabric, tested: Sequence[str], candidates: Sequence[str], bad_leaves: Collection[str]
) -> list[str] | None:
    """Returns as many nodes under fewer leaves, or under no more leaves if that avoids `bad_leaves` or a bad node."""
    known = [name for name in candidates if fabric.leaves_of(name)]
    clear = [name for name in known if set(fabric.leaves_of(name)).isdisjoint(bad_leaves)]
    spread = len(_groups(fabric, tested))
    for pool in (known, clear):
        chosen = order_nodes(fabric, pool, "pack")[: len(tested)]
        groups = len(_groups(fabric, chosen))
        if len(chosen) < len(tested) or set(chosen) == set(tested):
            continue
        replaces_faulty = not set(tested) <= set(candidates)
        if groups == 1 or (
            pool is clear and (groups < spread or (groups == spread and (bad_leaves or replaces_faulty)))
        ):
            return chosen
    return None
