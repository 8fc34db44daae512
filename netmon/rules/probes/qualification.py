"""Tells a bad node from a bad placement, going by an allocation's probe, its counters and earlier probes."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from msgspec.structs import replace

from netmon.base.hostlists import brief, compress
from netmon.base.units import gbytes_text
from netmon.model.health import PROBE_ID_PREFIX, Coverage, Finding, Health, Status, worst_first
from netmon.model.scaling import Scaling, measured_text
from netmon.rules.probes import pairs as pair_analysis


def _setup(result: Scaling) -> tuple[object, ...]:
    run = result.runs[0] if result.runs else None
    return (run.backend, run.transport, (run.ranks or 0) // run.nodes, result.pair_size_bytes) if run else ()


def _slower_than_before(result: Scaling, earlier: Sequence[Scaling], ratio: float) -> list[Finding]:
    """Returns a finding if the best pair is slower than in earlier probes. No other test sees all pairs slow alike."""
    nodes = pair_analysis.nodes_of(result.pairs)
    before = [
        pair_analysis.reference_gbytes_per_s(own)
        for past in earlier
        if _setup(past) == _setup(result) != () and (own := [p for p in past.pairs if p.a in nodes and p.b in nodes])
    ]
    now = pair_analysis.reference_gbytes_per_s(result.pairs)
    if not before or now >= ratio * (usual := statistics.median(before)):
        return []
    return [
        Finding(
            id=f"{PROBE_ID_PREFIX}history",
            kind="congestion",
            severity="warning",
            affected=nodes,
            summary=f"The best pair of {brief(nodes)} gets {gbytes_text(now)} GB/s; it got {gbytes_text(usual)} before",
            evidence={"gbytes_per_s": now, "earlier_gbytes_per_s": usual, "earlier_probes": len(before)},
            next_step="Compare the driver, firmware and NCCL versions with those of the earlier probes, "
            "and look for other traffic on the fabric.",
        )
    ]


def qualification(
    result: Scaling, nodes: Sequence[str], now: float, ratio: float, counters: Health | None, earlier: Sequence[Scaling]
) -> Health:
    """Returns the allocation's health. `counters` is the collector's health document for these nodes, if any."""
    found = {f.id: f for f in (counters.findings if counters else []) if not f.is_from_probe}
    for finding in (*result.findings, *_slower_than_before(result, earlier, ratio)):
        severity = "critical" if finding.kind == "slow_node" else finding.severity
        found[finding.id] = replace(finding, severity=severity, since=finding.since or now)
    findings = worst_first(found.values())
    serious = [finding for finding in findings if finding.severity != "info"]
    critical = [finding for finding in serious if finding.severity == "critical"]
    # A node on a dead leaf is not at fault, and still cannot run a job.
    faulty = [name for f in critical for name in (f.affected if f.switches else f.nodes) if name in nodes]
    status: Status
    if faulty:
        status, summary = "critical", serious[0].summary
    elif not result.runs or result.failed:
        status, summary = "unknown", result.summary
    elif serious:
        status, summary = "degraded", f"No node is at fault. {serious[0].summary}"
    else:
        over = {"network": " over the network", "nvlink": " over NVLink"}.get(result.measured or "", "")
        good = gbytes_text(pair_analysis.reference_gbytes_per_s(result.pairs))
        status, summary = "healthy", f"{brief(nodes)} passed: pairs reach {good} GB/s{over} and no node stands out"
    if status == "degraded" and serious[0].nodes:
        summary = serious[0].summary
    blind_spots = counters.blind_spots if counters else ["No collector was asked, so counters were not judged."]
    if result.measured == "nvlink" or any(len(rack.nodes) > 1 for rack in result.racks):
        blind_spots = [f"The probe measured {measured_text(result)}.", *blind_spots]
    return Health(
        status=status,
        summary=summary,
        as_of=now,
        simulated=result.simulated or bool(counters and counters.simulated),
        coverage=counters.coverage if counters else Coverage(nodes=len(nodes)),
        findings=findings,
        blind_spots=blind_spots,
        exclude=compress(faulty),
    )
