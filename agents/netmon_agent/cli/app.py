"""The subcommands of `netmon-agent`. They import what is heavy only when they run."""

from __future__ import annotations

from netmon.terminal import common
from netmon_agent.cli import check, probe, qualify, run, snapshot, sweep, watch

app = common.new_app("Reads a node's RDMA ports and GPUs, and runs probes for netmon.")
app.command()(run.run)
app.command()(snapshot.snapshot)
app.command()(check.check)
app.command()(check.slurm_hook)
app.command()(probe.probe)
app.command()(qualify.qualify)
app.command(context_settings=watch.CONTEXT)(watch.watch)
app.command()(sweep.sweep)


def main() -> None:
    names = [command.name or getattr(command.callback, "__name__", "") for command in app.registered_commands]
    common.run(app, "netmon-agent", lambda arguments: check.failure_exit(arguments, names))
