"""The command `netmon topology`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import click

from netmon.base.errors import InputError
from netmon.terminal import common, options

T = TypeVar("T")


@click.command()
@click.argument(
    "file",
    type=options.PATH,
    help="The output of ibnetdiscover or iblinkinfo, or Slurm's topology.conf. - is standard input.",
)
@click.option(
    "--routes",
    multiple=True,
    type=options.PATH,
    metavar="FILE",
    help="The output of dump_fts or ibroute. May be repeated.",
)
@click.option(
    "--counters",
    multiple=True,
    type=options.PATH,
    metavar="FILE",
    help="The output of ibqueryerrors or perfquery, to name the links with errors. May be repeated.",
)
@click.option("--push", is_flag=True, help="Send the topology and the routes to the collector.")
@options.own_fabric
@options.collector
@options.as_json
def topology(
    file: Path,
    routes: Sequence[Path],
    counters: Sequence[Path],
    push: bool,
    fabric: str | None,
    collector: str,
    as_json: bool,
) -> None:
    """Show a topology's tiers, rails and oversubscription."""
    from netmon.base.text import printable
    from netmon.cli import topology_summary
    from netmon.client import Client
    from netmon.formats.port_counters import parse_counters
    from netmon.formats.routes import format_routes, parse_routes
    from netmon.formats.topology import parse_topology
    from netmon.topology.routes import Routes

    if fabric and not push:
        raise InputError("--fabric goes with --push")
    text, cabling = _read(file, lambda text: (text, parse_topology(text)))
    tables = Routes()
    for path in routes:
        tables.update(_read(path, parse_routes))
    ports = [port for path in counters for port in _read(path, parse_counters)]
    for gap in cabling.gaps:
        common.note(f"warning: {file}: {gap}")
    summary = topology_summary.summarise(cabling, tables if routes else None, ports if counters else None)
    if push:
        if cabling.gaps:
            raise InputError(f"{file} is only part of a fabric, so it was not pushed")
        with Client(collector, "sweeper", timeout_seconds=60) as client:
            reply = client.put_text("/api/v1/topology", text, fabric)
            for batch in tables.batches():
                client.put_text("/api/v1/routes", format_routes(batch), fabric)
        common.note("pushed to the collector" + (f"; {reply['remark']}" if reply.get("remark") else ""))
    if as_json:
        common.print_json(summary)
    else:
        print("\n".join(map(printable, topology_summary.lines(summary))))


def _read(path: Path, parse: Callable[[str], T]) -> T:
    from netmon.base.text import read_text

    text = read_text(path)
    try:
        return parse(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
