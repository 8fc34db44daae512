"""Options that several of the agent's commands take."""

from __future__ import annotations

from pathlib import Path

import click

from netmon.terminal.options import PATH
from netmon_agent.cli.config import DEFAULT_CONFIG, DEFAULT_SYSFS_ROOT

# env NETMON_AGENT_CONFIG: This is the agent's settings file (`--config`). The default is `/etc/netmon/agent.toml`, if
#   it exists.
config = click.option(
    "--config",
    type=PATH,
    envvar="NETMON_AGENT_CONFIG",
    show_envvar=True,
    metavar="FILE",
    help=f"Settings, in TOML. Default: {DEFAULT_CONFIG} if it exists.",
)
sysfs_root = click.option(
    "--sysfs-root",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=DEFAULT_SYSFS_ROOT,
    metavar="DIR",
    help="Where sysfs is mounted.",
)
node = click.option("--node", metavar="NAME", help="This node's name. Default: Slurm's, else the short host name.")
probe_interface = click.option(
    "--probe-interface", metavar="IF", help="The network interface on which a probe's ranks connect to each other."
)
probe_python = click.option("--probe-python", metavar="PATH", help="A Python that has torch. Default: this one.")
deep = click.option("--deep", is_flag=True, help="Also run a short all-reduce between this node's GPUs.")
