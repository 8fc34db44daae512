"""The `netmon-agent` command. Subcommands import what is heavy only when they run."""

from __future__ import annotations

from netmon.cli import common
from netmon_agent.cli import probe, run, snapshot, sweep

app = common.new_app("Reads a node's RDMA ports and GPUs, and runs probes for netmon.")
app.command()(run.run)
app.command()(snapshot.snapshot)
app.command()(probe.probe)
app.command()(sweep.sweep)


def main() -> None:
    common.run(app, "netmon-agent", lambda _: common.USAGE_EXIT)
