"""The command `netmon-agent watch`."""

from __future__ import annotations

import logging
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from netmon.base.errors import InputError, NetmonError
from netmon.model.logs import Given, Watched
from netmon.model.scaling import DEFAULT_COLLAPSE_RATIO
from netmon.terminal import common, options
from netmon_agent.cli import agent_options
from netmon_agent.cli.config import load_settings


# netmon's options end at the command's name, so the command keeps its own options even without `--`.
@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, metavar="COMMAND", help="The command and its arguments, after --.")
@click.option(
    "--record", type=options.PATH, metavar="DIR", help="Save a recording, in a subfolder named after this node."
)
@click.option(
    "--node-count",
    type=options.Number(int, 1, 10**6),
    help="The number of nodes in the run, if neither the output nor the launcher says.",
)
@click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document, and the command's output on standard error."
)
@agent_options.node
@agent_options.sysfs_root
@agent_options.config
def watch(
    command: Sequence[str],
    record: Path | None,
    node_count: int | None,
    as_json: bool,
    node: str | None,
    sysfs_root: Path,
    config: Path | None,
) -> None:
    """Run a command and watch the adapters. Report what they did beside the command's own result."""
    from netmon_agent.jobs.child import exit_like, hold_signals, open_closed_streams

    if not command[0]:
        raise InputError("the command's name is empty")
    open_closed_streams()
    hold_signals()
    from netmon_agent.jobs.observer import SLOWEST_INTERVAL_SECONDS
    from netmon_agent.jobs.session import NotStarted, Session

    settings = load_settings(config, node=node, interval_seconds=SLOWEST_INTERVAL_SECONDS)
    session = Session(settings, sysfs_root, record)
    try:
        _report(session.run(command, 2 if as_json else 1, node_count), as_json)
        if session.folder:
            common.note(f"recorded in {session.folder}")
    except NotStarted as error:
        if session.folder:  # Otherwise an empty recording would lie beside the next attempt's.
            shutil.rmtree(session.folder, ignore_errors=True)
        common.note(f"netmon-agent: {error}")
        sys.exit(error.exit_status)
    except (Exception, SystemExit) as error:  # rich raises SystemExit when its pipe is closed.
        if session.exit_status is None:
            raise
        if not isinstance(error, BrokenPipeError | SystemExit):
            logging.getLogger(__name__).error("no report: %s", error, exc_info=not isinstance(error, NetmonError))
    exit_like(session.exit_status or 0)


def _report(watched: Watched, as_json: bool) -> None:
    import contextlib

    import msgspec

    from netmon.explain.verdict import explain
    from netmon.formats.logs.recordings import watched_log
    from netmon.terminal.explain_output import print_explanation

    logs = [watched_log([watched])]
    result = explain(logs, Given(node_counts_flag="--node-count", collapse_ratio=DEFAULT_COLLAPSE_RATIO))
    if as_json:
        about = {"node": watched.node, "exit_status": watched.exit_status, "ports": watched.ports}
        common.print_json(msgspec.structs.asdict(result) | about)
    else:
        with contextlib.redirect_stdout(sys.stderr):  # Standard output belongs to the command.
            print()
            print_explanation(result, logs)
