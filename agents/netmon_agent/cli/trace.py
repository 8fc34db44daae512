"""The command `netmon-agent trace`."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from netmon.base.errors import InputError
from netmon.terminal import common, options


# netmon's options end at the command's name, so the command keeps its own options even without `--`.
@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, metavar="COMMAND", help="The command and its arguments, after --.")
@click.option("--job", metavar="ID", help="The job's name in `netmon why`. Default: the scheduler's id.")
@click.option("--install", type=options.PATH, metavar="DIR", help="Copy the hook to this folder, and use the copy.")
@click.option("--variables", is_flag=True, help="Print the variables that switch tracing on, and run nothing.")
def trace(command: Sequence[str], job: str | None, install: Path | None, variables: bool) -> None:
    """Run a PyTorch job, and let the agent read its collectives."""
    from netmon_agent.trace import launch

    if job is not None and not (0 < len(job) <= 255 and job.isprintable()):
        raise InputError("--job must have 1 to 255 printable characters")
    if command and variables:
        raise InputError("--variables runs nothing, so give it no command")
    if not (command[0] if command else variables or install):
        raise InputError("give the job's command after --, or --variables or --install")
    settings = launch.trace_variables(install or launch.HOOK_FOLDER, job)
    if install:
        launch.install_hook(install)
    if variables:
        print("\n".join(f"export {name}={shlex.quote(value)}" for name, value in settings.items()), flush=True)
    if command:
        try:
            launch.become(command, settings)
        except OSError as error:
            common.note(f"netmon-agent: cannot run {command[0]}: {error.strerror}")
            sys.exit(127 if isinstance(error, FileNotFoundError) else 126)  # A shell uses the same codes.
