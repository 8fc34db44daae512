"""Judges the benchmarks together with netmon's probes, because one may show that another's loss is not the fabric's."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf

from netmon.base.units import gbytes_text
from netmon.explain import bandwidth, contrasts, pairwise, suspects
from netmon.explain.bandwidth import Judged
from netmon.explain.outcome import Outcome
from netmon.explain.placing import Placed
from netmon.explain.wire import Point, to_point
from netmon.model.logs import Given, Log
from netmon.model.scaling import Run, Scaling
from netmon.rules.probes.verdict import judge_probe

_LOSSES = ("collapse", "slow")
# Among phases that did about equally badly, the summary names one that other tools also have.
_COMMON_PHASES, _EQUAL_RATIO = ("dispatch_bf16", "alltoall"), 0.85


def judge_benchmarks(logs: Sequence[Log], placed: Sequence[Placed], given: Given, doc: Scaling) -> list[Outcome]:
    ratio = given.collapse_ratio
    points = [to_point(one, one.nodes, rate, given) for one in placed if one.nodes for rate in one.section.rates]
    groups = [bandwidth.without_repeats(group, ratio) for group in bandwidth.like_groups(points)]
    peers = contrasts.Peers(groups, ratio)
    doc.runs += [point.run for point in peers.points]
    if len(points) > 1:
        doc.notes += [
            f"A run in {point.run.source} is not judged: {point.missing}" for point in points if point.missing
        ]
    doc.notes += filter(None, map(bandwidth.overfull_text, points))
    outcomes, healthy_runs = _probes(logs, ratio, doc)
    judged: list[Judged] = []
    for group in groups:
        result, located = bandwidth.judge_group(group, peers, ratio), _pairs(group, ratio, doc)
        if located and located.verdict == "slow" and result.verdict != "collapse":
            outcomes.append(located)
            continue
        if result.verdict not in _LOSSES:
            healthy_runs += [point.run for point in group]
        plain = result.verdict == "undetermined" and not result.doubt
        if located and plain and result.point.high >= bandwidth.DOUBTFUL_GBYTES_PER_S:
            result = result._replace(verdict=located.verdict, summary=located.summary)
        judged.append(result)
    judged.sort(key=_worst_first)
    adapters = min((section.adapters for log in logs for section in log.sections if section.adapters), default=None)
    outcomes = [_with_cause(result, healthy_runs, peers, adapters, ratio, doc) for result in judged] + outcomes
    _add_notes(judged, peers, doc)
    for one in placed:
        if one.section.rates and not one.nodes:
            outcomes += [Outcome(phase, "slow", text) for phase, text in contrasts.printed_texts(one.section.rates)]
    return outcomes


def _worst_first(result: Judged) -> tuple[bool, float]:
    common = result.point.run.phase in _COMMON_PHASES
    return result.verdict != "collapse", result.kept_ratio * (_EQUAL_RATIO if common else 1)


def _probes(logs: Sequence[Log], ratio: float, doc: Scaling) -> tuple[list[Outcome], list[Run]]:
    """Returns the outcomes of netmon's own probes, and their runs that showed no loss."""
    probes = [log.probe for log in logs if log.probe]
    doc.simulated = any(probe.simulated for probe in probes)
    doc.notes += [probe.summary for probe in probes if not (probe.runs or probe.pairs)]
    measured = [probe for probe in probes if probe.runs or probe.pairs]
    if not measured:
        return [], []
    results = list(measured)
    runs = [run for probe in measured for run in probe.runs]
    if len(measured) > 1 and runs and len({(r.backend, (r.ranks or 0) // max(r.nodes, 1)) for r in runs}) == 1:
        results.append(judge_probe(runs, [], [], ratio))  # probes on different node counts may show a fall together
    outcomes = []
    for result in results:
        doc.findings += result.findings
        doc.versions |= result.versions
        for phase, verdict in (result.phases or {"pairs": result.verdict}).items():
            outcomes.append(Outcome(phase, verdict, result.summary))
    doc.runs += runs
    doc.pairs, doc.crossings = measured[-1].pairs, measured[-1].crossings
    lost = {outcome.phase for outcome in outcomes if outcome.verdict in _LOSSES}
    return outcomes, [run for run in runs if run.phase not in lost and "MNNVL" not in (run.transport or "")]


def _pairs(group: Sequence[Point], ratio: float, doc: Scaling) -> Outcome | None:
    pairs, phase = pairwise.pair_rates(group), group[0].run.phase
    if not pairs:
        return None
    findings = pairwise.locate(pairs, ratio)
    if not doc.pairs or (findings and not any(finding.kind == "slow_node" for finding in doc.findings)):
        doc.pairs = pairs
    doc.findings += findings
    if findings:
        return Outcome(phase, "slow", f"In {phase}, {findings[0].summary}")
    low, high = (gbytes_text(pick(pair.gbytes_per_s for pair in pairs)) for pick in (min, max))
    return Outcome(phase, "healthy", f"In {phase} no node stands out: {len(pairs)} pairs run at {low} to {high} GB/s")


def _with_cause(
    result: Judged,
    healthy_runs: Sequence[Run],
    peers: contrasts.Peers,
    adapters: int | None,
    ratio: float,
    doc: Scaling,
) -> Outcome:
    summary = result.summary
    if result.verdict in _LOSSES:
        if proof := suspects.fast_all_to_all(result, healthy_runs, ratio):
            finding, ranked = suspects.fabric_cleared(result, proof)
            summary += f". But {finding.summary}"
        elif proof := _healthy_ep_phase(result.point, healthy_runs, peers):
            finding, ranked = suspects.fabric_cleared(result, proof)
            finding.summary = f"{proof.phase} is fast in the same run, so suspect the EP stack before the fabric"
        else:
            finding, ranked = suspects.unexplained(result, adapters)
        # A fault that the log or the counters show comes before any guess.
        if proof or not any(found.kind in ("socket_fallback", "slow_node") for found in doc.findings):
            doc.findings.append(finding)
            doc.suspects += ranked
    return Outcome(result.point.run.phase, result.verdict, summary, result.doubt)


def _healthy_ep_phase(point: Point, healthy_runs: Sequence[Run], peers: contrasts.Peers) -> Run | None:
    """Returns a phase of the same EP run that did far better over the same links, and reached its published figure."""
    faster = peers.faster_phase(point) if point.tool.ep_stack else None
    if faster and faster.run in healthy_runs and faster.low >= 0.9 * (faster.published_gbytes_per_s or inf):
        return faster.run
    return None


def _add_notes(judged: Sequence[Judged], peers: contrasts.Peers, doc: Scaling) -> None:
    for one in peers.points:
        if one.rate.cliff and not contrasts.stays_down(one.rate):
            doc.notes.append(f"{one.run.source}: {one.run.phase}'s {contrasts.cliff_text(one.rate)}")
    for one in (result.point for result in judged if result.point.run.phase in contrasts.UNEVEN_PHASES):
        if faster := peers.faster_phase(one):
            doc.notes.append(f"{contrasts.phase_text(one, faster)}, which is common on a healthy fabric too")
    told = set()
    for result in judged:
        note = bandwidth.geometry_note(result)
        if note and (key := (result.point.run.tool, note[:8], result.before is None)) not in told:
            told.add(key)
            doc.notes.append(note)
        if result.verdict == "healthy" and not result.point.link_gbytes_per_s:
            doc.notes.append(f"To check the rates against the link as well, {bandwidth.ASK_LINK}")
    if collapse := next((result for result in judged if result.verdict == "collapse"), None):
        for point in (collapse.before, collapse.point):
            if point and (point.link_gbytes_per_s or point.published_gbytes_per_s):
                doc.notes.append(bandwidth.level_text(point))
