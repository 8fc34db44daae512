"""The command `netmon-agent probe`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any, get_args

import click

from netmon.base.errors import InputError
from netmon.model.probe import ProbeKind
from netmon.terminal import common, options, probe_options
from netmon_agent.cli import agent_options
from netmon_agent.cli.config import load_settings


@click.command()
@click.argument(
    "kind",
    type=options.Choice(get_args(ProbeKind)),
    metavar="KIND",
    help="ep, alltoall, allreduce, pairs, or scale, which compares node counts.",
)
@probe_options.scale_plan
@probe_options.collapse_ratio
@probe_options.strict
@options.as_json
@agent_options.node
@agent_options.probe_interface
@agent_options.probe_python
@agent_options.sysfs_root
@agent_options.config
def probe(
    kind: ProbeKind,
    collapse_ratio: float,
    strict: bool,
    as_json: bool,
    node: str | None,
    probe_interface: str | None,
    probe_python: str | None,
    sysfs_root: Path,
    config: Path | None,
    **plan: Any,
) -> None:
    """Be one rank of a probe, under torchrun or srun. Start one for each GPU; rank 0 prints the result."""
    from netmon_agent.probes.standalone import run_rank

    if kind != "scale" and (_is_given("steps") or _is_given("collective")):
        raise InputError(f"--steps and --probe go with `probe scale`: `probe {kind}` runs once, on all the nodes")
    if plan["cross_rail"] and kind not in ("scale", "pairs"):
        raise InputError("--cross-rail goes with `probe scale` and `probe pairs`")
    settings = load_settings(config, node=node, probe_interface=probe_interface, probe_python=probe_python)
    if result := run_rank(settings, sysfs_root, probe_options.make_plan(plan, kind), collapse_ratio, common.note):
        common.show_scaling(result, as_json)
        sys.exit(common.verdict_exit(result.verdict, strict))


def _is_given(parameter: str) -> bool:
    return click.get_current_context().get_parameter_source(parameter) is click.ParameterSource.COMMANDLINE
