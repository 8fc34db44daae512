"""The command `netmon qualify`."""

from __future__ import annotations

import os
import sys
from typing import Any

import click

from netmon.base.errors import InputError
from netmon.terminal import common, options, probe_options


@click.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
@probe_options.nodes
@probe_options.qualify_plan
@options.collector
@options.as_json
@click.pass_context
def qualify(context: click.Context, /, nodes: str | None, collector: str, as_json: bool, **plan: Any) -> None:
    """Probe an allocation and name the nodes to exclude. Exits as `status` does.

    Under srun or torchrun, with no --nodes, it becomes `netmon-agent qualify` and takes that command's options:
    each copy is one rank, and no collector or agent is needed.
    """
    if nodes is None and ("RANK" in os.environ or "SLURM_STEP_NUM_TASKS" in os.environ):
        os.execv(sys.executable, [sys.executable, "-m", "netmon_agent", *sys.argv[1:]])
    if context.args:
        raise InputError(f"qualify does not take {context.args[0]} (see --help)")
    from netmon.cli.remote_probe import run_remote
    from netmon.client import Client

    request = probe_options.make_request(nodes, probe_options.make_plan(plan, "qualify"))
    with Client(collector, "operator") as client:
        status = run_remote(client, request)
    assert status.qualification is not None
    common.show_qualification(status.qualification, as_json)
    sys.exit(common.status_exit(status.qualification.status))
