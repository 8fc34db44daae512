"""The history of findings: its rows, and their sums for each cable or node."""

from __future__ import annotations

import asyncio
import math
import string
from collections.abc import Iterator
from typing import Annotated, Any
from urllib.parse import quote

import msgspec
from fastapi import APIRouter, Depends, Query, Request, Response
from msgspec.structs import replace

from netmon.base import hostlists
from netmon.base.errors import InputError
from netmon.base.times import LATEST_SECONDS
from netmon.collector.bodies import streamed
from netmon.collector.history_groups import Tally
from netmon.collector.known_names import unknown_names
from netmon.collector.routes import collector_for
from netmon.collector.service import Collector
from netmon.model.health import Episode
from netmon.model.history import WARNING_HEADER, Grouping, HistoryFilter, link_end_name, names_of, nodes_of
from netmon.model.silence import Silence

router = APIRouter(prefix="/api/v1")
_Limit = Annotated[int, Query(ge=1, le=10_000)]
_FLUSH_SECONDS = 1.0  # A finding that has just opened then has its recording, unless that is a large one.
_ROWS_AT_ONCE = 100
_MAX_QUESTIONED = 3
_MAX_WARNING_CHARS = 2000  # A proxy may refuse more than 4 KiB of headers.


async def _filter(
    request: Request,
    since: Annotated[float, Query(ge=0, le=LATEST_SECONDS)] = 0.0,
    until: Annotated[float | None, Query(ge=0, le=LATEST_SECONDS)] = None,
    job: Annotated[str | None, Query(min_length=1)] = None,
    nodes: str | None = None,
    link: str | None = None,
) -> HistoryFilter:
    collector_for(request, "reader")  # No hostlist is expanded for a stranger.
    if until is not None and until < since:
        raise InputError("until is before since")
    return HistoryFilter(
        since=since,
        until=math.inf if until is None else until,
        job=job,
        nodes=None if nodes is None else frozenset(hostlists.expand(nodes)),
        link=None if link is None else link_end_name(link),
    )


_Wanted = Annotated[HistoryFilter, Depends(_filter)]


@router.get("/history")
async def history(request: Request, wanted: _Wanted, limit: _Limit = 200, recorded: bool = False) -> Response:
    """Lists the findings that were open at some time from `since` to `until` and match all filters, newest first."""
    collector = collector_for(request, "reader")
    await collector.update_history()
    await collector.recorder.flush(_FLUSH_SECONDS)
    kept = collector.recorder.kept
    found = await collector.saver.find(wanted, limit, kept.of_episode if recorded else None)
    episodes = [replace(row, recording=own.name) if (own := kept.of_episode(row)) else row for row in found]
    named = await asyncio.to_thread(_names_in, episodes) if wanted.nodes or wanted.link else set()
    return _reply(episodes, await _doubts(collector, wanted, named, bool(episodes)))


@router.get("/history/groups")
async def history_groups(request: Request, by: Grouping, wanted: _Wanted, limit: _Limit = 200) -> Response:
    """Sums the matching findings by `link` or by `node`, with the most time lost first."""
    collector, tally, named = collector_for(request, "reader"), Tally(by, wanted), set[str]()
    await collector.update_history()
    async for page in collector.saver.pages(wanted):
        await asyncio.to_thread(tally.add, page)
        named |= await asyncio.to_thread(_names_in, page) if wanted.nodes or wanted.link else set()
    groups = await asyncio.to_thread(tally.worst, limit)
    return _reply(groups, await _doubts(collector, wanted, named, tally.has_rows))


def _names_in(episodes: list[Episode]) -> set[str]:
    findings = [episode.finding for episode in episodes]
    ports = {name for finding in findings for link in finding.links for name in names_of(link)}
    return ports | {name for finding in findings for name in nodes_of(finding)}


async def _doubts(collector: Collector, wanted: HistoryFilter, named: set[str], has_rows: bool) -> list[str]:
    """Returns a sentence for each name that is in none of the rows, and that the collector does not know."""
    doubts, saver, is_running = [], collector.saver, wanted.job in collector.engine.state.jobs.by_id
    if wanted.job and not (has_rows or is_running):
        records = await saver.read(saver.store.jobs_named, wanted.job)
        doubts += [] if records else [f"The collector knows no job called {wanted.job}."]
    nodes = sorted((wanted.nodes or frozenset()) - named)
    links = [wanted.link] if wanted.link and wanted.link not in named else []
    if not (nodes or links):
        return doubts
    unknown = unknown_names(collector.engine.state, [], Silence(id="", until=0, nodes=nodes, links=links))
    unknown.sort(key=lambda own: own.what)  # The link comes first, so the rest are nodes.
    doubts += [own.sentence for own in unknown[:_MAX_QUESTIONED]]
    if rest := [own.name for own in unknown[_MAX_QUESTIONED:]]:
        doubts.append(f"Nor does it know {hostlists.brief(rest)}.")
    return doubts


def _pieces(rows: list[Any]) -> Iterator[bytes]:
    """Empties `rows`. Encoding or freeing thousands at once would hold up other requests."""
    yield b"["
    while rows:
        piece = msgspec.json.encode(rows[:_ROWS_AT_ONCE])[1:-1]
        del rows[:_ROWS_AT_ONCE]
        yield piece + b"," if rows else piece
    yield b"]\n"


def _reply(rows: list[Any], doubts: list[str]) -> Response:
    response = streamed(_pieces(rows))
    if doubts:
        text = quote(" ".join(doubts), safe=string.punctuation.replace("%", "") + " ", errors="replace")
        response.headers[WARNING_HEADER] = text[:_MAX_WARNING_CHARS].strip()
    return response
