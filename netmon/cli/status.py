"""`netmon status`"""

from __future__ import annotations

from typing import Annotated

import typer

from netmon.model.health import Health
from netmon.terminal import common


def show_health(health: Health, as_json: bool) -> None:
    if as_json:
        common.print_json(health)
    else:
        from netmon.terminal.render import print_health

        print_health(health)


def status(
    nodes: Annotated[str | None, typer.Option(metavar="HOSTLIST", help="Only what concerns these nodes.")] = None,
    job: Annotated[str | None, typer.Option(metavar="ID", help="Only what concerns this job's nodes.")] = None,
    collector: common.CollectorOption = common.DEFAULT_COLLECTOR,
    as_json: common.JsonOption = False,
) -> None:
    """Print the fabric's health. Exits 0 if healthy, 1 if degraded, 2 if critical, 3 if it could not tell."""
    from netmon.client import Client

    params = {name: value for name, value in (("nodes", nodes), ("job", job)) if value is not None}
    with Client(collector, "reader") as client:
        health = client.call("GET", "/health/fabric", Health, params=params, also_ok=(503,))
    show_health(health, as_json)
    raise typer.Exit(common.STATUS_EXIT[health.status])
