"""The command `netmon audit`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from netmon.base.errors import InputError
from netmon.terminal import common, options

if TYPE_CHECKING:
    from netmon.audit.verdict import Source

_SNAPSHOT_SECONDS = 300.0


@click.command()
@click.argument(
    "source",
    type=options.PATH,
    required=False,
    help="ibdiagnet's folder, or any file that `netmon topology` reads. Without it, the collector's live view.",
)
@click.option(
    "--plan",
    type=options.PATH,
    metavar="FILE",
    help="The cabling plan: a known-good topology, CSV, XLSX, .topo, DOT, or NetBox's cables.",
)
@click.option(
    "--hca-map",
    type=options.PATH,
    metavar="FILE",
    help="Lines such as 1,mlx5_3, for a plan that numbers a node's ports. Without it, port 1 is mlx5_0.",
)
@click.option(
    "--routes",
    multiple=True,
    type=options.PATH,
    metavar="FILE",
    help="With a SOURCE, the output of dump_fts or ibroute, to find uneven routes. May be repeated.",
)
@options.only_fabric
@options.collector
@options.as_json
def audit(
    source: Path | None,
    plan: Path | None,
    hca_map: Path | None,
    routes: Sequence[Path],
    fabric: str | None,
    collector: str,
    as_json: bool,
) -> None:
    """Pass or fail a fabric's cabling and set-up. Exits as status does."""
    from netmon.audit import verdict
    from netmon.audit.files import from_file
    from netmon.formats.plans.files import read_plan

    if hca_map and not plan:
        raise InputError("--hca-map goes with --plan")
    if routes and not source:
        raise InputError("--routes goes with a SOURCE, since a collector has its own")
    if source and fabric:
        raise InputError("--fabric picks one of a collector's fabrics, so it does not go with a SOURCE")
    if [str(path) for path in (source, plan, hca_map, *routes)].count("-") > 1:
        raise InputError("only one file can come from standard input")
    planned = read_plan(plan, hca_map) if plan else None
    health = verdict.audit(from_file(source, routes) if source else _live(collector, fabric), planned)
    common.show_health(health, as_json)
    sys.exit(common.status_exit(health.status))


def _live(collector: str, fabric: str | None) -> Source:
    from netmon.audit.live import from_collector
    from netmon.client import Client
    from netmon.model.health import Health
    from netmon.storage.recording import Snapshot

    with Client(collector, "reader") as client:
        params = {"fabric": fabric} if fabric else None
        health = client.call("GET", "/health/fabric", Health, params=params, also_ok=(503,))
    with Client(collector, "reader", _SNAPSHOT_SECONDS) as client:
        return from_collector(health, client.call("GET", "/api/v1/recording", Snapshot), fabric)
