"""The command `netmon status`."""

from __future__ import annotations

import sys

import click

from netmon.model.health import Health
from netmon.terminal import common, options


@click.command()
@options.only_nodes
@click.option("--job", metavar="ID", help="Show only what concerns this job's nodes.")
@options.only_fabric
@options.collector
@options.as_json
def status(nodes: str | None, job: str | None, fabric: str | None, collector: str, as_json: bool) -> None:
    """Print the fabric's health. Exits 0 if healthy, 1 if degraded, 2 if critical, 3 if it could not tell."""
    from netmon.client import Client

    params = {name: value for name, value in (("nodes", nodes), ("job", job), ("fabric", fabric)) if value is not None}
    with Client(collector, "reader") as client:
        health = client.call("GET", "/health/fabric", Health, params=params, also_ok=(503,))
    common.show_health(health, as_json)
    sys.exit(common.status_exit(health.status))
