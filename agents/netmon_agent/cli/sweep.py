"""`netmon-agent sweep`."""

from __future__ import annotations

from typing import Annotated

import typer

from netmon.base.errors import InputError
from netmon.terminal import common
from netmon_agent.cli import options

QUERIES_PER_SECOND = 2000
QUERY_TIMEOUT_SECONDS = 0.2


def sweep(
    collector: common.CollectorOption = common.DEFAULT_COLLECTOR,
    interval: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Keep sweeping at this pace. Default: sweep once.")
    ] = None,
    device: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The adapter, and so the fabric. Default: the fastest active one."),
    ] = None,
    port: Annotated[int | None, typer.Option(metavar="N", min=1, max=254, help="The adapter's port.")] = None,
    max_rate: Annotated[
        int, typer.Option(metavar="N", min=0, max=10**9, help="Queries a second, at most. 0 is no limit.")
    ] = QUERIES_PER_SECOND,
    query_timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long to wait for each answer.")
    ] = QUERY_TIMEOUT_SECONDS,
    ufm: Annotated[
        str | None, typer.Option(metavar="URL", help="Take the counters from UFM's telemetry endpoint instead.")
    ] = None,
    node: options.NodeOption = None,
    sysfs_root: options.SysfsRootOption = options.DEFAULT_SYSFS_ROOT,
    config: options.ConfigOption = None,
) -> None:
    """Read topology, routes and switch counters, and push them."""
    from contextlib import ExitStack, closing

    from netmon_agent.switches import access, loop
    from netmon_agent.switches.sweeper import Sweeper
    from netmon_agent.switches.ufm import PACE_SECONDS, UfmSweeper
    from netmon_agent.switches.uploader import Uploader

    name = options.load_settings(config, node=node, interval_seconds=interval).node_name()
    if not 0.001 <= query_timeout <= 60:
        raise InputError("--query-timeout must be from 0.001 to 60 seconds")
    if ufm is not None and (device or port):
        raise InputError("--device and --port do not go with --ufm")
    common.log_to_stderr()
    pace_seconds = interval if ufm is None else max(interval or 0, PACE_SECONDS)
    with ExitStack() as stack:
        uploader = stack.enter_context(closing(Uploader(collector, name, pace_seconds)))
        if ufm is not None:
            once = UfmSweeper(ufm, uploader).sweep
        else:
            mad = stack.enter_context(closing(access.open_port(sysfs_root, device, port, query_timeout, max_rate)))
            once = Sweeper(mad, uploader).sweep
        if interval is None:
            loop.sweep_once(once)
        else:
            loop.keep_sweeping(once, uploader, interval)
