"""Builds the documents that read the history: its pages, its groups, and one finding, whether open or ended."""

from __future__ import annotations

import asyncio
import contextlib
import math
from collections.abc import AsyncGenerator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from netmon.base import hostlists
from netmon.collector.history_groups import Tally
from netmon.collector.page.things import names_switch
from netmon.collector.page.told import Document, is_gap, most_blocked_first, told, told_episode
from netmon.collector.service import Collector
from netmon.model.health import SEVERITY_RANK, Episode, Finding, Severity
from netmon.model.history import HistoryFilter, link_end_name
from netmon.model.kinds import KINDS
from netmon.model.links import name_or_guid
from netmon.model.report import DEFAULT_FABRIC

About = Literal["node", "switch", "cable", "job", "finding"]
Show = Literal["faults", "gaps", "all"]
By = Literal["link", "node", "kind"]
_MAX_GROUP_JOBS, _MAX_BLOCKED_PORTS = 6, 500


class Wanted(NamedTuple):
    since: float = 0.0
    until: float = math.inf
    about: About = "node"
    name: str = ""
    fabric: str | None = None
    kind: str | None = None
    severity: Severity = "info"  # This is the least.
    show: Show = "all"

    @property
    def stored(self) -> HistoryFilter:
        """The part that the store can test."""
        period, name = HistoryFilter(since=self.since, until=self.until, mentions=self.kind or ""), self.name
        if not name:
            return period
        if self.about == "node":
            names = hostlists.expand(name) if "[" in name or "," in name else [name]
            return replace(period, nodes=frozenset([name, *names]), mentions=name if names == [name] else "")
        if self.about == "cable":
            end = link_end_name(name)
            return replace(period, link=end, mentions=end.rpartition("/")[0])
        if self.about == "switch":
            return replace(period, mentions=name_or_guid(name))
        return replace(period, job=name if self.about == "job" else None, mentions=name)

    def matches(self, finding: Finding) -> bool:
        return (
            self.kind in (None, finding.kind)
            and self.fabric in (None, finding.fabric or DEFAULT_FABRIC)
            and SEVERITY_RANK[finding.severity] >= SEVERITY_RANK[self.severity]
            and (not self.name or self.about != "switch" or names_switch(finding, {name_or_guid(self.name)}))
            and (self.about != "finding" or finding.id == self.name)
        )

    def shows(self, finding: Finding) -> bool:
        return self.show == "all" or is_gap(finding) == (self.show == "gaps")


async def _pages(collector: Collector, wanted: Wanted) -> AsyncGenerator[list[Episode], None]:
    await collector.update_history()
    async with contextlib.aclosing(collector.saver.pages(wanted.stored)) as pages:
        async for page in pages:
            yield [episode for episode in page if wanted.matches(episode.finding)]


def _key(episode: Episode) -> tuple[float, str]:
    return -episode.finding.since, episode.finding.id


async def _newest(
    collector: Collector, wanted: Wanted, limit: int, after: tuple[float, str] | None = None
) -> tuple[list[Episode], bool, int]:
    """Returns the rows, whether more follow, and how many among them `show` left out. `after` is a row's key."""
    start, rows, hidden = after or (-math.inf, ""), list[Episode](), list[float]()
    async with contextlib.aclosing(_pages(collector, wanted._replace(until=min(wanted.until, -start[0])))) as pages:
        enough = None
        async for page in pages:
            page = [episode for episode in page if _key(episode) > start]
            rows += (episode for episode in page if wanted.shows(episode.finding))
            hidden += (episode.finding.since for episode in page if not wanted.shows(episode.finding))
            enough = enough or len(rows) + limit + 1  # The first page is of the open rows, which may be of any age.
            if len(rows) >= enough:
                break
    rows.sort(key=_key)
    oldest = rows[limit - 1].finding.since if len(rows) > limit else -math.inf
    return rows[:limit], len(rows) > limit, sum(since >= oldest for since in hidden)


async def history_of(collector: Collector, wanted: Wanted, limit: int, after: tuple[float, str] | None) -> Document:
    rows, has_more, hidden = await _newest(collector, wanted, limit, after)
    return {
        "rows": list(map(told_episode, rows)),
        "has_more": has_more,
        "hidden": hidden,
        "kinds": sorted(KINDS),
        "kept_days": collector.settings.history_days,
    }


class _KindTally(Tally):
    def _keys(self, finding: Finding) -> set[str]:
        return {finding.kind}


async def groups_of(collector: Collector, wanted: Wanted, by: By, limit: int, skip: int) -> Document:
    tally = _KindTally("node", wanted.stored) if by == "kind" else Tally(by, wanted.stored)
    async for page in _pages(collector, wanted):
        await asyncio.to_thread(tally.add, [episode for episode in page if wanted.shows(episode.finding)])
    groups = (await asyncio.to_thread(tally.worst, skip + limit + 1))[skip:]
    rows = [{"group": replace(own, jobs=own.jobs[:_MAX_GROUP_JOBS]), "job_count": len(own.jobs)} for own in groups]
    return {"rows": rows[:limit], "has_more": len(rows) > limit, "kinds": sorted(KINDS)}


async def episode_of(collector: Collector, finding_id: str, since: float | None = None) -> Episode | None:
    """Without `since` it is the open finding of that id, or else the last one that has ended."""
    present = next((own for own in (await collector.health()).findings if own.id == finding_id), None)
    if present and (since is None or since >= present.since):
        return Episode(finding=present)
    await collector.update_history()
    wanted = HistoryFilter(until=math.inf if since is None else since, mentions=finding_id)
    return next(iter(await collector.saver.find(wanted, 1, lambda own: own.finding.id == finding_id)), None)


async def finding_of(collector: Collector, finding_id: str, since: float | None) -> Document | None:
    if not (episode := await episode_of(collector, finding_id, since)):
        return None
    finding, kept = episode.finding, collector.recorder.kept.of_episode(episode)
    blocked = most_blocked_first(finding)
    return {
        **told(finding, most=None),
        "until": episode.until,
        "recording": kept.name if kept else None,
        "blocked": {"rows": blocked[:_MAX_BLOCKED_PORTS], "count": len(blocked)},
        "evidence": {name: value for name, value in finding.evidence.items() if name != "stall_ratio_by_port"},
    }
