"""The command `netmon-agent qualify`."""

from __future__ import annotations

import sys
import time
from pathlib import Path
from typing import Any

import click

from netmon.model.scaling import DEFAULT_COLLAPSE_RATIO
from netmon.terminal import common, options, probe_options
from netmon_agent.cli import agent_options
from netmon_agent.cli.config import load_settings


@click.command()
@probe_options.qualify_plan
@options.as_json
@agent_options.node
@agent_options.probe_interface
@agent_options.probe_python
@agent_options.sysfs_root
@agent_options.config
def qualify(
    as_json: bool,
    node: str | None,
    probe_interface: str | None,
    probe_python: str | None,
    sysfs_root: Path,
    config: Path | None,
    **plan: Any,
) -> None:
    """Be one rank of `netmon qualify`, under torchrun or srun. Rank 0 prints the result."""
    from netmon.rules.probes.pairs import nodes_of
    from netmon.rules.probes.qualification import qualification
    from netmon_agent.probes.standalone import run_rank

    settings = load_settings(config, node=node, probe_interface=probe_interface, probe_python=probe_python)
    if result := run_rank(
        settings, sysfs_root, probe_options.make_plan(plan, "qualify"), DEFAULT_COLLAPSE_RATIO, common.note
    ):
        health = qualification(result, nodes_of(result.pairs), time.time(), DEFAULT_COLLAPSE_RATIO, None, [])
        common.show_qualification(health, as_json)
        sys.exit(common.status_exit(health.status))
