"""Where a faulty cable is the reason for congestion, the cable's own finding gets the victims."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from netmon.model.health import Facts, Finding, LinkEnd
from netmon.model.kinds import row_of
from netmon.rules.registry import merge
from netmon.state.state import State
from netmon.topology.graph import End


def _end(side: LinkEnd | None) -> End | None:
    return End(side.guid, side.port) if side and side.guid and side.port is not None else None


def _ends(finding: Finding) -> Iterator[End]:
    return filter(None, (_end(side) for link in finding.links for side in (link.from_end, link.to_end)))


@merge
def behind_cables(_: State, findings: list[Finding]) -> list[Finding]:
    roots = [f for f in findings if f.links and row_of(f.kind).scope == "traffic" and f.facts.victims is not None]
    cables = [f for f in findings if f.links and row_of(f.kind).scope == "link" and f.kind != "link_errors"]
    if not (roots and cables):
        return findings
    result, by_end = {f.id: f for f in findings}, {end: cable for cable in cables for end in _ends(cable)}
    # A dead cable between switches leaves its traffic to the links beside it.
    dead = (c for c in cables if c.kind != "link_degraded" and (far := c.links[0].to_end) and far.switch)
    dead_by_switch = {end.guid: cable for cable in dead if not cable.nodes for end in _ends(cable)}
    for root in roots:
        if not root.is_from_probe and (cable := _cable_behind(root, by_end, dead_by_switch)):
            del result[root.id]
            if root.is_serious:
                result[cable.id] = _with_victims(result[cable.id], root)
    return list(result.values())


def _cable_behind(root: Finding, by_end: Mapping[End, Finding], by_switch: Mapping[str, Finding]) -> Finding | None:
    if root.kind == "slow_receiver":
        return None
    for link in root.links:  # A slow cable is full early.
        if (end := _end(link.from_end)) and end in by_end:
            return by_end[end]
    if root.kind == "incast":
        return None
    ends = filter(None, map(_end, (root.links[0].from_end, root.links[0].to_end)))
    return next((by_switch[end.guid] for end in ends if end.guid in by_switch), None)


def _with_victims(cable: Finding, root: Finding) -> Finding:
    affected, facts = sorted({*cable.affected, *root.affected}), root.facts
    if cable.facts.lost_gbytes_per_s is not None:
        return replace(cable, affected=affected)
    own, full = cable.links[0], root.links[0]
    behind = "it" if {full.from_, full.to} == {own.from_, own.to} else full.label
    losses = Facts(lost_gbytes_per_s=facts.lost_gbytes_per_s, stall_ratio_by_port=facts.stall_ratio_by_port)
    return replace(
        cable,
        affected=affected,
        summary=f"{cable.summary}; behind {behind}, {facts.victims}",
        evidence=losses.beside(**cable.evidence, congestion=root.evidence),
    )
