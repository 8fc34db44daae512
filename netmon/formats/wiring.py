"""Collects the nodes and cables that a tool lists, and checks that both ends of each cable agree."""

from __future__ import annotations

from typing import Literal

from netmon.base.errors import InputError
from netmon.formats.inputs import bad_line
from netmon.model.links import LANE_GBPS
from netmon.topology.graph import Adapter, AdapterKind, Cable, End, Switch, Topology

NodeType = Literal["switch", "adapter", "router"]
_PERMISSIVE_LID = 0xFFFF  # A port that has been given no LID may show this one.


class Wiring:
    def __init__(self) -> None:
        self.switches: dict[str, Switch] = {}
        self.adapters: dict[str, Adapter] = {}
        self.contradictions: list[tuple[int, str]] = []
        self._cables: dict[End, Cable] = {}
        self._listed: dict[End, int] = {}  # the line on which a cable was listed from this end

    def add(
        self, number: int, type_: NodeType, end: End, description: str, lid: int | None, node_guid: str | None = None
    ) -> End:
        guid, description = end.guid, description.strip()
        lid = None if lid == _PERMISSIVE_LID else lid
        if guid in (self.adapters if type_ == "switch" else self.switches):
            raise bad_line(number, f"{guid} is both a switch and an adapter")
        if type_ == "switch":
            if guid not in self.switches:
                self.switches[guid] = Switch(guid=guid, description=description, lid=lid or None)
        elif guid not in self.adapters:
            kind: AdapterKind = "router" if type_ == "router" else "host"
            if "Aggregation Node" in description:
                kind = "sharp"
            self.adapters[guid] = Adapter(
                guid=guid, port=end.port, description=description, kind=kind, lid=lid or None, node_guid=node_guid
            )
        elif self.adapters[guid].port != end.port:
            raise bad_line(number, f"two adapter ports have the GUID {guid}")
        return end

    def connect(self, number: int, near: End, far: End, lanes: int | None, speed: str | None) -> None:
        known = self._cables.get(near) or self._cables.get(far)
        if near == far or (known and {known.a, known.b} != {near, far}):
            taken = near if near in self._cables else far
            self.contradictions.append((number, f"port {taken.port} of {taken.guid} already leads somewhere else"))
            return
        self._listed.setdefault(near, number)
        if known is None or (known.speed is None and speed in LANE_GBPS):
            self._cables[near] = self._cables[far] = Cable(near, far, lanes, speed if speed in LANE_GBPS else None)

    def connect_both(self, number: int, near: End, far: End, lanes: int | None, speed: str | None) -> None:
        """Adds a cable from a format that lists it only once."""
        self.connect(number, near, far, lanes, speed)
        self._listed.setdefault(far, number)

    def faults(self) -> list[tuple[int, str]]:
        """Returns the contradictions and gaps, each with its line number.

        Every tool lists a cable from both ends, so a cable that is listed only once shows that text is missing.
        """
        once = [
            (self._listed[cable.a], cable.b)
            for end, cable in self._cables.items()
            if end == cable.a and cable.b not in self._listed
        ]
        if not once:
            return self.contradictions[:3]
        number, far = min(once)
        others = f", nor do the far ends of {len(once) - 1} more links" if len(once) > 1 else ""
        missing = f"port {far.port} of {far.guid} has no line of its own{others}: the text is cut short or filtered"
        return [*self.contradictions[:3], (number, missing)]

    def topology(self, source: str) -> Topology:
        if not self.switches and not self._cables:
            raise InputError("line 1: the text lists no switch and no cable")
        cables = [cable for end, cable in self._cables.items() if end == cable.a]
        gaps = [f"line {number}: {problem}" for number, problem in self.faults()]
        return Topology(source, self.switches.values(), self.adapters.values(), cables, gaps)
