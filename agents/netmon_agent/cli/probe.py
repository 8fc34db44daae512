"""`netmon-agent probe`"""

from __future__ import annotations

import os
import signal
import sys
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
    from netmon_agent.probes import conductor
    from netmon_agent.probes.launchers import read_launch
    from netmon_agent.probes.session import RankFailure
    from netmon_agent.probes.standalone import joined_session
    from netmon_agent.sampler import Sampler

    plan, launch = opt.make_plan(context.params, kind), read_launch(os.environ)
    settings = options.load_settings(config, node=node, probe_interface=probe_interface, probe_python=probe_python)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the worker is killed on the way out
    with Sampler(settings, sysfs_root) as sampler, joined_session(settings, sampler, plan, launch) as session:
        if launch.rank == 0:
            result = conductor.lead(session, plan, collapse_ratio, launch.rank_nodes, common.note)
            opt.show(result, as_json)
            raise typer.Exit(opt.exit_status(result.verdict, strict))
        # Only rank 0 carries the verdict in its exit status: on another's, a launcher would kill it mid-sentence.
        try:
            session.follow()
        except RankFailure as failure:
            common.note(f"rank {launch.rank}: {conductor.describe_failure(failure, launch.rank_nodes).summary}")
            raise typer.Exit(opt.exit_status("undetermined", strict and 0 in failure.ranks)) from None
