"""Silences, which lower the findings on a node or link under maintenance to `info` until they expire."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta, Struct

from netmon.model.health import Finding
from netmon.model.report import DEFAULT_FABRIC, FabricName, Name, Text

MAX_SILENCE_SECONDS = 90 * 86400


class SilenceRequest(Struct, kw_only=True):
    nodes: Annotated[list[Name], Meta(max_length=20_000)] = []
    links: Annotated[list[Text], Meta(max_length=1000)] = []  # Either end names a link, such as leaf1/33.
    seconds: Annotated[float, Meta(gt=0, le=MAX_SILENCE_SECONDS)]
    reason: Text = ""
    fabric: FabricName | None = None  # The links are in this fabric. It is needed where two have a switch of one name.


class Silence(Struct, kw_only=True):
    id: str
    nodes: list[str] = []
    links: list[str] = []
    until: float
    reason: str = ""
    fabric: str | None = None

    def covers(self, finding: Finding) -> bool:
        """True if all its links or all its nodes are silenced. So congestion that also hurts other nodes remains."""
        links = finding.links if self.fabric in (None, finding.fabric or DEFAULT_FABRIC) else []
        if links and all(link.from_ in self.links or link.to in self.links for link in links):
            return True
        about = finding.nodes or finding.affected
        return bool(about) and set(about) <= set(self.nodes)
