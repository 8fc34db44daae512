"""Turns a request for a probe into work for its nodes, with what the collector knows of them."""

from __future__ import annotations

import math

import msgspec

from netmon.base.errors import InputError
from netmon.base.hostlists import brief
from netmon.collector.bodies import MAX_JSON_BYTES
from netmon.model.probe import ProbeRequest, Work
from netmon.model.racks import racks_of, racks_text
from netmon.model.scaling import PairRate
from netmon.rules.probes.placement import domain_of, is_placed, order_nodes
from netmon.state.state import State

_MIN_PICK_UP_SECONDS = 15.0
_MAX_HOLD_SECONDS = 120.0
_MAX_PAIRS_BYTES = MAX_JSON_BYTES // 2  # the rest is for the runs and their ports
_USUAL_RAILS = 8


def plan_work(state: State, request: ProbeRequest, now: float) -> Work:
    plan, fabric, nodes = request.plan, state.compute_fabric(request.nodes), list(dict.fromkeys(request.nodes))
    if request.placement != "given" and (unplaced := [name for name in nodes if not is_placed(fabric, name)]):
        raise InputError(f"to {request.placement} nodes, the topology must show where {brief(unplaced)} is")
    nodes = order_nodes(fabric, nodes, request.placement)
    if plan.kind == "scale":
        if len(plan.steps) < 2 or list(plan.steps) != sorted(set(plan.steps)):
            raise InputError("the steps must be two node counts or more, in rising order")
        if len(nodes) < plan.steps[-1]:
            raise InputError(f"a step of {plan.steps[-1]} nodes needs more than the {len(nodes)} given")
        nodes = nodes[: plan.steps[-1]]
    elif plan.kind in ("pairs", "qualify") and len(nodes) < 2:
        raise InputError(f"{plan.kind} needs two nodes or more; netmon-agent check judges one")
    if plan.nvlink and len(racks := racks_of({name: domain_of(fabric, name) for name in nodes})) > 1:
        raise InputError(f"NVLink does not join {racks_text(racks)}: probe each domain by itself")
    if plan.kind in ("pairs", "scale"):
        _check_pairs_fit(state, nodes)
    limits = state.limits
    sweep = fabric.sweep_seconds(now)
    # Long enough to fill the load window, with a whole sweep to spare.
    hold_seconds = min(limits.load_window_seconds + sweep, _MAX_HOLD_SECONDS) if sweep else 0.0
    return Work(
        id="",
        expires_in_seconds=0,
        nodes=nodes,
        plan=plan,
        job=request.job,
        hold_seconds=hold_seconds,
        collapse_ratio=limits.collapse_ratio,
    )


def _check_pairs_fit(state: State, nodes: list[str]) -> None:
    """Refuses a probe whose result would be too large to send, which would be lost after all the measuring."""
    known = [node for name in nodes if (node := state.nodes.get(name))]
    rails = max((len(node.gpus) or 1 for node in known), default=_USUAL_RAILS)
    name = max(nodes, key=lambda name: len(name.encode()))
    pair_bytes = len(msgspec.json.encode(PairRate(a=name, b=name, rail=rails, round=len(nodes), gbytes_per_s=1 / 3)))
    most_nodes = math.isqrt(2 * _MAX_PAIRS_BYTES // (rails * pair_bytes))
    if len(nodes) > most_nodes:
        raise InputError(
            f"the rates of every pair of {len(nodes)} nodes would not fit in a result: "
            f"probe at most {most_nodes} at a time, or use netmon qualify, which needs far fewer pairs"
        )


def pick_up_seconds(state: State, work: Work) -> float:
    """Returns how long the agents have to take the work. They hear of it only when they report."""
    reports = filter(None, (node.report for name in work.nodes if (node := state.nodes.get(name))))
    return max([_MIN_PICK_UP_SECONDS] + [3 * (report.interval_seconds or 0) for report in reports])
