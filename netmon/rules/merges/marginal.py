"""A marginal cable that has failed has one finding, and so do modules that are hot together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from netmon.model.health import Finding
from netmon.model.kinds import row_of
from netmon.rules.links.marginal import MOST_PICKED
from netmon.rules.merges.scene import Scene, joined, sides_of
from netmon.rules.registry import merge

_KIND = "link_marginal"
_TOO_MANY_TO_LIST = 32


@merge
def marginal(scene: Scene, findings: list[Finding]) -> list[Finding]:
    own = [finding for finding in findings if finding.kind == _KIND]
    if not own:
        return findings
    others = [finding for finding in findings if finding.kind != _KIND]
    faults = [*others, *filter(None, map(scene.opened, scene.opened_at))]
    faults = [f for f in faults if f.is_serious and f.kind != _KIND and row_of(f.kind).scope == "link"]
    failed = {side for fault in faults if fault.kind != "packet_loss" for side in sides_of(fault)}
    by_side = {side: finding for finding in own if finding.is_serious for side in sides_of(finding)}
    others = [_with_sign(fault, by_side.get(sides[0])) if (sides := [*sides_of(fault)]) else fault for fault in others]
    return others + _grouped([finding for finding in own if failed.isdisjoint(sides_of(finding))])


def _with_sign(fault: Finding, sign: Finding | None) -> Finding:
    if sign is None or len(fault.links) != 1 or fault.kind not in ("link_errors", "link_flapping", "link_degraded"):
        return fault
    return replace(fault, summary=f"{fault.summary}; {sign.summary.partition(' is marginal: ')[2]}")


def _grouped(findings: Sequence[Finding]) -> list[Finding]:
    by_topic = defaultdict(list)
    for finding in findings:
        by_topic[finding.facts.topic, finding.severity, finding.fabric].append(finding)
    result = []
    for (topic, severity, fabric), alike in by_topic.items():
        if len(alike) > _TOO_MANY_TO_LIST:
            count = f"At least {len(alike)}" if len(alike) >= MOST_PICKED // 2 else len(alike)
            summary = f"{count} cables are marginal in the same way. One example: {alike[0].summary}"
            result.append(joined(alike, id=f"marginal:*/{topic}/{severity}@{fabric}", summary=summary))
        else:
            result += _by_box(alike) if topic == "heat" else alike
    return result


def _by_box(hot: Sequence[Finding]) -> list[Finding]:
    """Modules in one switch or node share their air, and two ports may share a module."""
    boxes = defaultdict(list)
    for finding in hot:
        side = next(sides_of(finding))
        boxes[side.node or side.guid].append(finding)
    result = []
    for box, members in boxes.items():
        side = next(sides_of(first := members[0]))
        summary = f"{len(members)} ports of {side.node or side.switch} have hot modules. One example: {first.summary}"
        together = {"id": f"marginal:{box}/heat/{first.severity}", "nodes": first.nodes if side.node else []}
        result.append(joined(members, summary=summary, **together) if len(members) > 1 else first)
    return result
