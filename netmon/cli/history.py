"""The command `netmon history`."""

from __future__ import annotations

import time

import click

from netmon.model.health import Episode
from netmon.terminal import common, options


@click.command()
@click.option("--hours", type=options.Number(float, 0), default=24.0, help="How far back to look.")
@click.option("--limit", type=options.Number(int, 1, 10_000), default=200, help="The most findings to list.")
@options.collector
@options.as_json
def history(hours: float, limit: int, collector: str, as_json: bool) -> None:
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
