"""The command `netmon topology`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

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
@options.collector
@options.as_json
def topology(
    file: Path, routes: Sequence[Path], counters: Sequence[Path], push: bool, collector: str, as_json: bool
) -> None:
    """Show a topology's tiers, rails and oversubscription."""
    from netmon.base.text import printable
    from netmon.cli import topology_summary
    from netmon.formats.port_counters import parse_counters
    from netmon.formats.routes import format_routes, parse_routes
    from netmon.formats.topology import parse_topology
    from netmon.topology.routes import Routes

    text, fabric = _read(file, lambda text: (text, parse_topology(text)))
    tables = Routes()
    for path in routes:
        tables.update(_read(path, parse_routes))
    ports = [port for path in counters for port in _read(path, parse_counters)]
    for gap in fabric.gaps:
        common.note(f"warning: {file}: {gap}")
    summary = topology_summary.summarise(fabric, tables if routes else None, ports if counters else None)
    if push:
        if fabric.gaps:
            raise InputError(f"{file} is only part of a fabric, so it was not pushed")
        _put(collector, "topology", text)
        for batch in tables.batches():
            _put(collector, "routes", format_routes(batch))
        common.note("pushed to the collector")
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


def _put(collector: str, what: str, text: str) -> None:
    import gzip

    from netmon.client import Client

    with Client(collector, "sweeper", timeout_seconds=60) as client:
        client.call("PUT", f"/api/v1/{what}", dict[str, Any], gzip.compress(text.encode(), compresslevel=1))
