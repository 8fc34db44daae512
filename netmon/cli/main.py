"""The `netmon` command."""

from __future__ import annotations

from collections.abc import Sequence

from netmon.terminal import common
from netmon.terminal.program import Program

app = Program(
    "netmon",
    "Network health and InfiniBand congestion monitor for GPU clusters.",
    "netmon.cli",
    {
        "get started": ["demo", "status"],
        "explain a slow or failed job": ["why", "explain"],
        "test nodes with traffic": ["scale-test", "qualify"],
        "inspect cables and switches": ["link", "audit", "topology", "racks"],
        "look back at an incident": ["history", "record", "replay"],
        "run and maintain the collector": ["serve", "token", "silence", "forget"],
    },
)


def _failure_exit(arguments: Sequence[str]) -> int:
    return common.UNKNOWN_EXIT if arguments[0] in ("status", "qualify", "audit") else common.USAGE_EXIT


def main() -> None:
    app.run(_failure_exit)
