"""The command `netmon-agent snapshot`."""

from __future__ import annotations

from pathlib import Path

import click

from netmon.terminal import common, options
from netmon_agent.cli import agent_options
from netmon_agent.cli.config import load_settings


@click.command()
@click.option(
    "--format",
    "output",
    type=options.Choice(["table", "report", "node-exporter"]),
    default="table",
    help="A table to read, a JSON report, or metrics under node_exporter's names.",
)
@agent_options.node
@agent_options.sysfs_root
@agent_options.config
def snapshot(output: str, node: str | None, sysfs_root: Path, config: Path | None) -> None:
    """Read this node once and print what was read."""
    from netmon_agent import node_exporter, tables
    from netmon_agent.sampler import Sampler

    with Sampler(load_settings(config, node=node), sysfs_root) as sampler:
        report = sampler.read(verbatim=output == "node-exporter")  # The first reading includes every counter.
    if output == "report":
        common.print_json(report)
    elif output == "table":
        print(tables.render(report), flush=True)
    else:
        print(node_exporter.render(report), end="", flush=True)
        for line in tables.unread_lines(report):
            common.note(line)
