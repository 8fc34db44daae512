"""The command `netmon scale-test`."""

from __future__ import annotations

import sys
from typing import Any, get_args

import click

from netmon.model.probe import Placement
from netmon.terminal import common, options, probe_options


@click.command()
@probe_options.nodes
@click.option(
    "--placement",
    type=options.Choice(get_args(Placement)),
    default="given",
    help="Take the nodes in the order given, rack by rack and leaf by leaf, or from each leaf in turn.",
)
@probe_options.scale_plan
@probe_options.strict
@options.collector
@options.as_json
def scale_test(
    nodes: str | None, placement: Placement, strict: bool, collector: str, as_json: bool, **plan: Any
) -> None:
    """Probe 2, then 4 nodes through their agents. Say whether the wire rate holds, and if not, where it is lost."""
    from netmon.cli.remote_probe import run_remote
    from netmon.client import Client

    request = probe_options.make_request(nodes, probe_options.make_plan(plan, "scale"), placement)
    with Client(collector, "operator") as client:
        result = run_remote(client, request).result
    assert result is not None
    common.show_scaling(result, as_json)
    sys.exit(common.verdict_exit(result.verdict, strict))
