"""NVLink domains that span nodes, such as the racks of GB200 NVL72."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Struct

from netmon.base.hostlists import brief
from netmon.base.text import natural_key

_NAMED_RACKS = 4


class Rack(Struct):
    nvlink_domain: str  # This is the clique of its GPUs.
    nodes: list[str]


class RacksDocument(Struct):
    racks: list[Rack]  # Those under the same leaves are next to each other.
    other_nodes: list[str]  # These have GPUs, and are in no domain.


def racks_of(domains: Mapping[str, str | None]) -> list[Rack]:
    """Groups nodes by their domains, in the order of their names. A node without one is left out."""
    nodes = defaultdict(list)
    for name in sorted((name for name in domains if domains[name]), key=natural_key):
        nodes[str(domains[name])].append(name)
    return [Rack(*entry) for entry in nodes.items()]


def racks_text(racks: Sequence[Rack]) -> str:
    """Returns a phrase such as `2 NVLink domains (gpu[01-03]; gpu19)`."""
    if len(racks) == 1:
        return f"one NVLink domain ({brief(racks[0].nodes)})"
    named = [brief(rack.nodes) for rack in racks[:_NAMED_RACKS]]
    rest = [f"{len(racks) - _NAMED_RACKS} more"] * (len(racks) > _NAMED_RACKS)
    return f"{len(racks)} NVLink domains ({'; '.join(named + rest)})"
