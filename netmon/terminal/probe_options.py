"""The options of the commands that run probes, and the plan and request made from them."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any, TypeVar, get_args

import click
import msgspec

from netmon.base import hostlists
from netmon.base.errors import InputError
from netmon.model.probe import QUEUE_VARIABLES, Collective, Placement, Plan, ProbeRequest, Shape
from netmon.model.scaling import DEFAULT_COLLAPSE_RATIO
from netmon.terminal.options import FLOAT, INT, Choice, Number

_Command = TypeVar("_Command", bound=Callable[..., Any])
_PLAN, _SHAPE = Plan(), Shape()

nodes = click.option("--nodes", metavar="HOSTLIST", help="The nodes to probe. Default: the Slurm allocation's.")
collapse_ratio = click.option(
    "--collapse-ratio",
    type=Number(float, 0.01, 1),
    default=DEFAULT_COLLAPSE_RATIO,
    help="It is a collapse if less than this share of the wire rate remains.",
)
strict = click.option(
    "--strict", is_flag=True, help="Exit 1 on a loss of bandwidth or a failed run, and 3 if undetermined."
)

# The options that make a Plan, by the name under which `make_plan` takes each.
_PLAN_OPTIONS = {
    "steps": click.option("--steps", default="2,4", metavar="N,N...", help="The node counts to compare."),
    "cross_rail": click.option(
        "--cross-rail", is_flag=True, help="Add a round between rails, which crosses the spines."
    ),
    "nvlink": click.option(
        "--nvlink", is_flag=True, help="Measure NVLink between the nodes of one rack, in place of the network."
    ),
    "collective": click.option(
        "--probe",
        "collective",
        type=Choice(get_args(Collective)),
        default=_PLAN.collective,
        help="The collective to run at each node count.",
    ),
    "tokens": click.option("--tokens", type=INT, default=_SHAPE.tokens, help="ep: tokens for each rank."),
    "hidden": click.option("--hidden", type=INT, default=_SHAPE.hidden, help="ep: values in a token."),
    "experts": click.option("--experts", type=INT, default=_SHAPE.experts, help="ep: experts in all."),
    "top_k": click.option("--top-k", type=INT, default=_SHAPE.top_k, help="ep: experts that a token goes to."),
    "top_groups": click.option(
        "--top-groups", type=INT, default=_SHAPE.top_groups, help="ep: nodes that a token may go to."
    ),
    "hot_expert_ratio": click.option(
        "--hot-expert",
        "hot_expert_ratio",
        type=FLOAT,
        default=_SHAPE.hot_expert_ratio,
        metavar="SHARE",
        help="ep: one expert's share of the tokens.",
    ),
    "size": click.option(
        "--size", metavar="BYTES", help="Each rank's buffer, except in ep. Default: 256M on NCCL, 2M on Gloo."
    ),
    "measure_seconds": click.option(
        "--measure-seconds", type=FLOAT, default=_SHAPE.measure_seconds, help="How long each phase is timed for."
    ),
    "deadline_seconds": click.option(
        "--deadline",
        "deadline_seconds",
        type=FLOAT,
        default=_PLAN.deadline_seconds,
        metavar="SECONDS",
        help="The longest that the probe may take.",
    ),
    "force": click.option("--force", is_flag=True, help="Probe GPUs that have a job on them."),
}
_FLAGS = {"hot_expert_ratio": "hot-expert", "size_bytes": "size", "deadline_seconds": "deadline"}


def _plan_options(*names: str) -> Callable[[_Command], _Command]:
    def decorate(command: _Command) -> _Command:
        for name in reversed(names):
            command = _PLAN_OPTIONS[name](command)
        return command

    return decorate


scale_plan = _plan_options(*_PLAN_OPTIONS)
qualify_plan = _plan_options("nvlink", "tokens", "hidden", "size", "measure_seconds", "deadline_seconds", "force")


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
    """Returns the plan that the values of `scale_plan`'s or `qualify_plan`'s options describe."""
    shape = {name: options[name] for name in Shape.__struct_fields__ if name in options}
    shape["size_bytes"] = parse_size(options["size"]) if options["size"] is not None else None
    fields: dict[str, Any] = {
        name: options[name]
        for name in ("collective", "deadline_seconds", "cross_rail", "force", "nvlink")
        if name in options
    }
    if fields.get("nvlink") and fields.get("cross_rail"):
        raise InputError("--cross-rail tests the network's spines, so it does not go with --nvlink")
    steps = sorted(set(parse_counts(options.get("steps", "2,4"), "--steps")))
    if len(steps) < 2:
        raise InputError("--steps needs two node counts or more, such as 2,4")
    try:
        return msgspec.convert({**fields, "kind": kind, "steps": steps, "shape": shape}, Plan)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$.")
        field = re.sub(r"^shape\.|\[\d+\]|`", "", path)
        raise InputError(f"--{_FLAGS.get(field, field.replace('_', '-'))}: {problem.replace('`', '')}") from None


def _queue_setting(field: str) -> int | None:
    """Reads the variable as NCCL does, in decimal, hexadecimal or octal. To NCCL, -1 is the same as unset."""
    text = os.environ.get(QUEUE_VARIABLES[field], "").strip()
    if text in ("", "-1"):
        return None
    try:
        value = int(text, 8 if re.fullmatch(r"0\d+", text) else 0)
        msgspec.convert({field: value}, Plan)
    except (ValueError, msgspec.ValidationError):
        raise InputError(f"{QUEUE_VARIABLES[field]}={text[:40]!r} is not a {field.replace('_', ' ')}") from None
    return value


def make_request(nodes: str | None, plan: Plan, placement: Placement = "given") -> ProbeRequest:
    nodes = os.environ.get("SLURM_JOB_NODELIST") if nodes is None else nodes
    if nodes is None:
        raise InputError("name the nodes with --nodes, or run inside a Slurm allocation")
    job = os.environ.get("SLURM_JOB_ID") or None
    # An agent that systemd started has none of the settings that a job gets from its modules or its script.
    plan = msgspec.structs.replace(plan, **{field: _queue_setting(field) for field in QUEUE_VARIABLES})
    return ProbeRequest(nodes=hostlists.expand(nodes), plan=plan, placement=placement, job=job)
