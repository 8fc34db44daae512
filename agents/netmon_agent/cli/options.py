"""Options that several of the agent's commands take."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from netmon_agent.cli.config import DEFAULT_CONFIG as DEFAULT_CONFIG
from netmon_agent.cli.config import DEFAULT_SYSFS_ROOT as DEFAULT_SYSFS_ROOT
from netmon_agent.cli.config import load_settings as load_settings

ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config",
        envvar="NETMON_AGENT_CONFIG",
        metavar="FILE",
        help=f"Settings, in TOML. Default: {DEFAULT_CONFIG} if it exists.",
    ),
]
SysfsRootOption = Annotated[
    Path, typer.Option("--sysfs-root", metavar="DIR", exists=True, file_okay=False, help="Where sysfs is mounted.")
]
NodeOption = Annotated[
    str | None,
    typer.Option("--node", metavar="NAME", help="This node's name. Default: Slurm's, else the short host name."),
]
ProbeInterfaceOption = Annotated[
    str | None, typer.Option("--probe-interface", metavar="IF", help="The network interface on which probes meet.")
]
ProbePythonOption = Annotated[
    str | None, typer.Option("--probe-python", metavar="PATH", help="A Python that has torch. Default: this one.")
]
