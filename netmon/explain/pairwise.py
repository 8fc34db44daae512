"""Finds the node that is slow with every partner, from many logs of two nodes each."""

from __future__ import annotations

from collections.abc import Sequence

from netmon.base.units import count_text, gbytes_text
from netmon.explain.outcome import finding
from netmon.explain.wire import Point
from netmon.model.health import PROBE_ID_PREFIX, Finding
from netmon.model.scaling import PairRate
from netmon.rules.probes import findings as probe_findings
from netmon.rules.probes import pairs as pair_analysis


def pair_rates(group: Sequence[Point]) -> list[PairRate]:
    """Returns the best rate of each pair of nodes, or nothing if there are fewer than two pairs to compare."""
    best: dict[tuple[str, ...], float] = {}
    for point in group:
        if len(point.run.hosts) == 2 and point.run.wire_gbytes_per_s is not None and point.rate.large:
            hosts = tuple(sorted(point.run.hosts))
            best[hosts] = max(best.get(hosts, 0.0), point.run.wire_gbytes_per_s)
    pairs = [PairRate(a=a, b=b, rail=0, round=0, gbytes_per_s=rate) for (a, b), rate in best.items()]
    return pairs if len(pairs) > 1 else []


def locate(pairs: Sequence[PairRate], ratio: float) -> list[Finding]:
    """Returns findings for the slow pairs.

    The logs may not cover every pair, so a node is named only if it was slow with two healthy partners.
    """
    slow = pair_analysis.slow_pairs(pairs, ratio)
    if not slow:
        return []
    healthy = set(pair_analysis.nodes_of(pair for pair in pairs if pair not in slow))
    located = probe_findings.locate(pairs, [], ratio)
    findings = [
        found for found in located if found.nodes and len(healthy.intersection(_partners(found.nodes[0], pairs))) >= 2
    ]
    named = {node for found in findings for node in found.nodes}
    if rest := [pair for pair in slow if named.isdisjoint((pair.a, pair.b))]:
        worst, good = min(rest, key=lambda pair: pair.gbytes_per_s), pair_analysis.reference_gbytes_per_s(pairs)
        findings.append(
            finding(
                "slow_run",
                "pairs",
                f"{count_text(len(rest), 'slow pair')} of {len(pairs)}, not explained by any one node: {worst.a} "
                f"with {worst.b} gets {gbytes_text(worst.gbytes_per_s)} GB/s where good pairs get {gbytes_text(good)}",
                "Repeat the slow pairs, and run each of their nodes with two nodes that were fast. "
                "netmon-agent probe pairs does so, and tells a slow node from a slow link between groups.",
                affected=pair_analysis.nodes_of(rest),
                slow_pairs=[[pair.a, pair.b] for pair in rest[:64]],
            )
        )
    for found in findings:
        found.id = found.id.replace(PROBE_ID_PREFIX, "explain:", 1)
    return findings


def _partners(node: str, pairs: Sequence[PairRate]) -> list[str]:
    return pair_analysis.nodes_of(pair for pair in pairs if node in (pair.a, pair.b))
