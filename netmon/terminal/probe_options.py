"""The options that `netmon scale-test` and `netmon-agent probe` share."""

from __future__ import annotations

import os
import re
from typing import Annotated, Any

import msgspec
import typer

from netmon.base import hostlists
from netmon.base.errors import InputError
from netmon.model.probe import Collective, Placement, Plan, ProbeRequest, Shape
from netmon.model.scaling import Scaling
from netmon.terminal import common

DEFAULT = Plan()


def positive(value: float | None) -> float | None:
    if value is not None and not 1e-6 <= value <= 1e9:  # also refuses nan, which typer's ranges let through
        raise typer.BadParameter("it must be a number above 0")
    return value


Nodes = Annotated[
    str | None, typer.Option("--nodes", metavar="HOSTLIST", help="The nodes. Default: the Slurm allocation's.")
]
CrossRail = Annotated[bool, typer.Option("--cross-rail", help="Add a round between rails, which crosses the spines.")]
Steps = Annotated[str, typer.Option("--steps", metavar="N,N...", help="The node counts to compare.")]
Probe = Annotated[Collective, typer.Option("--probe", help="What runs at each node count.")]
Tokens = Annotated[int, typer.Option("--tokens", help="ep: tokens for each rank.")]
Hidden = Annotated[int, typer.Option("--hidden", help="ep: values in a token.")]
Experts = Annotated[int, typer.Option("--experts", help="ep: experts in all.")]
TopK = Annotated[int, typer.Option("--top-k", help="ep: experts that a token goes to.")]
TopGroups = Annotated[int, typer.Option("--top-groups", help="ep: nodes that a token may go to.")]
HotExpert = Annotated[float, typer.Option("--hot-expert", metavar="SHARE", help="ep: one expert's share of tokens.")]
Size = Annotated[
    str | None,
    typer.Option("--size", metavar="BYTES", help="A rank's buffer, except in ep. Default: 256M on NCCL, 2M on Gloo."),
]
MeasureSeconds = Annotated[float, typer.Option("--measure-seconds", help="How long each phase is timed for.")]
Deadline = Annotated[float, typer.Option("--deadline", metavar="SECONDS", help="The probe ends by then.")]
CollapseRatio = Annotated[
    float, typer.Option(min=0.01, max=1, callback=positive, help="Keeping less of the wire rate is a collapse.")
]
Force = Annotated[bool, typer.Option("--force", help="Probe GPUs that have a job on them.")]
Strict = Annotated[bool, typer.Option("--strict", help="Exit 1 on a loss and 3 if undetermined.")]

_FLAGS = {"hot_expert_ratio": "hot-expert", "size_bytes": "size", "deadline_seconds": "deadline"}


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,15})\s*(?:([KMG])I?)?B?", text.strip().upper())
    if not match:
        raise InputError(f"--size {text!r} is not a size such as 4096, 64M or 1G")
    return int(match[1]) << (10 * " KMG".index(match[2] or " "))


def parse_counts(text: str, flag: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() and len(word) < 10 for word in words):
        raise InputError(f"{flag} {text!r} is not a list of node counts such as 2,4")
    return [int(word) for word in words]


def make_plan(options: dict[str, Any], kind: str) -> Plan:
    """`options` are the command's parameters, by the names of Plan's and Shape's fields."""
    shape = {name: options[name] for name in Shape.__struct_fields__ if name in options}
    shape["size_bytes"] = parse_size(options["size"]) if options["size"] is not None else None
    fields: dict[str, Any] = {
        name: options[name] for name in ("collective", "deadline_seconds", "cross_rail", "force") if name in options
    }
    steps = sorted(set(parse_counts(options.get("steps", "2,4"), "--steps")))
    if len(steps) < 2:
        raise InputError("--steps needs two node counts or more, such as 2,4")
    try:
        return msgspec.convert({**fields, "kind": kind, "steps": steps, "shape": shape}, Plan)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$.")
        field = re.sub(r"^shape\.|\[\d+\]|`", "", path)
        raise InputError(f"--{_FLAGS.get(field, field.replace('_', '-'))}: {problem.replace('`', '')}") from None


def make_request(nodes: str | None, plan: Plan, placement: Placement = "given") -> ProbeRequest:
    nodes = os.environ.get("SLURM_JOB_NODELIST") if nodes is None else nodes
    if nodes is None:
        raise InputError("name the nodes with --nodes, or run inside a Slurm allocation")
    job = os.environ.get("SLURM_JOB_ID") or None
    return ProbeRequest(nodes=hostlists.expand(nodes), plan=plan, placement=placement, job=job)


def exit_status(verdict: str, strict: bool) -> int:
    return {"healthy": 0, "undetermined": 3}.get(verdict, 1) if strict else 0


def show(result: Scaling, as_json: bool) -> None:
    if as_json:
        common.print_json(result)
    else:
        from netmon.terminal.render import print_scaling

        print_scaling(result)
