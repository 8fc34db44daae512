"""Silences, which lower the findings on a node or link under maintenance to `info` until they expire."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta, Struct

from netmon.model.health import Finding
from netmon.model.report import Name, Text

MAX_SILENCE_SECONDS = 90 * 86400


class SilenceRequest(Struct, kw_only=True):
    nodes: Annotated[list[Name], Meta(max_length=20_000)] = []
    links: Annotated[list[Text], Meta(max_length=1000)] = []  # Either end names a link, such as leaf1/33.
    seconds: Annotated[float, Meta(gt=0, le=MAX_SILENCE_SECONDS)]
    reason: Text = ""


class Silence(Struct, kw_only=True):
    id: str
    nodes: list[str] = []
    links: list[str] = []
    until: float
    reason: str = ""

    def covers(self, finding: Finding) -> bool:
        """True if all its links or all its nodes are silenced. So congestion that also hurts other nodes remains."""
        if finding.links and all(link.from_ in self.links or link.to in self.links for link in finding.links):
            return True
        about = finding.nodes or finding.affected
        return bool(about) and set(about) <= set(self.nodes)
