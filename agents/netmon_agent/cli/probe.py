"""`netmon-agent probe`"""

from __future__ import annotations

from typing import Annotated

import typer

from netmon.base.errors import InputError
from netmon.model.probe import ProbeKind
from netmon.model.scaling import DEFAULT_COLLAPSE_RATIO
from netmon.terminal import common
from netmon.terminal import probe_options as opt
from netmon.terminal.probe_options import DEFAULT
from netmon_agent.cli import options


def probe(
    context: typer.Context,
    kind: Annotated[ProbeKind, typer.Argument(metavar="KIND", help="scale compares node counts.")],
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
    collapse_ratio: opt.CollapseRatio = DEFAULT_COLLAPSE_RATIO,
    force: opt.Force = False,
    strict: opt.Strict = False,
    as_json: common.JsonOption = False,
    node: options.NodeOption = None,
    probe_interface: options.ProbeInterfaceOption = None,
    probe_python: options.ProbePythonOption = None,
    sysfs_root: options.SysfsRootOption = options.DEFAULT_SYSFS_ROOT,
    config: options.ConfigOption = None,
) -> None:
    """Be one rank of a probe, under torchrun or srun. Start one for each GPU; rank 0 prints the result."""
    from netmon_agent.probes.standalone import run_rank

    if kind != "scale" and (_is_given(context, "steps") or _is_given(context, "collective")):
        raise InputError(f"--steps and --probe go with `probe scale`: `probe {kind}` runs once, on all the nodes")
    if cross_rail and kind not in ("scale", "pairs"):
        raise InputError("--cross-rail goes with `probe scale` and `probe pairs`")
    settings = options.load_settings(config, node=node, probe_interface=probe_interface, probe_python=probe_python)
    if result := run_rank(settings, sysfs_root, opt.make_plan(context.params, kind), collapse_ratio, common.note):
        opt.show(result, as_json)
        raise typer.Exit(opt.exit_status(result.verdict, strict))


def _is_given(context: typer.Context, parameter: str) -> bool:
    source = context.get_parameter_source(parameter)
    return source is not None and source.name == "COMMANDLINE"
