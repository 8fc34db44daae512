"""Runs the audit's rules, and joins their findings with the engine's into one health document."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from netmon.audit import unchecked
from netmon.base.errors import InputError
from netmon.base.units import count_text
from netmon.engine.front_labels import labelled_summary
from netmon.model.health import SEVERITY_RANK, Finding, Health, Status, headline, worst_first
from netmon.model.report import DEFAULT_FABRIC
from netmon.rules.audit.survey import Survey
from netmon.rules.fabric.cable_findings import some
from netmon.rules.registry import audit_rules
from netmon.topology.graph import End
from netmon.topology.plan import Plan
from netmon.topology.plan_check import compare


class Source(NamedTuple):
    health: Health  # This is what the engine makes of it. Its status is `unknown` only if readings were due.
    surveys: list[Survey]


def audit(source: Source, plan: Plan | None = None) -> Health:
    health, surveys = source
    cabled = [survey for survey in surveys if survey.topology.cable_count]
    if plan and cabled:
        _apply(plan, cabled)
    findings = [
        replace(own, severity="warning") if own.kind == "miscabled" and own.facts.silence is None else own
        for own in health.findings
    ]
    for survey in surveys:
        own = [_claimed(finding, survey, health.as_of) for rule in audit_rules() for finding in rule(survey)]
        findings = _joined(survey, findings, own)
    findings = worst_first(findings)
    blind_spots = [
        f"In {survey.name}: {text}." if len(surveys) > 1 else f"{text}."
        for survey in surveys
        for text in unchecked.sentences(survey)
    ]
    status, summary = _verdict(health, findings, cabled)
    blind_spots += health.blind_spots
    result = replace(health, status=status, summary=summary, findings=findings, blind_spots=blind_spots)
    for fabric in result.fabrics or ():
        if serious := [finding for finding in findings if finding.fabric == fabric.name and finding.is_serious]:
            fabric.status, fabric.summary = _failed(serious)
    return result


def _apply(plan: Plan, surveys: Sequence[Survey]) -> None:
    """A plan is of one fabric, which is the one that has most of its cables."""
    pairs = [(survey, compare(survey.topology, plan)) for survey in surveys]
    survey, found = max(pairs, key=lambda pair: (len(pair[1].right), pair[1].wrong_count))
    wrong = [*(own.wanted for own in found.strays), *found.missing, *found.contradictory]
    if not (found.right or found.swaps or any(own.near.place.owner and own.far.place.owner for own in wrong)):
        planned = list(dict.fromkeys(end.device for cable in plan.cables for end in (cable.a, cable.b)))
        names = [*(switch.name for switch in survey.topology.leaves[:2]), *survey.topology.nodes[:2]]
        raise InputError(
            f"{plan.name}: the plan's names match nothing in this fabric: none of its "
            f"{count_text(found.planned_count, 'cable')} joins two known ports. The plan has {some(planned)}, and the "
            f"fabric has names such as {', '.join(names)}"
        )
    survey.comparison = found


def _claimed(finding: Finding, survey: Survey, now: float) -> Finding:
    suffix = "" if survey.name in (None, DEFAULT_FABRIC) else f"@{survey.name}"
    finding = replace(finding, summary=labelled_summary(survey.topology, finding))
    return replace(finding, id=finding.id + suffix, since=now, last_seen=now, fabric=survey.name or DEFAULT_FABRIC)


def _ports(finding: Finding) -> set[End]:
    ends = (end for link in finding.links for end in (link.from_end, link.to_end) if end)
    return {End(end.guid, end.port) for end in ends if end.guid and end.port is not None}


def _device_pairs(finding: Finding) -> Iterator[frozenset[str]]:
    for link in finding.links:
        ends = (end for end in (link.from_end, link.to_end) if end)
        yield frozenset(end.switch or f"{end.node}/{end.device}" for end in ends)


def _joined(survey: Survey, live: list[Finding], own: list[Finding]) -> list[Finding]:
    """Returns one finding for each cause, where the engine and the audit have both seen it."""
    boards = {finding.evidence["board_id"] for finding in own if finding.kind == "firmware_mixed"}
    by_id = {finding.id: finding for finding in live if not _is_overruled(survey, finding, boards)}
    at_port = {(finding.kind, port): finding for finding in by_id.values() for port in _ports(finding)}
    down = [finding for finding in live if finding.kind in ("link_down", "switch_down")]
    down_pairs = {pair for finding in down for pair in _device_pairs(finding)}
    for finding in own:
        ports = _ports(finding)
        if finding.kind == "link_missing" and not ports:
            # A collector that saw the link go down knows its ports, where the pattern only shows its devices.
            is_known = all(pair in down_pairs for pair in _device_pairs(finding))
        elif finding.kind == "link_missing":
            is_known = all(("switch_down", port) in at_port for port in ports)
            for same in filter(None, (at_port.get(("link_down", port)) for port in ports)):
                if len(same.links) == 1 and same.id in by_id:
                    del by_id[same.id]
                    finding.severity = max(finding.severity, same.severity, key=SEVERITY_RANK.__getitem__)
        else:
            seen = (at_port.get((finding.kind, port)) for port in ports)
            is_known = bool(ports) and finding.is_serious and any(same and same.id in by_id for same in seen)
        if not is_known:
            by_id[finding.id] = finding
    return list(by_id.values())


def _is_overruled(survey: Survey, finding: Finding, mixed_boards: set[str]) -> bool:
    """True for a guess of the engine's that the audit can better."""
    if finding.kind == "firmware_mixed":
        return not finding.fabric and finding.evidence.get("board_id") in mixed_boards
    if (finding.fabric or DEFAULT_FABRIC) != (survey.name or DEFAULT_FABRIC):
        return False
    if finding.kind == "uplinks_missing":
        leaves = (leaf.get("guid", "") for leaf in finding.evidence.get("leaves", ()))
        judged = survey.uplinks.switches
        return all(guid in judged or all(map(survey.is_planned, survey.topology.uplinks(guid))) for guid in leaves)
    return finding.kind == "miscabled" and all(map(survey.is_planned, _ports(finding)))


def _failed(serious: Sequence[Finding]) -> tuple[Status, str]:
    return "critical" if serious[0].severity == "critical" else "degraded", headline(serious)


def _verdict(health: Health, findings: Sequence[Finding], cabled: Sequence[Survey]) -> tuple[Status, str]:
    if serious := [finding for finding in findings if finding.is_serious]:
        status, summary = _failed(serious)
        return status, summary + (f". {health.summary}" if health.status == "unknown" else "")
    if health.status == "unknown":
        return "unknown", health.summary
    if not cabled:
        return "unknown", "No cables are known, so the cabling could not be audited. ibnetdiscover shows them"
    if doubt := next(filter(None, map(unchecked.doubt, cabled)), None):
        return "unknown", doubt
    switches = sum(len(survey.topology.switches) for survey in cabled)
    cables = count_text(sum(survey.topology.cable_count for survey in cabled), "cable")
    summary = f"No fault found on {switches} {'switch' if switches == 1 else 'switches'} and {cables}"
    for found in filter(None, (survey.comparison for survey in cabled)):
        verb = "is" if len(found.right) == 1 else "are"
        summary += f". {len(found.right)} of the plan's {count_text(found.planned_count, 'cable')} {verb} confirmed"
    return "healthy", summary
