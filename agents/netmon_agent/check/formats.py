"""Prints a node's verdict and picks its exit status, for each format.

The formats need different exit codes: Nagios's code for a warning would drain a Slurm node.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Literal, get_args

from netmon.base.text import printable
from netmon.model.check import NodeHealth
from netmon.model.health import Status
from netmon.terminal import common

Format = Literal["table", "json", "slurm", "nagios", "npd"]
_EXITS: dict[Format, dict[Status, int]] = {
    "slurm": {"healthy": 0, "degraded": 0, "critical": 1, "unknown": 0},
    "npd": {"healthy": 0, "degraded": 0, "critical": 1, "unknown": 2},
}
_WORDS: dict[Status, str] = {"healthy": "OK", "degraded": "WARNING", "critical": "CRITICAL", "unknown": "UNKNOWN"}
_NPD_MAX_BYTES = 80


def exit_status(output: Format, status: Status, fail_unknown: bool = False) -> int:
    if output == "slurm" and status == "unknown" and fail_unknown:
        return 1
    if output in _EXITS:
        return _EXITS[output][status]
    return common.status_exit(status)


def format_meant(arguments: Sequence[str]) -> Format | None:
    """Returns the format that the user meant, even if the command line does not parse or misspells `--format`."""
    words = [word.rpartition("=")[2].strip().lower() for word in arguments]
    named: list[Format] = [name for word in words for name in get_args(Format) if word == name]
    if named:
        return named[-1]
    return "slurm" if os.environ.get("SLURM_SCRIPT_CONTEXT") in ("prolog_slurmd", "epilog_slurmd") else None


def short_summary(health: NodeHealth) -> str:
    """Returns the summary without the node's name, for a line that is shown beside that name.

    It contains no `|`, because Nagios and the readers of sinfo's output split lines there.
    """
    return printable(health.summary.removeprefix(f"{health.node}/")).replace("|", "/")


def show(health: NodeHealth, output: Format) -> None:
    line = f"{_WORDS[health.status]}: {short_summary(health)}"
    if output == "json":
        common.print_json(health)
    elif output == "table":
        _print_table(health)
    elif output == "nagios":
        counts = {s: sum(f.severity == s for f in health.findings) for s in ("critical", "warning")}
        data = f"ports={health.coverage.host_ports} critical={counts['critical']} warnings={counts['warning']}"
        print(f"{line} | {data}" if health.checks else line, flush=True)
    else:
        print(line.encode()[:_NPD_MAX_BYTES].decode(errors="ignore") if output == "npd" else line, flush=True)


def _print_table(health: NodeHealth) -> None:
    from netmon.terminal import render

    out = render.console()
    out.print(render.headline(health.status, health.summary))
    if health.checks:
        rows = ((check.name, check.result, check.observed, check.expected) for check in health.checks)
        render.print_table(out, ("check", "result", "observed", "expected"), rows)
    render.print_findings(out, health.findings)
