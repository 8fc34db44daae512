"""The `netmon-agent` command."""

from __future__ import annotations

from collections.abc import Sequence

from netmon.terminal import common
from netmon.terminal.program import Program

app = Program(
    "netmon-agent",
    "Reads a node's RDMA ports and GPUs, and runs probes for netmon.",
    "netmon_agent.cli",
    {
        "check this node": ["check", "snapshot", "slurm-hook"],
        "follow a job": ["watch", "trace"],
        "test nodes with traffic": ["probe", "qualify"],
        "feed the collector": ["run", "sweep"],
    },
)


def _failure_exit(arguments: Sequence[str]) -> int:
    """Returns the exit status for bad usage or a crash, which for `check` is "could not tell".

    A misspelt `check` is treated the same way, or a typo in a hook would drain the node.
    """
    from netmon_agent.check import formats

    command = arguments[0].replace("_", "-")
    output = formats.format_meant(arguments[1:])
    if command != "check" and (command in list(app.commands) or output is None):
        return common.USAGE_EXIT
    if output in ("nagios", "npd", "slurm"):
        print("UNKNOWN: netmon-agent check failed; its standard error says why", flush=True)
    return formats.exit_status(output or "table", "unknown")


def main() -> None:
    app.run(_failure_exit)
