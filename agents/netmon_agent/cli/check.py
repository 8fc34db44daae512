"""`netmon-agent check` and `netmon-agent slurm-hook`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import typer

from netmon.base.errors import InputError, NetmonError
from netmon.terminal import common
from netmon_agent.check import formats
from netmon_agent.check.settings import CheckSettings
from netmon_agent.cli import options
from netmon_agent.settings import AgentSettings

DeepOption = Annotated[bool, typer.Option("--deep", help="Also run a short all-reduce between this node's GPUs.")]
_FLAGS = {"timeout_seconds": "timeout", "budget_seconds": "budget"}


def check(
    output: Annotated[
        formats.Format, typer.Option("--format", help="Who reads the result. It also sets the exit codes.")
    ] = "table",
    expect_ports: Annotated[int | None, typer.Option(metavar="N", help="Compute ports that must be up.")] = None,
    expect_gbps: Annotated[float | None, typer.Option(metavar="N", help="The rate of each compute port.")] = None,
    deep: DeepOption = False,
    budget: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="The time for --deep's probe and retest. Default: 90.")
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Give up after this long, besides the budget. Default: 20.")
    ] = None,
    state_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where readings are kept for the next check.")
    ] = None,
    collector: Annotated[
        str | None,
        typer.Option(envvar="NETMON_COLLECTOR", metavar="URL", help="Ask it about peers and congestion. Optional."),
    ] = None,
    node: options.NodeOption = None,
    probe_python: options.ProbePythonOption = None,
    sysfs_root: options.SysfsRootOption = options.DEFAULT_SYSFS_ROOT,
    config: options.ConfigOption = None,
) -> None:
    """Say whether this node's links are fit for a job."""
    from netmon_agent.check.node import Request, check_node, could_not_tell

    fail_unknown = False
    try:
        settings = _with_flags(
            options.load_settings(config, node=node, probe_python=probe_python),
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
    raise typer.Exit(formats.exit_status(output, health.status, fail_unknown))


def _with_flags(settings: AgentSettings, **flags: object) -> AgentSettings:
    """Flags keep to the same bounds as the settings."""
    given = {name: value for name, value in flags.items() if value is not None}
    try:
        merged = msgspec.convert(msgspec.to_builtins(settings.check) | given, CheckSettings)
    except msgspec.ValidationError as error:
        problem, _, key = str(error).replace("`", "").partition(" - at $.")
        raise InputError(f"--{_FLAGS.get(key, key.replace('_', '-'))}: {problem}") from None
    return msgspec.structs.replace(settings, check=merged)


def slurm_hook(
    moment: Annotated[
        Literal["prolog", "epilog", "health"], typer.Argument(metavar="HOOK", help="Which of them calls.")
    ],
    deep: DeepOption = False,
    sysfs_root: options.SysfsRootOption = options.DEFAULT_SYSFS_ROOT,
    config: Annotated[
        Path, typer.Option(metavar="FILE", help="Settings, which only root may be able to change.")
    ] = options.DEFAULT_CONFIG,
) -> None:
    """Check this node, and drain or resume it. The scripts under agents/slurm/ call this."""
    from netmon_agent.check.slurm import hook

    if hook.run(moment, config, config != options.DEFAULT_CONFIG, sysfs_root, deep):
        print(hook.UNFIT, flush=True)


def failure_exit(arguments: Sequence[str], commands: Sequence[str]) -> int:
    """Bad usage and a crash are "could not tell". That holds for a misspelt `check` too, or a typo would drain."""
    command = arguments[0].replace("-", "_")
    output = formats.format_meant(arguments[1:])
    if command != "check" and (command in commands or output is None):
        return common.USAGE_EXIT
    if output in ("nagios", "npd", "slurm"):
        print("UNKNOWN: netmon-agent check failed; its standard error says why", flush=True)
    return formats.exit_status(output or "table", "unknown")
