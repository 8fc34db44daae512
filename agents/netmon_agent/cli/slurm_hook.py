"""The command `netmon-agent slurm-hook`."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

import click

from netmon.terminal import options
from netmon_agent.cli import agent_options
from netmon_agent.cli.config import DEFAULT_CONFIG


@click.command()
@click.argument(
    "moment",
    type=options.Choice(["prolog", "epilog", "health"]),
    metavar="HOOK",
    help="The Slurm hook that is calling: prolog, epilog or health.",
)
@agent_options.deep
@agent_options.sysfs_root
@click.option(
    "--config",
    type=options.PATH,
    default=DEFAULT_CONFIG,
    metavar="FILE",
    help="Settings, in a file that only root can change.",
)
def slurm_hook(moment: Literal["prolog", "epilog", "health"], deep: bool, sysfs_root: Path, config: Path) -> None:
    """Check this node, and drain or resume it. The scripts under agents/slurm/ call this."""
    from netmon_agent.check.slurm import hook

    if hook.run(moment, config, config != DEFAULT_CONFIG, sysfs_root, deep):
        print(hook.UNFIT, flush=True)
