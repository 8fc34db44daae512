"""`netmon topology`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from netmon.base.errors import InputError
from netmon.terminal import common

T = TypeVar("T")


def topology(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="From ibnetdiscover or iblinkinfo, or Slurm's topology.conf. - is standard input."
        ),
    ],
    routes: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="From dump_fts or ibroute. May be repeated.")
    ] = None,
    counters: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="From ibqueryerrors or perfquery: name the links with errors. May be repeated."
        ),
    ] = None,
    push: Annotated[bool, typer.Option("--push", help="Send the topology and the routes to the collector.")] = False,
    collector: common.CollectorOption = common.DEFAULT_COLLECTOR,
    as_json: common.JsonOption = False,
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
    for path in routes or []:
        tables.update(_read(path, parse_routes))
    ports = [port for path in counters or [] for port in _read(path, parse_counters)]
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
