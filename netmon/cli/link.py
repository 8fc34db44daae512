"""The command `netmon link`."""

from __future__ import annotations

from pathlib import Path

import click

from netmon.base.errors import InputError
from netmon.model.cables import LinkDocument
from netmon.terminal import common, options


@click.command()
@click.argument("name", help="Either end: leaf1/18, leaf1/1/9/2 (by its label), gpu01/mlx5_0/1 or GUID/PORT.")
@click.option(
    "--from",
    "source",
    type=options.PATH,
    metavar="SOURCE",
    help="Read ibdiagnet's folder or a topology file, instead of asking the collector.",
)
@options.collector
@options.as_json
def link(name: str, source: Path | None, collector: str, as_json: bool) -> None:
    """Show one cable: labels, modules, readings and history."""
    from netmon.terminal.link_output import print_link

    if not 0 < len(name.strip()) <= 1000:
        raise InputError("NAME must be a port such as leaf1/33, gpu01/mlx5_0/1 or GUID/PORT")
    (common.print_json if as_json else print_link)(_from_files(name, source) if source else _ask(name, collector))


def _from_files(name: str, source: Path) -> LinkDocument:
    from netmon.audit.files import read_run
    from netmon.engine.link_document import link_document
    from netmon.topology.graph import End

    run = read_run(source)
    link = link_document(run.engine, name, run.now)
    for side in link.ends:
        if totals := run.survey.totals.get(End(side.guid or "", side.port or 0)):
            side.total_counts = {counter: count for counter, count in totals.counts.items() if count}
    return link


def _ask(name: str, url: str) -> LinkDocument:
    from netmon.client import Client

    with Client(url, "reader", timeout_seconds=30) as client:
        too_old = f"the collector at {client.url} is too old for this: upgrade it"
        return client.call("GET", "/api/v1/link", LinkDocument, params={"name": name}, too_old=too_old)
