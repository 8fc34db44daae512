"""`netmon scale-test`"""

from __future__ import annotations

from typing import Annotated

import typer

from netmon.model.probe import Placement
from netmon.terminal import common
from netmon.terminal import probe_options as opt
from netmon.terminal.probe_options import DEFAULT


def scale_test(
    context: typer.Context,
    nodes: opt.Nodes = None,
    steps: opt.Steps = "2,4",
    placement: Annotated[
        Placement, typer.Option(help="Take the nodes in the order given, leaf by leaf, or from each leaf in turn.")
    ] = "given",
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
    force: opt.Force = False,
    strict: opt.Strict = False,
    collector: common.CollectorOption = common.DEFAULT_COLLECTOR,
    as_json: common.JsonOption = False,
) -> None:
    """Probe 2, then 4 nodes through their agents. Say whether the rate on the wire holds, and if not, where."""
    from netmon.cli.remote_probe import run_remote
    from netmon.client import Client

    request = opt.make_request(nodes, opt.make_plan(context.params, "scale"), placement)
    with Client(collector, "operator") as client:
        result = run_remote(client, request).result
    assert result is not None
    opt.show(result, as_json)
    raise typer.Exit(opt.exit_status(result.verdict, strict))
