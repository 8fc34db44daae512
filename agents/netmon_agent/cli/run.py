"""`netmon-agent run`, for its help and usage errors. A new option goes into lean_run.py too."""

from __future__ import annotations

from typing import Annotated

import typer

from netmon.terminal import common
from netmon_agent.cli import lean_run, options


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
    """Report this node to the collector, and run its probes."""
    lean_run.start(lean_run.Flags(collector, node, interval, sysfs_root, probe_interface, probe_python, config))
