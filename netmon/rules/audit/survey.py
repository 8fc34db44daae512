"""What the audit's rules judge."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from netmon.model.inventory import Device, Totals
from netmon.model.thresholds import Thresholds
from netmon.topology.graph import End, Topology
from netmon.topology.plan_check import Comparison
from netmon.topology.rail_check import RailCheck, check_rails
from netmon.topology.uplink_check import UplinkCheck, check_uplinks


@dataclass
class Survey:
    """One fabric at one moment."""

    topology: Topology
    limits: Thresholds = field(default_factory=Thresholds)
    name: str | None = None  # A collector's fabrics have names.
    devices: list[Device] = field(default_factory=list)
    totals: dict[End, Totals] = field(default_factory=dict)
    nodes_without_agents: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # Each is a sentence about something that the source lacks.
    comparison: Comparison | None = None

    @cached_property
    def rails(self) -> RailCheck:
        return check_rails(self.topology)

    @cached_property
    def uplinks(self) -> UplinkCheck:
        return check_uplinks(self.topology)

    def is_planned(self, end: End) -> bool:
        """True if a plan says what belongs on this port. The plan then overrules the fabric's own pattern."""
        return self.comparison is not None and end in self.comparison.covered
