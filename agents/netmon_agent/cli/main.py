"""The `netmon-agent` command."""

from __future__ import annotations

import sys

from netmon.terminal import process
from netmon_agent.cli import lean_run


def main() -> None:
    if flags := lean_run.parse(sys.argv[1:]):
        process.run_and_exit("netmon-agent", lambda: lean_run.start(flags), lambda: process.USAGE_EXIT)
    from netmon_agent.cli import app

    app.main()
