"""How a fabric is routed. All of it is `info`: `route_imbalance` warns once a job loses time to the routes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from netmon.model.health import Finding
from netmon.model.kinds import KINDS
from netmon.rules.fabric.managers import EVENT_SECONDS
from netmon.rules.registry import cluster_rule
from netmon.state.fabric import Fabric
from netmon.state.state import State

_LISTED = 64
_TURN_ON = (
    "Many sites use static routes. If routes collide, turn adaptive routing on in the subnet manager "
    "(routing_engine ar_updn in NVIDIA's)."
)
_FIND_CAUSE = "The subnet manager's log says why it rerouted. Jobs may now share other links than before."


@cluster_rule
def routing(state: State, now: float) -> Iterator[Finding]:
    for fabric in state.fabrics.values():
        if fabric.subnet.stale_at > now:
            yield from map(fabric.claim, (*_static_switches(fabric), *_uneven_leaves(fabric)))
        if (wave := fabric.subnet.wave) and now < wave.until + EVENT_SECONDS:
            summary = f"The subnet manager changed {wave.ratio:.0%} of the routes that the sweep compared"
            finding = _finding(fabric, f"changed:{wave.since:.0f}", summary, _FIND_CAUSE, rerouted_ratio=wave.ratio)
            finding.since, finding.last_seen = wave.since, wave.until
            yield fabric.claim(finding)


def _static_switches(fabric: Fabric) -> Iterator[Finding]:
    known = {guid: is_on for guid in fabric.topology.switches if (is_on := fabric.routes_adaptively(guid)) is not None}
    if static := [guid for guid, is_on in known.items() if not is_on]:
        summary = f"Adaptive routing is off on {len(static)} of {len(known)} switches"
        names = sorted(map(fabric.switch_name, static[:_LISTED]))
        yield _finding(fabric, "static", summary, _TURN_ON, static_switches=names, static_count=len(static))


def _uneven_leaves(fabric: Fabric) -> Iterator[Finding]:
    found = fabric.route_balance.uneven_leaves(fabric.topology, fabric.routes)
    uneven = {guid: own for guid, own in found.items() if not fabric.routes_adaptively(guid)}
    if order := sorted(uneven, key=lambda guid: (-uneven[guid].most / uneven[guid].mean, guid)):
        worst = uneven[order[0]]
        summary = (
            f"The routes are spread unevenly over the uplinks of {len(uneven)} of {len(fabric.topology.leaves)} "
            f"leaves. {fabric.switch_name(order[0])}/{worst.port} carries the routes to {worst.most} hosts, where that "
            f"leaf's uplinks average {worst.mean:.1f} and its least used one has {worst.least}"
        )
        leaves = [{"switch": fabric.switch_name(guid), **uneven[guid]._asdict()} for guid in order[:_LISTED]]
        yield _finding(fabric, "uneven", summary, KINDS["routing"].action, leaves=leaves)


def _finding(fabric: Fabric, name: str, summary: str, next_step: str, **evidence: Any) -> Finding:
    return Finding(
        id=f"routing:{name}",
        kind="routing",
        severity="info",
        since=fabric.subnet.seen_at,
        last_seen=fabric.subnet.seen_at,
        summary=summary,
        evidence=evidence,
        next_step=next_step,
    )
