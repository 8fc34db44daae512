"""The `netmon` command."""

from __future__ import annotations

from collections.abc import Sequence

from netmon.terminal import common
from netmon.terminal.program import Program

app = Program(
    "netmon",
    "Network health and InfiniBand congestion monitor for GPU clusters.",
    "netmon.cli",
    [
        "serve",
        "status",
        "history",
        "why",
        "link",
        "scale-test",
        "explain",
        "qualify",
        "audit",
        "topology",
        "racks",
        "record",
        "replay",
        "demo",
        "silence",
        "forget",
        "token",
    ],
)


def _failure_exit(arguments: Sequence[str]) -> int:
    return common.UNKNOWN_EXIT if arguments[0] in ("status", "qualify", "audit") else common.USAGE_EXIT


def main() -> None:
    app.run(_failure_exit)
