"""The command `netmon forget`."""

from __future__ import annotations

import click

from netmon.base import hostlists
from netmon.terminal import common, options


@click.command()
@click.argument("names", metavar="HOSTLIST", help="The nodes, switches or fabrics to forget.")
@options.collector
def forget(names: str, collector: str) -> None:
    """Drop nodes, switches or fabrics that were removed or recabled. One that still reports is added again as new."""
    from netmon.client import Client

    with Client(collector, "operator") as client:
        for name in hostlists.expand(names):
            client.call("DELETE", "/api/v1/roster", dict[str, str], params={"name": name})
            common.note(f"forgot {name}")
