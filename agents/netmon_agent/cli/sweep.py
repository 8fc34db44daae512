"""The command `netmon-agent sweep`."""

from __future__ import annotations

from pathlib import Path

import click
from click.core import ParameterSource

from netmon.base.errors import InputError
from netmon.terminal import common, options
from netmon_agent.cli import agent_options
from netmon_agent.cli.config import load_settings

QUERIES_PER_SECOND = 2000
QUERY_TIMEOUT_SECONDS = 0.2


@click.command()
@options.collector
@click.option(
    "--interval", type=options.FLOAT, metavar="SECONDS", help="Keep sweeping at this interval. Default: sweep once."
)
@click.option(
    "--device", metavar="NAME", help="The adapter, which selects the fabric. Default: the fastest active one."
)
@click.option("--port", type=options.Number(int, 1, 254), metavar="N", help="The adapter's port.")
@click.option(
    "--max-rate",
    type=options.Number(int, 0, 10**9),
    default=QUERIES_PER_SECOND,
    metavar="N",
    help="The most queries a second. 0 means no limit. Unless it is given, counters are read ten times as fast.",
)
@click.option(
    "--query-timeout",
    type=options.FLOAT,
    default=QUERY_TIMEOUT_SECONDS,
    metavar="SECONDS",
    help="How long to wait for each answer.",
)
@click.option("--ufm", metavar="URL", multiple=True, help="Read this UFM telemetry endpoint instead. May be repeated.")
@options.own_fabric
@agent_options.node
@agent_options.sysfs_root
@agent_options.config
def sweep(
    collector: str,
    interval: float | None,
    device: str | None,
    port: int | None,
    max_rate: int,
    query_timeout: float,
    ufm: tuple[str, ...],
    fabric: str | None,
    node: str | None,
    sysfs_root: Path,
    config: Path | None,
) -> None:
    """Read topology, routes and counters, and push them. An M_Key goes in NETMON_M_KEY."""
    from contextlib import ExitStack, closing

    from netmon_agent.switches import access, loop
    from netmon_agent.switches.sweeper import Sweeper
    from netmon_agent.switches.ufm import PACE_SECONDS, UfmSweeper
    from netmon_agent.switches.uploader import Uploader

    settings = load_settings(config, node=node, interval_seconds=interval)
    name = settings.node_name()
    if not 0.001 <= query_timeout <= 60:
        raise InputError("--query-timeout must be from 0.001 to 60 seconds")
    if ufm and (device or port):
        raise InputError("--device and --port do not go with --ufm")
    common.log_to_stderr()
    pace_seconds = max(interval or 0, PACE_SECONDS) if ufm else interval
    with ExitStack() as stack:
        uploader = stack.enter_context(closing(Uploader(collector, name, pace_seconds, fabric)))
        if ufm:
            once = UfmSweeper(ufm, uploader).sweep
        else:
            is_given = click.get_current_context().get_parameter_source("max_rate") != ParameterSource.DEFAULT
            channels = access.open_channels(sysfs_root, device, port, query_timeout, max_rate if is_given else None)
            once = Sweeper(stack.enter_context(closing(channels)), uploader, settings.wait_tick_bytes).sweep
        if interval is None:
            loop.sweep_once(once)
        else:
            loop.keep_sweeping(once, uploader, interval)
