"""Works out which fabric a new topology belongs to, and what it changes. This is slow, and reads no live state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from netmon.model.health import Finding
from netmon.model.report import DEFAULT_FABRIC
from netmon.model.roster import LostEnd
from netmon.rules.registry import rules
from netmon.state.fabric import NO_TOPOLOGY, lost_cables
from netmon.state.state import UNNAMED_PREFIX
from netmon.topology.graph import Topology

Cabling = tuple[Topology, list[LostEnd]]


class Filing(NamedTuple):
    fabric: str
    renamed: list[str]  # These fabrics had the same switches, and give way to this one.
    topology: Topology
    lost: list[LostEnd]
    findings: list[Finding]
    remark: str | None  # This tells the sender that the topology did not simply replace the last of its name.


def file_topology(topology: Topology, name: str | None, known: Mapping[str, Cabling]) -> Filing:
    """A subnet is known by its switches' GUIDs, so one never replaces another, whatever name it comes under."""
    subnets = {own: old for own, (old, _) in known.items() if old.has_ports and old.switches}
    is_subnet = topology.has_ports and bool(topology.switches)
    same = [own for own, old in subnets.items() if is_subnet and not old.switches.keys().isdisjoint(topology.switches)]
    target, remark = name or (same[0] if same else DEFAULT_FABRIC), None
    if is_subnet and target in subnets and target not in same:
        taken, target = target, same[0] if same else UNNAMED_PREFIX + min(topology.switches).removeprefix("0x")
        remark = f"the fabric {taken} is another subnet, so this one is kept as {target}"
    elif renamed := [own for own in same if own != target]:
        remark = f"the fabric {', '.join(renamed)} had the same switches, and is now called {target}"
    before, lost_before = known.get(target if target in same or not same else same[0], (NO_TOPOLOGY, []))
    if not remark and before.switches and before.has_ports != topology.has_ports:
        # Slurm's topology.conf has no GUIDs, so it may be of another subnet.
        remark = f"this replaces the {before.source} topology of {target}; another subnet needs its own --fabric"
    findings = [finding for rule in rules().topology for finding in rule(topology)]
    renamed = [own for own in same if own != target]
    return Filing(target, renamed, topology, lost_cables(before, lost_before, topology), findings, remark)
