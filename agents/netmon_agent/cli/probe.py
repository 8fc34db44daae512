"""`netmon-agent probe`"""

from __future__ import annotations

from typing import Annotated

import typer

from netmon.cli import common
from netmon.cli import probe_options as opt
from netmon.cli.probe_options import DEFAULT
from netmon.model.probe import ProbeKind
from netmon.model.scaling import DEFAULT_COLLAPSE_RATIO
from netmon_agent.cli import options


def probe(
    context: typer.Context,
    kind: Annotated[ProbeKind, typer.Argument(metavar="alltoall|allreduce|pairs|ep|scale")],
    steps: opt.Steps = "2,4",
    cross_rail: opt.CrossRail = False,
    collective: opt.Probe = DEFAULT.collective,
    tokens: opt.Tokens = DEFAULT.shape.tokens,
    hidden: opt.Hidden = DEFAULT.shape.hidden,
    experts: opt.Experts = DEFAULT.shape.experts,
    top_k: opt.TopK = DEFAULT.shape.top_k,
    top_groups: opt.TopGroups = DEFAULT.shape.top_groups,
    hot_expert_ratio: opt.HotExpert = DEFAULT.shape.hot_expert_ratio,
    size: opt.Size = None,
    measure_seconds: opt.MeasureSeconds = DEFAULT.shape.measure_seconds,
    deadline_seconds: opt.Deadline = DEFAULT.deadline_seconds,
    collapse_ratio: Annotated[
        float, typer.Option(min=0.01, max=1, help="Keeping less of the wire rate than this is a collapse.")
    ] = DEFAULT_COLLAPSE_RATIO,
    force: opt.Force = False,
    strict: opt.Strict = False,
    as_json: common.JsonOption = False,
    node: options.NodeOption = None,
    probe_interface: options.ProbeInterfaceOption = None,
    probe_python: options.ProbePythonOption = None,
    sysfs_root: options.SysfsRootOption = options.DEFAULT_SYSFS_ROOT,
    config: options.ConfigOption = None,
) -> None:
    """Be one rank of a probe, under torchrun or srun with a rank for each GPU. Rank 0 prints the result."""
    from netmon_agent.probes.standalone import run_rank

    settings = options.load_settings(config, node=node, probe_interface=probe_interface, probe_python=probe_python)
    if result := run_rank(settings, sysfs_root, opt.make_plan(context.params, kind), collapse_ratio, common.note):
        opt.show(result, as_json)
        raise typer.Exit(opt.exit_status(result.verdict, strict))
