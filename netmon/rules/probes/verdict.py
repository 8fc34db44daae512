"""Decides whether a probe shows a loss, and whether its rate falls with more nodes or is low throughout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from netmon.base.units import count_text, gbytes_text
from netmon.model.health import Finding, worst_first
from netmon.model.scaling import Crossing, PairRate, Run, Scaling, Verdict
from netmon.rules.probes import findings as probe_findings
from netmon.rules.probes import pairs as pair_analysis
from netmon.rules.probes import phases

# NCCL fills about 95% of a link with large messages, so half of it is no borderline case.
SLOW_LINK_RATIO = 0.5
# Below this, latency and not the link sets the rate.
_LARGE_BYTES = 16 << 20
_STARVED_RATIO = 0.2
# Ranks that a link holds back wait far less than this for a CPU. Above it the pairs lack CPU time too, and their
# rates look like those behind a slow uplink.
_CPU_BOUND_RATIO = 0.8
_WORST_FIRST: tuple[Verdict, ...] = ("collapse", "slow", "healthy", "undetermined")


class _Outcome(NamedTuple):
    verdict: Verdict
    summary: str
    run: Run | None = None  # The verdict rests on this run.
    starved: bool = False  # The rate fell, but a lack of CPU time may explain it.


def link_gbytes_per_s(run: Run) -> float | None:
    """Returns what one GPU's share of the adapters can carry, or None for a run that is not expected to fill it."""
    capacities = [port.capacity_bytes_per_s for port in probe_findings.rdma_ports(run) if port.capacity_bytes_per_s]
    if (
        run.backend != "nccl"
        or not capacities
        or not phases.crosses_fabric(run)
        or (run.wire_bytes or 0) < _LARGE_BYTES
    ):
        return None
    return min(sum(capacities) / (run.ranks or 1), max(capacities)) / 1e9


def judge_probe(
    runs: Sequence[Run],
    pairs: Sequence[PairRate],
    crossings: Sequence[Crossing],
    collapse_ratio: float,
    cross_rail_pairs: Sequence[PairRate] = (),
) -> Scaling:
    cpu_bound = any(_is_starved(fall.after, _CPU_BOUND_RATIO) for fall in phases.falls(runs, collapse_ratio))
    located = [] if cpu_bound else probe_findings.locate(pairs, crossings, collapse_ratio)
    good_pair = pair_analysis.reference_gbytes_per_s(pairs) if located else None
    judged: dict[str, _Outcome] = {
        phase: _judge_phase([run for run in runs if run.phase == phase], good_pair, collapse_ratio)
        for phase in dict.fromkeys(run.phase for run in runs)
    }
    if pairs and (not phases.changes(runs) or any(finding.kind == "slow_node" for finding in located)):
        judged["pairs"] = _judge_pairs(pairs, located)
    if not located:
        judged = {phase: _unless_starved(outcome) for phase, outcome in judged.items()}
    if not cpu_bound and (crossed := probe_findings.across_rails(pairs, cross_rail_pairs, collapse_ratio)):
        located += crossed
        judged["cross_rail"] = _Outcome("slow", crossed[0].summary)
    verdict, summary, run, _ = _worst(list(judged.values()))
    findings = probe_findings.socket_fallback(runs)
    if verdict in ("collapse", "slow"):
        if run and not located and not any(finding.severity == "warning" for finding in findings):
            located = [probe_findings.unlocated(run, summary)]
        elif run and located:
            summary += f". {located[0].summary}"
        for finding in located:
            finding.evidence |= probe_findings.port_evidence(run)
        if any(map(_is_starved, runs)):
            summary += ". The ranks were also waiting for a CPU, so confirm this on idle nodes"
    else:
        for finding in located:
            finding.severity = "info"  # The collective itself kept its rate.
    if run and run.transport in ("TCP", "NET/Socket") and probe_findings.rdma_ports(run):
        summary += ". It ran over TCP, so it says nothing of RDMA"
    return Scaling(
        verdict=verdict,
        summary=summary,
        phases={phase: outcome.verdict for phase, outcome in judged.items()},
        findings=worst_first(located + findings),
        runs=list(runs),
        pairs=list(pairs),
        crossings=list(crossings),
        cross_rail_pairs=list(cross_rail_pairs),
    )


