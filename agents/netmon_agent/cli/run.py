"""The command `netmon-agent run`."""

from __future__ import annotations

from pathlib import Path

import click

from netmon.terminal import common, options
from netmon_agent.cli import agent_options
from netmon_agent.cli.config import load_settings


@click.command()
@options.collector
@agent_options.node
@click.option("--interval", type=options.FLOAT, metavar="SECONDS", help="The time between readings. Default: 5.")
@agent_options.sysfs_root
@agent_options.probe_interface
@agent_options.probe_python
@agent_options.config
def run(
    collector: str,
    node: str | None,
    interval: float | None,
    sysfs_root: Path,
    probe_interface: str | None,
    probe_python: str | None,
    config: Path | None,
) -> None:
    """Report this node to the collector, and run its probes."""
    from netmon_agent.daemon import run_until_signalled

    settings = load_settings(
        config, node=node, interval_seconds=interval, probe_interface=probe_interface, probe_python=probe_python
    )
    common.log_to_stderr()
    run_until_signalled(settings, sysfs_root, collector)
