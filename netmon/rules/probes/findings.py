"""Makes a probe's findings, which locate a loss as far as pair rates and the nodes' own counters can."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

from netmon.base.hostlists import brief, compress
from netmon.base.units import count_text, gbytes_text
from netmon.model.counters import FAULT_COUNTERS
from netmon.model.health import PROBE_ID_PREFIX, Finding
from netmon.model.scaling import Crossing, PairRate, PortWindow, Run
from netmon.rules.probes import pairs as pair_analysis

STALLED_RATIO = 0.3


def probe_id(kind: str, nodes: Sequence[str]) -> str:
    hosts = compress(nodes)
    return f"{PROBE_ID_PREFIX}{kind}:{hosts if len(hosts) < 100 else hashlib.sha256(hosts.encode()).hexdigest()[:16]}"


def rdma_ports(run: Run) -> list[PortWindow]:
    return [port for port in run.ports if port.port is not None and port.role in (None, "compute")]


def port_evidence(run: Run | None) -> dict[str, Any]:
    """Returns the ports that stalled or counted errors while `run` was timed."""
    ports = rdma_ports(run) if run else []
    stalled = sorted((p for p in ports if (p.stall_ratio or 0) >= STALLED_RATIO), key=lambda p: -(p.stall_ratio or 0))
    errors = {p.label: found for p in ports if (found := {n: p.events[n] for n in FAULT_COUNTERS if n in p.events})}
    evidence = {
        "stall_ratio_by_port": {port.label: round(port.stall_ratio or 0, 3) for port in stalled[:32]},
        "errors_by_port": errors,
    }
    return {name: value for name, value in evidence.items() if value}


def locate(pairs: Sequence[PairRate], crossings: Sequence[Crossing], ratio: float) -> list[Finding]:
    good = pair_analysis.reference_gbytes_per_s(pairs)
    findings = [_slow_node(node, rails, pairs, good) for node, rails in pair_analysis.slow_nodes(pairs, ratio).items()]
    slow = pair_analysis.slow_pairs(pairs, ratio)
    by_rail = Counter(pair.rail for pair in pairs)
    if rails := sorted(rail for rail, count in Counter(pair.rail for pair in slow).items() if count == by_rail[rail]):
        findings.append(_slow_rails(rails, pairs, good))
        pairs = [pair for pair in pairs if pair.rail not in rails]
    groups = pair_analysis.fast_groups(pairs, ratio)
    if narrow := [crossing for crossing in crossings if pair_analysis.is_narrow(crossing, pairs, ratio)]:
        findings.append(_between_groups(narrow[0], good))
    elif len(groups) > 1 and (slow := pair_analysis.slow_pairs(pairs, ratio)):
        findings.append(_scattered(groups, slow, good))
    return findings


def _slow_node(node: str, rails: list[int], pairs: Sequence[PairRate], good: float) -> Finding:
    best = max(pair.gbytes_per_s for pair in pairs if node in (pair.a, pair.b) and pair.rail in rails)
    all_rails = len(rails) == len({pair.rail for pair in pairs})
    where = "" if all_rails else f" on GPU {', '.join(map(str, rails))}'s rail"
    return Finding(
        id=probe_id("slow_node", [node]),
        kind="slow_node",
        severity="warning",
        nodes=[node],
        affected=[other for other in pair_analysis.nodes_of(pairs) if other != node],
        summary=f"{node} is slow with every partner{where}: at best {gbytes_text(best)} GB/s, "
        f"where other pairs reach {gbytes_text(good)}",
        evidence={"rails": rails, "best_gbytes_per_s": best, "good_pair_gbytes_per_s": good},
        next_step=f"Check {node}'s adapter, cable and PCIe link (netmon-agent snapshot), and leave it out of jobs "
        "meanwhile. If no other probed node shares its leaf, that leaf's uplinks would look the same: "
        "probe it with a neighbour to tell.",
    )


def _slow_rails(rails: list[int], pairs: Sequence[PairRate], good: float) -> Finding:
    nodes, best = pair_analysis.nodes_of(pairs), max(pair.gbytes_per_s for pair in pairs if pair.rail in rails)
    return Finding(
        id=probe_id("rails", nodes),
        kind="congestion",
        severity="warning",
        affected=nodes,
        summary=f"Rail {', '.join(map(str, rails))} is slow for every pair of {brief(nodes)}: at best "
        f"{gbytes_text(best)} GB/s, where other rails reach {gbytes_text(good)}",
        evidence={"rails": rails, "best_gbytes_per_s": best, "good_pair_gbytes_per_s": good},
        next_step="Look at that rail's leaf, and at which adapter NCCL gives that GPU: two GPUs on one get half each. "
        "With only two nodes, it may be one node's adapter.",
    )


def _between_groups(crossing: Crossing, good: float) -> Finding:
    one, other = crossing.groups
    total = crossing.together_gbytes_per_s * crossing.pairs
    return Finding(
        id=probe_id("between", one + other),
        kind="congestion",
        severity="warning",
        affected=one + other,
        groups=crossing.groups,
        summary=f"The loss lies between {brief(one)} and {brief(other)}: {crossing.pairs} pairs across get "
        f"{gbytes_text(crossing.together_gbytes_per_s)} GB/s each and one alone gets "
        f"{gbytes_text(crossing.alone_gbytes_per_s)}, where a pair inside a group gets {gbytes_text(good)}",
        evidence={
            "rail": crossing.rail,
            "inside_gbytes_per_s": good,
            "across_alone_gbytes_per_s": crossing.alone_gbytes_per_s,
            "across_together_gbytes_per_s": crossing.together_gbytes_per_s,
            "across_total_gbytes_per_s": total,
        },
        next_step="No node is at fault. Look at the links between the two groups' switches: too few uplinks, a "
        f"slow one and colliding routes all look like this from the nodes. Meanwhile keep a job within {brief(one)} "
        f"or within {brief(other)}.",
    )


def _scattered(groups: list[list[str]], slow: Sequence[PairRate], good: float) -> Finding:
    nodes = [node for group in groups for node in group]
    worst = min(slow, key=lambda pair: pair.gbytes_per_s)
    return Finding(
        id=probe_id("pairs", nodes),
        kind="congestion",
        severity="warning",
        affected=nodes,
        groups=groups,
        summary=f"Pairs among {brief(nodes)} run as low as {gbytes_text(worst.gbytes_per_s)} GB/s ({worst.a} with "
        f"{worst.b}, rail {worst.rail}) where the best reach {gbytes_text(good)}",
        evidence={"slow_pairs": len(slow), "rails": sorted({p.rail for p in slow}), "good_pair_gbytes_per_s": good},
        next_step="These nodes are too few to tell slow nodes from slow links between them. "
        "Probe each with more of its neighbours.",
    )


def across_rails(pairs: Sequence[PairRate], crossed: Sequence[PairRate], ratio: float) -> list[Finding]:
    """Returns a finding if transfers between rails are slow, while the same nodes are fast along a rail."""
    couples = {(pair.a, pair.b) for pair in crossed}
    along = [pair.gbytes_per_s for pair in pairs if (pair.a, pair.b) in couples] or [p.gbytes_per_s for p in pairs]
    slow = [pair for pair in crossed if pair.gbytes_per_s < ratio * min(along)]
    if not slow:
        return []
    nodes, worst = pair_analysis.nodes_of(crossed), min(pair.gbytes_per_s for pair in slow)
    return [
        Finding(
            id=probe_id("cross_rail", nodes),
            kind="congestion",
            severity="warning",
            affected=nodes,
            summary=f"{len(slow)} of {len(crossed)} transfers between the rails of {brief(nodes)} are slow, down to "
            f"{gbytes_text(worst)} GB/s, where along a rail they get {gbytes_text(min(along))} or more",
            evidence={"rails": sorted({pair.rail for pair in slow}), "worst_gbytes_per_s": worst},
            next_step="Look at the links to the spines, which traffic between rails has to cross.",
        )
    ]


def unlocated(run: Run, loss: str) -> Finding:
    return Finding(
        id=probe_id("unlocated", run.hosts),
        kind="congestion",
        severity="warning",
        affected=run.hosts,
        summary=f"{loss} on {brief(run.hosts)}, and no node or group of nodes stands out in the pair rates",
        next_step="Look at each port's bytes and wait in this run (--json): idle adapters point to NCCL's choice of "
        "adapters, waiting ones to the fabric, and neither to the hosts (GPUDirect RDMA, PCIe, ACS).",
    )


def socket_fallback(runs: Sequence[Run]) -> list[Finding]:
    run = next((run for run in reversed(runs) if "NET/Socket" in (run.transport or "")), None)
    if run is None:
        return []
    ports = rdma_ports(run)
    unused = (
        f", though the nodes have {count_text(len(ports), 'active RDMA port')}" if ports else "; no RDMA port is up"
    )
    return [
        Finding(
            id=probe_id("socket_fallback", run.hosts),
            kind="socket_fallback",
            severity="warning" if ports else "info",
            affected=run.hosts,
            summary=f"NCCL sends over TCP sockets between {brief(run.hosts)}{unused}",
            evidence={"transport": run.transport},
            next_step="If the nodes should use RDMA: check that libibverbs and /dev/infiniband are there (in a "
            "container too), and that NCCL_IB_DISABLE and NCCL_IB_HCA do not rule the adapters out.",
        )
    ]
