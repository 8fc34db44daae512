"""`netmon-agent qualify`"""

from __future__ import annotations

import time

import typer

from netmon.cli.qualify import finish
from netmon.model.scaling import DEFAULT_COLLAPSE_RATIO
from netmon.terminal import common
from netmon.terminal import probe_options as opt
from netmon.terminal.probe_options import DEFAULT
from netmon_agent.cli import options


def qualify(
    context: typer.Context,
    tokens: opt.Tokens = DEFAULT.shape.tokens,
    hidden: opt.Hidden = DEFAULT.shape.hidden,
    size: opt.Size = None,
    measure_seconds: opt.MeasureSeconds = DEFAULT.shape.measure_seconds,
    deadline_seconds: opt.Deadline = DEFAULT.deadline_seconds,
    force: opt.Force = False,
    as_json: common.JsonOption = False,
    node: options.NodeOption = None,
    probe_interface: options.ProbeInterfaceOption = None,
    probe_python: options.ProbePythonOption = None,
    sysfs_root: options.SysfsRootOption = options.DEFAULT_SYSFS_ROOT,
    config: options.ConfigOption = None,
) -> None:
    """Be one rank of `netmon qualify`, under torchrun or srun. Rank 0 prints the result."""
    from netmon.rules.probes.pairs import nodes_of
    from netmon.rules.probes.qualification import qualification
    from netmon_agent.probes.standalone import run_rank

    settings = options.load_settings(config, node=node, probe_interface=probe_interface, probe_python=probe_python)
    plan = opt.make_plan(context.params, "qualify")
    if result := run_rank(settings, sysfs_root, plan, DEFAULT_COLLAPSE_RATIO, common.note):
        finish(qualification(result, nodes_of(result.pairs), time.time(), DEFAULT_COLLAPSE_RATIO, None, []), as_json)
