"""The command `netmon-agent check`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import get_args

import click
import msgspec

from netmon.base.errors import InputError, NetmonError
from netmon.terminal import common, options
from netmon_agent.check import formats
from netmon_agent.check.settings import CheckSettings
from netmon_agent.cli import agent_options
from netmon_agent.cli.config import load_settings
from netmon_agent.settings import AgentSettings

_FLAGS = {"timeout_seconds": "timeout", "budget_seconds": "budget"}


@click.command()
@click.option(
    "--format",
    "output",
    type=options.Choice(get_args(formats.Format)),
    default="table",
    help="The output format, which also sets the exit codes.",
)
@click.option("--expect-ports", type=options.INT, metavar="N", help="The number of compute ports that must be up.")
@click.option("--expect-gbps", type=options.FLOAT, metavar="N", help="The rate that each compute port must have.")
@agent_options.deep
@click.option(
    "--budget", type=options.FLOAT, metavar="SECONDS", help="The time for --deep's probe and retest. Default: 90."
)
@click.option(
    "--timeout",
    type=options.FLOAT,
    metavar="SECONDS",
    help="Give up after this long, not counting the budget. Default: 20.",
)
@click.option("--state-dir", type=options.PATH, metavar="DIR", help="Where readings are kept for the next check.")
@click.option(
    "--collector",
    envvar="NETMON_COLLECTOR",
    show_envvar=True,
    metavar="URL",
    help="A collector to ask about peers and congestion. Optional.",
)
@agent_options.node
@agent_options.probe_python
@agent_options.sysfs_root
@agent_options.config
def check(
    output: formats.Format,
    expect_ports: int | None,
    expect_gbps: float | None,
    deep: bool,
    budget: float | None,
    timeout: float | None,
    state_dir: Path | None,
    collector: str | None,
    node: str | None,
    probe_python: str | None,
    sysfs_root: Path,
    config: Path | None,
) -> None:
    """Say whether this node's links are fit for a job."""
    from netmon_agent.check.node import Request, check_node, could_not_tell

    fail_unknown = False
    try:
        settings = _with_flags(
            load_settings(config, node=node, probe_python=probe_python),
            expect_ports=expect_ports,
            expect_gbps=expect_gbps,
            budget_seconds=budget,
            timeout_seconds=timeout,
            state_dir=state_dir and str(state_dir),
        )
        health = check_node(Request(settings, sysfs_root, config, collector, deep))
        fail_unknown = settings.check.fail_unknown
    except NetmonError as error:
        common.note(f"netmon-agent: {error}")
        health = could_not_tell(node or "", str(error))
    formats.show(health, output)
    sys.exit(formats.exit_status(output, health.status, fail_unknown))


def _with_flags(settings: AgentSettings, **flags: object) -> AgentSettings:
    """Returns the settings with the given flags applied. A flag has the same bounds as its setting."""
    given = {name: value for name, value in flags.items() if value is not None}
    try:
        merged = msgspec.convert(msgspec.to_builtins(settings.check) | given, CheckSettings)
    except msgspec.ValidationError as error:
        problem, _, key = str(error).replace("`", "").partition(" - at $.")
        raise InputError(f"--{_FLAGS.get(key, key.replace('_', '-'))}: {problem}") from None
    return msgspec.structs.replace(settings, check=merged)
