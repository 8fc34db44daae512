"""The command `netmon topology`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from netmon.base.errors import InputError
from netmon.terminal import common, options

if TYPE_CHECKING:
    from netmon.topology.graph import Topology

T = TypeVar("T")


@click.command()
@click.argument(
    "file",
    type=options.PATH,
    help="The output of ibnetdiscover or iblinkinfo, ibdiagnet's folder or one of its files, or Slurm's topology.conf. "
    "- is standard input.",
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
@click.option(
    "--format",
    "slurm_format",
    type=options.Choice(["slurm-tree", "slurm-block"]),
    help="Print Slurm's topology.conf for this plugin, in place of the summary.",
)
@click.option("--push", is_flag=True, help="Send the topology and the routes to the collector.")
@options.own_fabric
@options.collector
@options.as_json
def topology(
    file: Path,
    routes: Sequence[Path],
    counters: Sequence[Path],
    slurm_format: str | None,
    push: bool,
    fabric: str | None,
    collector: str,
    as_json: bool,
) -> None:
    """Show a topology's tiers, rails and oversubscription."""
    from netmon.base.text import printable
    from netmon.cli import topology_summary
    from netmon.client import Client
    from netmon.formats.ibdiagnet.cabling import SOURCE as IBDIAGNET
    from netmon.formats.ibdiagnet.folder import cabling_file
    from netmon.formats.ibnetdiscover import format_records
    from netmon.formats.port_counters import parse_counters
    from netmon.formats.routes import format_routes, parse_routes
    from netmon.formats.topology import parse_topology
    from netmon.topology.routes import Routes

    if fabric and not push:
        raise InputError("--fabric goes with --push")
    if slurm_format and (as_json or counters):
        raise InputError("--format prints only a topology.conf, so it does not go with --json or --counters")
    text, cabling = _read(cabling_file(file), lambda text: (text, parse_topology(text)))
    conf = _slurm_conf(file, cabling, slurm_format) if slurm_format else None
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
        if cabling.source == IBDIAGNET:  # A db_csv also holds the subnet's keys, which the collector must not store.
            text = format_records(cabling)
        with Client(collector, "sweeper", timeout_seconds=60) as client:
            reply = client.put_text("/api/v1/topology", text, fabric)
            for batch in tables.batches():
                client.put_text("/api/v1/routes", format_routes(batch), fabric)
        common.note("pushed to the collector" + (f"; {reply['remark']}" if reply.get("remark") else ""))
    if conf:
        print(conf, end="")
    elif as_json:
        common.print_json(summary)
    else:
        print("\n".join(map(printable, topology_summary.lines(summary))))


def _slurm_conf(file: Path, cabling: Topology, slurm_format: str) -> str:
    from netmon.base.units import count_text
    from netmon.formats.slurm_writer import format_blocks, format_tree

    if cabling.gaps:
        raise InputError(f"{file} is only part of a fabric, so it gives no topology.conf: {cabling.gaps[0]}")
    conf = format_tree(cabling) if slurm_format == "slurm-tree" else format_blocks(cabling)
    if unnamed := sum(adapter.node is None for adapter in cabling.hosts):
        common.note(f"warning: left out {count_text(unnamed, 'adapter')} whose description names no node")
    return conf


def _read(path: Path, parse: Callable[[str], T]) -> T:
    from netmon.base.text import read_text

    text = read_text(path)
    try:
        return parse(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
