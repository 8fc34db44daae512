"""`netmon-agent watch`"""

from __future__ import annotations

import logging
import shutil
from pathlib import Path
from typing import Annotated

import typer

from netmon.base.errors import InputError, NetmonError
from netmon.model.logs import Given, Watched
from netmon.model.scaling import DEFAULT_COLLAPSE_RATIO
from netmon.terminal import common
from netmon_agent.cli import options

# Options end at the command's name, so that its own are left alone even without `--`.
CONTEXT = {"allow_interspersed_args": False}


def watch(
    command: Annotated[list[str], typer.Argument(metavar="COMMAND", help="With its arguments, after --.")],
    record: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save a recording, in a subfolder named after this node.")
    ] = None,
    node_count: Annotated[
        int | None, typer.Option(min=1, max=10**6, help="The run's nodes, where the output and launcher do not say.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON document, and the command's output on standard error.")
    ] = False,
    node: options.NodeOption = None,
    sysfs_root: options.SysfsRootOption = options.DEFAULT_SYSFS_ROOT,
    config: options.ConfigOption = None,
) -> None:
    """Run a command and watch the adapters. Report what they did beside the command's own result."""
    from netmon_agent.jobs.child import exit_like, hold_signals, open_closed_streams

    if not command[0]:
        raise InputError("the command's name is empty")
    open_closed_streams()
    hold_signals()
    from netmon_agent.jobs.observer import SLOWEST_INTERVAL_SECONDS
    from netmon_agent.jobs.session import NotStarted, Session

    settings = options.load_settings(config, node=node, interval_seconds=SLOWEST_INTERVAL_SECONDS)
    session = Session(settings, sysfs_root, record)
    try:
        _report(session.run(command, 2 if as_json else 1, node_count), as_json)
        if session.folder:
            common.note(f"recorded in {session.folder}")
    except NotStarted as error:
        if session.folder:  # or the next try would stand beside a recording of nothing
            shutil.rmtree(session.folder, ignore_errors=True)
        common.note(f"netmon-agent: {error}")
        raise typer.Exit(error.exit_status) from None
    except (Exception, SystemExit) as error:  # rich exits when its pipe is closed
        if session.exit_status is None:
            raise
        if not isinstance(error, BrokenPipeError | SystemExit):
            logging.getLogger(__name__).error("no report: %s", error, exc_info=not isinstance(error, NetmonError))
    exit_like(session.exit_status or 0)


def _report(watched: Watched, as_json: bool) -> None:
    import contextlib
    import sys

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
        with contextlib.redirect_stdout(sys.stderr):  # standard output is the command's alone
            print()
            print_explanation(result, logs)
