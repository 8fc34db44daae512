"""The command `netmon history`."""

from __future__ import annotations

import math
import time
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from netmon.base import hostlists
from netmon.base.errors import CollectorError, InputError
from netmon.base.text import printable
from netmon.base.times import iso_text
from netmon.model.health import Episode
from netmon.model.history import HistoryFilter, HistoryGroup, link_end_name
from netmon.terminal import common, options

if TYPE_CHECKING:
    from netmon.client import Client

_TIMEOUT_SECONDS = 120.0  # The collector may have to read every row of a large store.
_TOO_OLD = "this collector is too old to filter or group its history: upgrade it"


@click.command()
@click.option("--job", metavar="ID", help="Show only what touched this job, however long ago.")
@options.only_nodes
@click.option("--link", metavar="NAME", help="Show only this cable: either end, such as leaf1/33, or GUID/PORT.")
@click.option("--recorded", is_flag=True, help="Show only what has a recording, however long ago.")
@options.since
@options.until
@click.option("--hours", type=options.Number(float, 0), default=24.0, help="How far back to look, without --since.")
@click.option("--by", type=options.Choice(["link", "node"]), help="Add up episodes, time lost and jobs hit.")
@click.option("--limit", type=options.Number(int, 1, 10_000), default=200, help="The most findings or groups to list.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@options.collector
@options.as_json
def history(
    job: str | None,
    nodes: str | None,
    link: str | None,
    recorded: bool,
    since: float | None,
    until: float | None,
    hours: float,
    by: str | None,
    limit: int,
    as_csv: bool,
    collector: str,
    as_json: bool,
) -> None:
    """List past and open findings, or add them up by link or node."""
    from netmon.client import Client

    has_hours = click.get_current_context().get_parameter_source("hours") is not ParameterSource.DEFAULT
    if as_csv and as_json:
        raise InputError("give --csv or --json, not both")
    if has_hours and since is not None:
        raise InputError("give --hours or --since, not both")
    if recorded and by:
        raise InputError("give --recorded or --by, not both")
    if job == "":
        raise InputError("--job needs a job's id")
    if since is None:
        end = time.time() if until is None else min(until, time.time())
        since = max(end - hours * 3600, 0.0) if has_hours or not (job or recorded) else 0.0
    wanted = HistoryFilter(
        since=since,
        until=math.inf if until is None else until,
        job=job,
        nodes=None if nodes is None else frozenset(hostlists.expand(nodes)),
        link=None if link is None else link_end_name(link),
    )
    given = {"since": since, "until": until, "job": job, "nodes": nodes, "link": link, "by": by, "limit": limit}
    params = {name: str(value) for name, value in given.items() if value is not None}
    params |= {"recorded": "true"} if recorded else {}
    scope = (" with a recording" if recorded else "") + _scope_text(wanted)
    with Client(collector, "reader", _TIMEOUT_SECONDS) as client:
        if by:
            count = _show_groups(_groups(client, params), by, scope, as_csv, as_json)
        else:
            count = _show_episodes(_episodes(client, params, wanted), scope, as_csv, as_json)
        if client.warning:
            common.note(f"warning: {client.warning}")
    if count == limit:
        common.note(f"This list stops at --limit {limit}, so there may be more.")


def _episodes(client: Client, params: dict[str, str], wanted: HistoryFilter) -> list[Episode]:
    episodes = client.call("GET", "/api/v1/history", list[Episode], params=params)
    # An older collector ignores the filters. Its answer is right only if that made no difference.
    if not all(wanted.matches(row) and (row.recording or "recorded" not in params) for row in episodes):
        raise CollectorError(_TOO_OLD)
    return episodes


def _groups(client: Client, params: dict[str, str]) -> list[HistoryGroup]:
    return client.call("GET", "/api/v1/history/groups", list[HistoryGroup], params=params, too_old=_TOO_OLD)


def _show_episodes(episodes: list[Episode], scope: str, as_csv: bool, as_json: bool) -> int:
    from netmon.terminal import history_output, render

    if as_json:
        common.print_json(episodes)
    elif as_csv:
        history_output.print_episodes_csv(episodes)
    elif episodes:
        render.print_history(episodes)
    else:
        print(f"No findings{scope}.")
    return len(episodes)


def _show_groups(groups: list[HistoryGroup], by: str, scope: str, as_csv: bool, as_json: bool) -> int:
    from netmon.terminal import history_output

    if as_json:
        common.print_json(groups)
    elif as_csv:
        history_output.print_groups_csv(groups)
    elif groups:
        history_output.print_groups(groups, by)
    else:
        print(f"No findings that name a {by}{scope}.")
    return len(groups)


def _scope_text(wanted: HistoryFilter) -> str:
    parts = [
        wanted.job and f"for job {wanted.job}",
        wanted.nodes and f"on {hostlists.brief(wanted.nodes)}",
        wanted.link and f"on the link at {wanted.link}",
        wanted.since and f"since {iso_text(wanted.since)}",
        wanted.until < math.inf and f"until {iso_text(wanted.until)}",
    ]
    return printable("".join(f" {part}" for part in parts if part))
