"""Lists the NVLink domains that the nodes have reported."""

from __future__ import annotations

from collections import defaultdict

from netmon.base.text import natural_key
from netmon.model.racks import Rack, RacksDocument, racks_of
from netmon.state.state import State


def racks_in(state: State) -> RacksDocument:
    by_leaves: dict[frozenset[str], list[Rack]] = defaultdict(list)
    for rack in racks_of({name: node.nvlink_domain for name, node in state.nodes.items()}):
        fabric = state.compute_fabric(rack.nodes[:1])
        by_leaves[frozenset(next(filter(None, map(fabric.leaves_of, rack.nodes)), ()))].append(rack)
    others = [name for name, node in state.nodes.items() if node.gpus and not node.nvlink_domain]
    return RacksDocument([rack for near in by_leaves.values() for rack in near], sorted(others, key=natural_key))
