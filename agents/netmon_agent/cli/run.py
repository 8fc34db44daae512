"""`netmon-agent run`."""

from __future__ import annotations

from typing import Annotated

import typer

from netmon.cli import common
from netmon_agent.cli import options


def run(
    collector: common.CollectorOption = common.DEFAULT_COLLECTOR,
    node: options.NodeOption = None,
    interval: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="The time between readings. Default: 5.")
    ] = None,
    sysfs_root: options.SysfsRootOption = options.DEFAULT_SYSFS_ROOT,
    probe_interface: options.ProbeInterfaceOption = None,
    probe_python: options.ProbePythonOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Read this node, push the reports to the collector, and run the probes that it asks for."""
    from netmon_agent.daemon import run_until_signalled

    settings = options.load_settings(
        config, node=node, interval_seconds=interval, probe_interface=probe_interface, probe_python=probe_python
    )
    common.log_to_stderr()
    run_until_signalled(settings, sysfs_root, collector)
