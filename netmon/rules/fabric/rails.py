"""Host cables that are on the wrong rail, going by the node's neighbours."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from netmon.model.health import Finding
from netmon.rules.fabric.cable_findings import cable_finding, port_text, swap_finding
from netmon.rules.registry import topology_rule
from netmon.topology.graph import Topology
from netmon.topology.rail_check import Misplaced, check_rails

_OR_NAMES = "If the cables are right, check whether the node names its adapters in another order than its neighbours."


@topology_rule
def miscabled_rails(topology: Topology) -> Iterator[Finding]:
    """A node that has renumbered its adapters looks the same, so these page nobody. An audit makes them warnings."""
    found = check_rails(topology)
    for pair in found.swaps:
        first, second = (own.adapter.end for own in pair)
        finding = swap_finding(topology, first, second, "going by the rails")
        finding.next_step += f" {_OR_NAMES}"
        yield replace(finding, severity="info")
    for stray in found.strays:
        yield replace(_stray(topology, stray), severity="info")


def _stray(topology: Topology, stray: Misplaced) -> Finding:
    start = stray.adapter.end
    home = topology.switches[stray.home].name if stray.home else "a leaf of its own rail"
    summary = f"{topology.link(start).label} is on another rail's leaf, and belongs on {home}"
    step = f"Move the cable at {port_text(topology, topology.peer(start) or start)} to {home}. {_OR_NAMES}"
    return cable_finding(topology, "miscabled", [start], summary, step)
