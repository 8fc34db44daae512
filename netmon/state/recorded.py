"""What one or more recordings hold, ready to be replayed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from netmon.model.probe import ProbeStatus
from netmon.model.report import Report
from netmon.model.roster import Context
from netmon.model.thresholds import Thresholds
from netmon.topology.graph import Topology
from netmon.topology.routes import Routes


class Placed(NamedTuple):
    """A report and the time of its reading, which is its own `time` unless that is known to be wrong."""

    at: float
    report: Report
    origin: str = ""  # This names its file and line.


class Recorded(NamedTuple):
    name: str
    limits: Thresholds
    topologies: list[tuple[str | None, Topology]]  # Each comes with its fabric's name, if it has one.
    routes: Routes
    contexts: list[Context]
    probes: list[ProbeStatus]
    reports: Iterator[Placed]  # They are in order of time.