def _worst(outcomes: Sequence[_Outcome]) -> _Outcome:
    """Returns the worst outcome. A healthy phase outweighs one that could not be judged, unless that one fell."""
    worst = min(outcomes, key=lambda outcome: _WORST_FIRST.index(outcome.verdict))
    return next((outcome for outcome in outcomes if outcome.starved), worst) if worst.verdict == "healthy" else worst


def _is_starved(run: Run, ratio: float = _STARVED_RATIO) -> bool:
    return run.backend == "gloo" and (run.cpu_wait_ratio or 0) > ratio


def _unless_starved(outcome: _Outcome) -> _Outcome:
    """Makes a collapse undetermined if its ranks waited for a CPU. Use it only where the pairs show no loss."""
    run = outcome.run
    if outcome.verdict == "collapse" and run and _is_starved(run):
        summary = f"{outcome.summary}, but the ranks were waiting for a CPU: try again when the nodes are idle"
        return _Outcome("undetermined", summary, run, starved=True)
    return outcome


def _rate(run: Run) -> str:
    return gbytes_text(run.wire_gbytes_per_s or 0)


def _judge_phase(runs: Sequence[Run], good_pair: float | None, ratio: float) -> _Outcome:
    change = min(phases.changes(runs), key=lambda change: change.kept_ratio, default=None)
    if change and change.kept_ratio < ratio:
        return _Outcome("collapse", change_text("falls", change), change.after)
    for run in filter(phases.crosses_fabric, runs):
        wire, link = run.wire_gbytes_per_s or 0, link_gbytes_per_s(run)
        reaches = f"{run.phase} reaches {_rate(run)} GB/s on the wire on {run.nodes} nodes"
        if link and wire < SLOW_LINK_RATIO * link:
            return _Outcome("slow", f"{reaches}, {wire / link:.0%} of the link's {gbytes_text(link)}", run)
        if good_pair and wire < ratio * good_pair:
            return _Outcome("slow", f"{reaches}, {wire / good_pair:.0%} of what a good pair gets", run)
    if change:
        return _Outcome("healthy", change_text("goes", change), change.after)
    run = runs[-1]
    if link := link_gbytes_per_s(run):
        return _Outcome(
            "healthy", f"{run.phase} reaches {_rate(run)} of the link's {gbytes_text(link)} GB/s on the wire", run
        )
    rate = f" at {gbytes_text(run.reported_gbytes_per_s)} GB/s" if run.reported_gbytes_per_s else ""
    measured = f"{run.phase} ran{rate} on {count_text(run.nodes, 'node')}"
    if not phases.crosses_fabric(run):
        return _Outcome("undetermined", f"{measured} and its data was right, but none of it crossed the network", run)
    missing = "that takes a second node count (probe scale), or large messages on an RDMA link of known rate"
    return _Outcome(
        "undetermined", f"{measured} ({_rate(run)} on the wire) and its data was right. No verdict: {missing}", run
    )


def change_text(verb: str, change: phases.Fall) -> str:
    before, after = change
    return (
        f"{after.phase} {verb} from {_rate(before)} to {_rate(after)} GB/s on the wire "
        f"between {before.nodes} and {after.nodes} nodes (to {change.kept_ratio:.0%} of the rate)"
    )


def _judge_pairs(pairs: Sequence[PairRate], located: Sequence[Finding]) -> _Outcome:
    if located:
        return _Outcome("slow", located[0].summary)
    low, high = min(pair.gbytes_per_s for pair in pairs), max(pair.gbytes_per_s for pair in pairs)
    if len(pairs) == 1:
        return _Outcome("undetermined", f"The pair runs at {gbytes_text(low)} GB/s, with no other to compare it with")
    return _Outcome(
        "healthy", f"No node or group stands out: pairs run at {gbytes_text(low)} to {gbytes_text(high)} GB/s"
    )
