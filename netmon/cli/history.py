"""`netmon history`"""

from __future__ import annotations

import time
from typing import Annotated

import typer

from netmon.model.health import Episode
from netmon.terminal import common


def history(
    hours: Annotated[float, typer.Option(min=0, help="How far back to look.")] = 24.0,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="The most findings to list.")] = 200,
    collector: common.CollectorOption = common.DEFAULT_COLLECTOR,
    as_json: common.JsonOption = False,
) -> None:
    """List recent findings, open and closed, newest first."""
    from netmon.client import Client
    from netmon.terminal import render

    params = {"since": str(max(time.time() - hours * 3600, 0)), "limit": str(limit)}
    with Client(collector, "reader") as client:
        episodes = client.call("GET", "/api/v1/history", list[Episode], params=params)
    if as_json:
        common.print_json(episodes)
    elif not episodes:
        print(f"No findings in the last {hours:g} hours.")
    else:
        render.print_history(episodes)
