"""A simulated lossless fabric, for the demo and for scoring. It shares no logic with the diagnosis."""

from netmon.sim.busy import busy_scenario
from netmon.sim.cluster import Cluster
from netmon.sim.faults import KINDS, Cause
from netmon.sim.scenarios import Scenario, Traits, Truth, scenario

__all__ = ["KINDS", "Cause", "Cluster", "Scenario", "Traits", "Truth", "busy_scenario", "scenario"]
