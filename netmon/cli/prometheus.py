"""What `record`, `serve` and `why` share when they read a Prometheus server: options, and the reading of a period."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from netmon.base.errors import InputError
from netmon.base.times import iso_text
from netmon.base.tokens import read_token
from netmon.base.units import duration_text
from netmon.model.report import DEFAULT_FABRIC, Report
from netmon.terminal import common, options

if TYPE_CHECKING:
    from netmon.importers.prometheus.importer import Importer, Source

_PREFIX = "NETMON_PROMETHEUS_"
_LONGEST_SECONDS = 7 * 86400.0
_HEADER = re.compile(r"([A-Za-z0-9_-]+)\s*[:=]\s*([!-~][ -~]*?)\s*")
Command = Callable[..., None]


def source_options(flag: str, text: str, variable: str | None = None) -> Callable[[Command], Command]:
    """Adds `flag` for the URL and the options that go with it. The command gets them all as `source`."""
    declared = [
        click.option(flag, "url", metavar="URL", envvar=variable, show_envvar=bool(variable), help=text),
        click.option(
            "--prometheus-match", metavar="LABELS", help='Read only the series with these labels: cluster="a".'
        ),
        click.option("--prometheus-tenant", metavar="ID", help="The tenant, sent as X-Scope-OrgID."),
        click.option("--prometheus-header", metavar="'NAME: VALUE'", multiple=True, help="One more header to send."),
        click.option("--host-label", metavar="LABEL", help="The label that holds a node's name in Prometheus."),
        click.option("--topology", type=options.PATH, metavar="SOURCE", help="A topology, in place of uplink_info."),
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(url: str | None, **given: Any) -> None:
            names = ("prometheus_match", "prometheus_tenant", "prometheus_header", "host_label", "topology")
            own = {name: given.pop(name) for name in names}
            if url is None and (stray := [name for name in names if own[name]]):
                raise click.UsageError(f"--{stray[0].replace('_', '-')} goes only with {flag}")
            command(source=None if url is None else _source(url, *own.values()), **given)

        return functools.reduce(lambda inner, option: option(inner), reversed(declared), run)

    return decorate


def _source(
    url: str, match: str | None, tenant: str | None, lines: Sequence[str], label: str | None, topology: Path | None
) -> Source:
    from netmon.importers.prometheus.importer import Source, matchers
    from netmon.importers.prometheus.server import Access, Server

    headers = {}
    # env NETMON_PROMETHEUS_TOKEN: Queries to Prometheus carry this bearer token.
    if token := read_token(f"{_PREFIX}TOKEN", os.environ):
        headers["authorization"] = f"Bearer {token}"
    for line in [*lines, *([f"X-Scope-OrgID: {tenant}"] if tenant else [])]:
        if not (found := _HEADER.fullmatch(line.strip())):  # The line may hold a secret, so it is not shown.
            raise InputError("a header should look like 'NAME: VALUE', and it and a tenant must be plain ASCII")
        headers[found[1].lower()] = found[2]
    # env NETMON_PROMETHEUS_TOKEN_FILE: This file has that token, and is read for each query.
    # env NETMON_PROMETHEUS_CA_FILE: Prometheus's certificate is checked against this CA.
    # env NETMON_PROMETHEUS_CERT_FILE: netmon shows this client certificate to Prometheus.
    # env NETMON_PROMETHEUS_KEY_FILE: This file has that certificate's key.
    files = (os.environ.get(f"{_PREFIX}{name}_FILE") for name in ("TOKEN", "CA", "CERT", "KEY"))
    access = Access(url, headers, *(Path(name) if name else None for name in files))
    Server(access).close()  # A bad URL or file is refused now.
    return Source(access, matchers(match or ""), label, _topology_text(topology) if topology else None)


def _topology_text(path: Path) -> str:
    from netmon.base.text import read_text
    from netmon.formats.ibdiagnet.cabling import SOURCE as IBDIAGNET
    from netmon.formats.ibdiagnet.folder import cabling_file
    from netmon.formats.ibnetdiscover import format_records
    from netmon.formats.topology import parse_topology
    from netmon.importers.prometheus.cabling import HEADING

    text = read_text(cabling_file(path))
    try:
        topology = parse_topology(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if topology.gaps:
        raise InputError(f"{path} is only part of a fabric: {topology.gaps[0]}")
    return (
        format_records(topology) if topology.source == IBDIAGNET else text.removeprefix(HEADING)
    )  # A db_csv has keys.


def importer_for(source: Source, known_nodes: Sequence[str] = ()) -> Importer:
    from netmon.importers.prometheus.importer import Importer

    given: Mapping[str, str] = {DEFAULT_FABRIC: source.topology_text} if source.topology_text else {}
    return Importer(source, given, known_nodes)


def period(since: float | None, until: float | None, now: float, usual_seconds: float) -> tuple[float, float]:
    until = min(now if until is None else until, now)
    since = until - usual_seconds if since is None else since
    if since >= until:
        raise InputError(f"the period from {iso_text(since)} to {iso_text(until)} is empty, or has not begun")
    if until - since > _LONGEST_SECONDS:
        raise InputError(
            f"at most 7 days can be read from Prometheus at once, and this is {duration_text(until - since)}"
        )
    return since, until


def read_period(importer: Importer, since: float, until: float) -> Iterator[Report]:
    """Yields the reports in order, with a progress bar, and then says what it found. Finding nothing is an error."""
    from rich.console import Console
    from rich.progress import Progress

    from netmon.importers.prometheus.server import Server

    gc.set_threshold(
        100_000
    )  # A piece is a million objects with no cycles, and walking them costs a sixth of the time.
    console, count = Console(stderr=True), 0
    bar = Progress(console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal)
    with contextlib.closing(Server(importer.source.access)) as server, bar:
        task = bar.add_task("Reading Prometheus", total=until - since)
        for end, reports in importer.pieces(server, since, until):
            yield from reports
            count += len(reports)
            bar.update(task, completed=end - since)
    for line in importer.found() if count else importer.lacks():
        common.note(line)
    if not count:
        raise InputError(
            f"{server.name} has no series of RDMA ports, switches or GPUs from {iso_text(since)} to {iso_text(until)}"
        )
