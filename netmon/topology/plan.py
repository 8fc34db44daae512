"""A cabling plan: the cables that a fabric should have, under the names that the plan's author gave."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from netmon.topology.graph import End, Topology


class PlannedEnd(NamedTuple):
    device: str  # This is a switch or a node.
    port: str  # This is a switch port's label or number, or a node's adapter.
    # Only a plan that is itself a topology has these two.
    end: End | None = None
    is_switch: bool | None = None

    @property
    def label(self) -> str:
        return f"{self.device}/{self.port}" if self.port else self.device


class PlannedCable(NamedTuple):
    a: PlannedEnd
    b: PlannedEnd
    origin: str = ""  # This says where the plan has it, such as "line 12".
    rate_gbps: float | None = None


class Plan(NamedTuple):
    name: str
    cables: list[PlannedCable]
    adapter_names: Mapping[str, str]  # A plan may number a node's ports. This has the adapter of each number.


def cables_of(topology: Topology) -> list[PlannedCable]:
    """Returns a known-good topology as a plan's cables."""

    def planned(end: End) -> PlannedEnd:
        if switch := topology.switches.get(end.guid):
            return PlannedEnd(switch.name, str(end.port), end, True)
        adapter = topology.adapters[end.guid]
        return PlannedEnd(adapter.node or end.guid, f"{adapter.device or ''}/{end.port}".lstrip("/"), end, False)

    return [PlannedCable(planned(cable.a), planned(cable.b), "", cable.rate_gbps) for cable in topology.cables]
