"""The one registry of rules. A rule registers itself with a decorator from here, and its module is listed below."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from netmon.model.health import Finding
    from netmon.rules.audit.survey import Survey
    from netmon.rules.merges.scene import Scene
    from netmon.state.columns import Array
    from netmon.state.fabric import Fabric
    from netmon.state.nodes import Node
    from netmon.state.state import State
    from netmon.topology.graph import End, Topology

    # Given some rows of the port columns, a screen says which of them are worth a rule's look.
    Screen = Callable[[State, Array], Array]
    NodeRule = Callable[[State, Node], Iterable[Finding]]
    CableRule = Callable[[State, Fabric, End], Iterable[Finding]]
    TopologyRule = Callable[[Topology], Iterable[Finding]]
    ClusterRule = Callable[[State, float], Iterable[Finding]]
    TrafficRule = Callable[[State, Fabric, float], Iterable[Finding]]
    AuditRule = Callable[[Survey], Iterable[Finding]]
    Merge = Callable[[Scene, list[Finding]], list[Finding]]

# Merges run in this order. The order of the other rules does not matter.
MODULES = (
    "links.host_links",
    "links.port_count",
    "links.switch_links",
    "links.timeouts",
    "links.interfaces",
    "links.marginal",
    "node.gpus",
    "node.throttling",
    "node.pcie",
    "node.rails",
    "node.blind_spots",
    "fabric.cabling",
    "fabric.rails",
    "fabric.firmware",
    "fabric.senders",
    "fabric.managers",
    "fabric.routing",
    "congestion.findings",
    "merges.switches",
    "merges.nodes",
    "merges.behind_cables",
    "merges.alike",
    "merges.marginal",
    "merges.unread",
    "merges.many_nodes",
    "jobs.findings",
)
# Only `netmon audit` loads these.
AUDIT_MODULES = ("audit.plan", "audit.symmetry", "audit.rates", "audit.totals", "audit.devices")
F = TypeVar("F")


@dataclass
class Rules:
    node: list[NodeRule] = field(default_factory=list)
    host_screens: list[Screen] = field(default_factory=list)
    cable: list[CableRule] = field(default_factory=list)
    switch_screens: list[Screen] = field(default_factory=list)
    topology: list[TopologyRule] = field(default_factory=list)
    cluster: list[ClusterRule] = field(default_factory=list)
    traffic: list[TrafficRule] = field(default_factory=list)
    audit: list[AuditRule] = field(default_factory=list)
    merges: list[Merge] = field(default_factory=list)


_RULES = Rules()


@cache
def rules() -> Rules:
    names = [importlib.import_module(f"netmon.rules.{name}").__name__ for name in MODULES]
    _RULES.merges.sort(key=lambda merge: names.index(merge.__module__))
    return _RULES


def audit_rules() -> list[AuditRule]:
    for name in AUDIT_MODULES:
        importlib.import_module(f"netmon.rules.{name}")
    return _RULES.audit


def _adding_to(registered: list[F]) -> Callable[[F], F]:
    def register(rule: F) -> F:
        registered.append(rule)
        return rule

    return register


# A node rule runs after a node's report if more than its counters changed, if the node has a finding, if a screen picks
# one of its ports, and otherwise once a minute.
node_rule = _adding_to(_RULES.node)
host_screen = _adding_to(_RULES.host_screens)
# A cable rule gets one switch port of a cable, after a sweep, if the cable has a finding or a screen picks the port.
cable_rule = _adding_to(_RULES.cable)
switch_screen = _adding_to(_RULES.switch_screens)
# A topology rule runs once for each new topology.
topology_rule = _adding_to(_RULES.topology)
# A cluster rule runs at every assessment, on the collector's event loop, so it must be quick.
cluster_rule = _adding_to(_RULES.cluster)
# A traffic rule runs while ports of a fabric wait. It may be slow, since the collector gives it a snapshot in a worker.
traffic_rule = _adding_to(_RULES.traffic)
# An audit rule runs once in `netmon audit`, on one fabric, and adds to the findings of all the other rules.
audit_rule = _adding_to(_RULES.audit)
# A merge gets all findings, and makes one of those that have one cause.
merge = _adding_to(_RULES.merges)
