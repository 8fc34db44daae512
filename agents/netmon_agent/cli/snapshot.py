"""`netmon-agent snapshot`."""

from __future__ import annotations

from typing import Annotated, Literal

import typer

from netmon.terminal import common
from netmon_agent.cli import options


def snapshot(
    output: Annotated[
        Literal["table", "report", "node-exporter"],
        typer.Option("--format", help="For a person, as a JSON report, or under node_exporter's metric names."),
    ] = "table",
    node: options.NodeOption = None,
    sysfs_root: options.SysfsRootOption = options.DEFAULT_SYSFS_ROOT,
    config: options.ConfigOption = None,
) -> None:
    """Read this node once and print what was read."""
    from netmon_agent import node_exporter, tables
    from netmon_agent.sampler import Sampler

    with Sampler(options.load_settings(config, node=node), sysfs_root) as sampler:
        report = sampler.read(verbatim=output == "node-exporter")  # the first reading holds every counter
    if output == "report":
        common.print_json(report)
    elif output == "table":
        print(tables.render(report), flush=True)
    else:
        print(node_exporter.render(report), end="", flush=True)
        for line in tables.unread_lines(report):
            common.note(line)
