"""What a merge may look at beside the findings, and the few things that all merges do."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from netmon.model.health import SEVERITY_RANK, Finding, Link, LinkEnd
from netmon.model.thresholds import SLOWEST_PACE_SECONDS
from netmon.state.state import State
from netmon.topology.graph import End

# What begins within this time of something else may have the same cause.
TOGETHER_SECONDS = SLOWEST_PACE_SECONDS + 5.0


@dataclass
class Scene:
    state: State
    now: float
    pending: Sequence[Finding]  # These have not yet lasted. They can join a cause, and cannot raise one.
    recent: Mapping[str, Finding]  # These are the open findings and those that ended minutes ago, as last seen.
    opened_at: Mapping[str, float]  # This has the open ones, with the time at which each was first given.
    # This has the id and the kind of each finding that has joined a cause, which a pending or an open one can too.
    taken: set[tuple[str, str]] = field(default_factory=set)

    def take(self, findings: Iterable[Finding], members: Sequence[Finding]) -> list[Finding]:
        """Notes that the members have joined a cause, and returns the other findings."""
        self.taken.update((member.id, member.kind) for member in members)
        return without(findings, members)

    def with_pending(self, findings: Iterable[Finding]) -> list[Finding]:
        return [*findings, *(finding for finding in self.pending if (finding.id, finding.kind) not in self.taken)]

    def opened(self, finding_id: str) -> Finding | None:
        return self.recent[finding_id] if finding_id in self.opened_at else None

    def open_of(self, kind: str) -> list[Finding]:
        return [finding for key, finding in self.recent.items() if finding.kind == kind and key in self.opened_at]

    def was_open_before(self, finding: Finding, time: float) -> bool:
        return (known := self.opened(finding.id)) is not None and _goes_on(known, finding) and known.since < time

    def since(self, finding: Finding) -> float:
        """Returns when a fault began. After a restart or a reboot only its open finding knows that, or its group's."""
        known = self.opened(finding.id) or (self._down_links.get(finding.links[0]) if finding.links else None)
        if known is None or not _goes_on(known, finding):
            return finding.since
        # A group dates from its first member, and this one may have joined it later.
        return min(finding.since, known.since if known.id == finding.id else max(known.since, finding.facts.up_at))

    @cached_property
    def _down_links(self) -> dict[Link, Finding]:
        return {link: finding for finding in self.open_of("link_down") for link in finding.links}


def _goes_on(known: Finding, finding: Finding) -> bool:
    """False for a link that was seen up in between, while its last finding was only held open."""
    return known.kind == finding.kind and finding.facts.up_at <= known.seen_until


def end_of(side: LinkEnd | None) -> End | None:
    return End(side.guid, side.port) if side and side.guid and side.port is not None else None


def sides_of(finding: Finding) -> Iterator[LinkEnd]:
    return (side for link in finding.links for side in (link.from_end, link.to_end) if side)


def ends_of(finding: Finding) -> Iterator[End]:
    return filter(None, map(end_of, sides_of(finding)))


def joined(members: Sequence[Finding], **fields: Any) -> Finding:
    """Returns one finding that stands for several. What `fields` do not give is theirs together, or the first one's."""
    together: dict[str, Any] = {
        "severity": max((member.severity for member in members), key=SEVERITY_RANK.__getitem__),
        "since": min(member.since for member in members),
        "last_seen": max(member.seen_until for member in members),
        "links": sorted({link for member in members for link in member.links}, key=lambda link: link.label),
        "nodes": sorted({name for member in members for name in member.nodes}),
        "affected": sorted({name for member in members for name in member.affected}),
    }
    return replace(members[0], **(together | fields))


def without(findings: Iterable[Finding], members: Iterable[Finding]) -> list[Finding]:
    ids = {member.id for member in members}
    return [finding for finding in findings if finding.id not in ids]
