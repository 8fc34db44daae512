"""Which rows of the history are wanted, and what they add up to."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from netmon.base.errors import InputError
from netmon.model.health import Episode, Finding, Link
from netmon.model.links import normal_port

Grouping = Literal["link", "node"]
WARNING_HEADER = "Netmon-Warning"  # The history is an array, which has no place for a remark.


class HistoryFilter(Struct, kw_only=True, frozen=True):
    """A row must have been open at some time in the period, and must match all else that is given."""

    since: float = 0.0
    until: float = math.inf
    job: str | None = None
    nodes: frozenset[str] | None = None
    link: str | None = None  # This is one end, as `link_end_name` gives it.
    is_job_or_nodes: bool = False  # With both a job and nodes, one of the two is enough.
    mentions: str = ""  # The store may skip a row in which no string holds this text, which saves decoding it.

    def matches(self, episode: Episode) -> bool:
        finding = episode.finding
        touches = [] if self.job is None else [self.job in finding.jobs]
        touches += [] if self.nodes is None else [not self.nodes.isdisjoint(nodes_of(finding))]
        return (
            finding.since <= self.until
            and (episode.until is None or episode.until >= self.since)
            and (any(touches) if self.is_job_or_nodes else all(touches))
            and (self.link is None or any(self.link in names_of(link) for link in finding.links))
        )


class HistoryGroup(Struct, kw_only=True):
    """The rows of one cable or one node."""

    name: str  # This is the node, or both ends of the cable.
    fabric: str | None  # A node has none.
    episodes: int
    at_fault: int  # It was at fault in this many episodes. In the others, a node only suffered.
    # It had a warning or a critical finding for this long within the period. Overlaps count once, and an open finding
    # counts up to its `last_seen`.
    lost_seconds: float
    kinds: list[str]
    jobs: list[str]  # Those findings touched these jobs, on any node.


def nodes_of(finding: Finding) -> list[str]:
    """Returns the nodes that are at fault, are on a link that is, or suffer. A name may come more than once."""
    ends = [end.node for link in finding.links for end in (link.from_end, link.to_end) if end and end.node]
    return [*finding.nodes, *ends, *finding.affected]


def names_of(link: Link) -> Iterator[str]:
    yield from filter(None, (link.from_, link.to))
    yield from (f"{end.guid}/{end.port}" for end in (link.from_end, link.to_end) if end and end.guid)


def link_end_name(text: str) -> str:
    """Returns the port that `text` names. For a whole link, as netmon prints it, that is the first end."""
    name = normal_port(text.partition("->")[0].removesuffix("<"))
    if not all(name.rpartition("/")):
        raise InputError(f"the link {text[:80]!r} is not a port such as leaf1/33, gpu01/mlx5_0/1 or GUID/PORT")
    return name
