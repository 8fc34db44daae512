"""`netmon qualify`"""

from __future__ import annotations

import os
import sys

import typer

from netmon.base.errors import InputError
from netmon.cli.status import show_health
from netmon.model.health import Health
from netmon.terminal import common
from netmon.terminal import probe_options as opt
from netmon.terminal.probe_options import DEFAULT


def qualify(
    context: typer.Context,
    nodes: opt.Nodes = None,
    tokens: opt.Tokens = DEFAULT.shape.tokens,
    hidden: opt.Hidden = DEFAULT.shape.hidden,
    size: opt.Size = None,
    measure_seconds: opt.MeasureSeconds = DEFAULT.shape.measure_seconds,
    deadline_seconds: opt.Deadline = DEFAULT.deadline_seconds,
    force: opt.Force = False,
    collector: common.CollectorOption = common.DEFAULT_COLLECTOR,
    as_json: common.JsonOption = False,
) -> None:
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

    request = opt.make_request(nodes, opt.make_plan(context.params, "qualify"))
    with Client(collector, "operator") as client:
        status = run_remote(client, request)
    assert status.qualification is not None
    finish(status.qualification, as_json)


def finish(health: Health, as_json: bool) -> None:
    show_health(health, as_json)
    if health.exclude and not as_json:
        print(f"\n--exclude={health.exclude}")
    raise typer.Exit(common.STATUS_EXIT[health.status])
