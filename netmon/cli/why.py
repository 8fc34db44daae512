"""The command `netmon why`."""

from __future__ import annotations

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from netmon.base import hostlists
from netmon.base.text import printable
from netmon.cli import prometheus
from netmon.model.job import JobDocument
from netmon.terminal import common, options
from netmon.terminal.options import FLOAT, positive

if TYPE_CHECKING:
    from netmon.importers.prometheus.importer import Source

_USUAL_SECONDS = 3600.0
_LEAD_SECONDS = 180.0  # The engine needs a few readings before it can judge.


@click.command()
@click.argument("job", required=False)
@click.option("--nodes", metavar="HOSTLIST", help="Ask about the job on these nodes, instead of naming it.")
@options.since
@options.until
@click.option(
    "--traces",
    "folder",
    type=options.PATH,
    metavar="DIR",
    help="Read the Flight Recorder dumps, RAS answers and logs of one run, instead of asking the collector.",
)
@click.option("--link-gbps", type=FLOAT, callback=positive, help="With --traces: the rate of one GPU's link.")
@prometheus.source_options("--prometheus", "With --nodes: read other exporters' series from this server.")
@click.option("--strict", is_flag=True, help="Exit 1 unless the job is healthy, and 3 if that is undetermined.")
@options.collector
@options.as_json
def why(
    job: str | None,
    nodes: str | None,
    since: float | None,
    until: float | None,
    folder: Path | None,
    link_gbps: float | None,
    source: Source | None,
    strict: bool,
    collector: str,
    as_json: bool,
) -> None:
    """Say why a job is slow or hung, or was."""
    from netmon.terminal.render import print_job

    if sum(own is not None for own in (job, nodes, folder)) != 1:
        raise click.UsageError("give one of JOB, --nodes and --traces")
    if folder is None and link_gbps:
        raise click.UsageError("--link-gbps goes only with --traces: the collector knows the links' rates")
    if folder and (since, until) != (None, None):
        raise click.UsageError("--since and --until do not go with --traces: dumps show one moment")
    if source and nodes is None:
        raise click.UsageError("--prometheus goes with --nodes: Prometheus knows of no job")
    query = {"job": job and job.strip(), "nodes": nodes, "since": since, "until": until}
    params = {name: str(value) for name, value in query.items() if value is not None}
    if source:
        result = _from_prometheus(source, nodes or "", *prometheus.period(since, until, time.time(), _USUAL_SECONDS))
    else:
        result = _from_traces(folder, link_gbps) if folder else _from_collector(collector, params)
    (common.print_json if as_json else print_job)(result)
    sys.exit(common.verdict_exit(result.verdict, strict))


def _from_traces(folder: Path, link_gbps: float | None) -> JobDocument:
    from netmon.formats.traces.folder import read_traces
    from netmon.rules.jobs.verdict import judge_traces

    return replace(judge_traces(read_traces(folder), link_gbps), job=printable(folder.resolve().name))


def _from_prometheus(source: Source, hostlist: str, since: float, until: float) -> JobDocument:
    from netmon.engine.retell import retell

    if not (nodes := hostlists.expand(hostlist)):
        raise click.UsageError("--nodes names no node")
    importer = prometheus.importer_for(source, nodes)
    reports = prometheus.read_period(importer, since - _LEAD_SECONDS, until)
    result = retell(reports, importer.cabling.topologies, nodes, since, until)
    return replace(result, blind_spots=[*result.blind_spots, *importer.lacks()])


def _from_collector(url: str, params: dict[str, str]) -> JobDocument:
    from netmon.client import Client

    with Client(url, "reader", timeout_seconds=30) as client:
        too_old = f"the collector at {client.url} is too old to remember jobs: upgrade it"
        return client.call("GET", "/api/v1/why", JobDocument, params=params, too_old=too_old)
