"""Judges a probe of the NVLinks between the nodes of one domain.

Only the pairs are judged, against each other. A collective's rate between nodes says little here, since the traffic
inside a node takes the same links, and NCCL sets how many channels a peer gets by the number of ranks.
"""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from netmon.base.hostlists import brief
from netmon.base.units import count_text, gbytes_text
from netmon.model.health import Finding
from netmon.model.scaling import PairRate, Run, Scaling
from netmon.rules.probes import pairs as pair_analysis
from netmon.rules.probes.findings import probe_id

_NO_YARDSTICK = "The pairs are compared only with each other, so a domain that is slow throughout is not seen."


def judge_nvlink(runs: Sequence[Run], pairs: Sequence[PairRate], ratio: float) -> Scaling:
    result = Scaling(verdict="undetermined", summary="", runs=list(runs), pairs=list(pairs))
    if len(pairs) < 2:
        rate = pairs[0].gbytes_per_s if pairs else runs[-1].wire_gbytes_per_s or 0
        what = "The pair" if pairs else f"{runs[-1].phase} on {count_text(runs[-1].nodes, 'node')}"
        summary = f"{what} moved {gbytes_text(rate)} GB/s between nodes over NVLink, and its data was right. "
        return replace(result, summary=summary + "No verdict: that takes pairs to compare (probe pairs)")
    if findings := _locate(pairs, ratio):
        return replace(result, verdict="slow", summary=findings[0].summary, phases={"pairs": "slow"}, findings=findings)
    low, high = (gbytes_text(pick(pair.gbytes_per_s for pair in pairs)) for pick in (min, max))
    summary = f"No GPU stands out: pairs run at {low} to {high} GB/s over NVLink"
    return replace(result, verdict="healthy", summary=summary, phases={"pairs": "healthy"}, notes=[_NO_YARDSTICK])


def _locate(pairs: Sequence[PairRate], ratio: float) -> list[Finding]:
    nodes, good = pair_analysis.nodes_of(pairs), pair_analysis.reference_gbytes_per_s(pairs)
    findings = []
    for node, gpus in pair_analysis.slow_nodes(pairs, ratio).items():
        best = max(pair.gbytes_per_s for pair in pairs if node in (pair.a, pair.b) and pair.rail in gpus)
        findings.append(
            Finding(
                id=probe_id("nvlink_node", [node]),
                kind="slow_node",
                severity="warning",
                nodes=[node],
                affected=[other for other in nodes if other != node],
                summary=f"GPU {', '.join(map(str, gpus))} of {node} is slow over NVLink with every partner: at best "
                f"{gbytes_text(best)} GB/s, where other pairs reach {gbytes_text(good)}",
                evidence={
                    "measured": "nvlink",
                    "gpus": gpus,
                    "best_gbytes_per_s": best,
                    "good_pair_gbytes_per_s": good,
                },
                next_step=f"Check {node}'s NVLinks, fabric health and clocks (netmon-agent check), "
                "and leave it out of jobs meanwhile.",
            )
        )
    if slow := pair_analysis.unexplained(pairs, ratio):
        worst = min(slow, key=lambda pair: pair.gbytes_per_s)
        findings.append(
            Finding(
                id=probe_id("nvlink_pairs", nodes),
                kind="congestion",
                severity="warning",
                affected=nodes,
                summary=f"Pairs among {brief(nodes)} run as low as {gbytes_text(worst.gbytes_per_s)} GB/s over NVLink "
                f"(GPU {worst.rail} of {worst.a} and {worst.b}), where the best reach {gbytes_text(good)}",
                evidence={"measured": "nvlink", "slow_pairs": len(slow), "good_pair_gbytes_per_s": good},
                next_step="Probe more of the rack's nodes together, so that a slow one stands out. "
                "If none does, look at the NVLink switch trays.",
            )
        )
    return findings
