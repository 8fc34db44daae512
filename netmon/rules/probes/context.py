"""Reads a probe's result again with what the collector knows: the topology, and what the counters showed."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import UNSET
from msgspec.structs import replace

from netmon.base.hostlists import brief
from netmon.base.units import gbytes_text
from netmon.model.health import Finding, Link, worst_first
from netmon.model.kinds import row_of
from netmon.model.scaling import PairRate, Run, Scaling
from netmon.rules.probes import pairs as pair_analysis
from netmon.rules.probes import placement
from netmon.state.fabric import Fabric

# A rate this close to the prediction is what the cabling allows.
_AS_PREDICTED_RATIO = 0.7


def in_context(result: Scaling, fabric: Fabric, from_counters: Sequence[Finding], ratio: float) -> Scaling:
    if result.measured == "nvlink":  # The topology and the counters are those of a network that it did not use.
        if result.verdict == "slow":
            _suggest(result, pair_analysis.nodes_of(result.pairs), fabric, [])
        return result
    runs = [_predicted(run, fabric) if run.tool == "netmon" else run for run in result.runs]
    result = replace(
        result, runs=runs, findings=[_with_leaves(f, result.pairs, fabric, ratio) for f in result.findings]
    )
    largest = max((run for run in runs if run.tool == "netmon"), key=lambda run: run.nodes, default=None)
    if largest and result.verdict in ("collapse", "slow"):
        causes = [finding for finding in from_counters if row_of(finding.kind).can_explain_a_probe]
        _name_the_link(result, largest, fabric, causes)
        _suggest(result, largest.hosts, fabric, causes)
    elif largest and largest.tiers == ["leaf"] and not result.cross_rail_pairs:
        result.summary += ". The traffic stayed under the leaves: --placement spread or --cross-rail tests the spines"
    if largest and result.verdict == "healthy":
        _suggest_one_rack(result, largest.hosts, fabric, from_counters)
    return result


def _predicted(run: Run, fabric: Fabric) -> Run:
    prediction = placement.predict(fabric, run.hosts) if run.phase != "allreduce" else None
    # GPUs that share an adapter share its rate.
    share = min(len(fabric.leaves_of(run.hosts[0])) * run.nodes / (run.ranks or run.nodes), 1) if prediction else 1
    return replace(
        run,
        tiers=placement.tiers_exercised(fabric, run.hosts),
        expected_wire_gbytes_per_s=prediction.gbytes_per_s * share if prediction else None,
    )


def _leaf_by_node(fabric: Fabric, names: Sequence[str], rail: int) -> dict[str, str]:
    """Returns each node's leaf on that rail, or nothing unless every node is in the topology."""
    leaves = {name: fabric.leaves_of(name) for name in names}
    return {name: own[min(rail, len(own) - 1)] for name, own in leaves.items()} if all(leaves.values()) else {}


def _uplinks(fabric: Fabric, leaf: str) -> list[Link]:
    return [fabric.link(end) for end in fabric.topology.uplinks(leaf)]


def _with_leaves(finding: Finding, pairs: Sequence[PairRate], fabric: Fabric, ratio: float) -> Finding:
    rail = finding.facts.rail or next(iter(finding.facts.rails), 0)
    leaf_of = _leaf_by_node(fabric, pair_analysis.nodes_of(pairs), rail)
    if not leaf_of or not finding.is_from_probe:
        return finding
    if not leaf_of.keys() >= set(finding.nodes).union(*(finding.groups or [])):
        return finding  # A pushed result may name nodes that are in none of its pairs.
    if finding.kind == "slow_node" and len(finding.nodes) == 1:
        return _node_or_leaf(finding, leaf_of, fabric)
    if finding.groups is UNSET:
        return finding
    slow = [pair for pair in pair_analysis.slow_pairs(pairs, ratio) if pair.rail == rail]
    across = [{leaf_of[pair.a], leaf_of[pair.b]} for pair in slow]
    if not across:
        sides = [{leaf_of[name] for name in group} for group in finding.groups]
        across = [set().union(*sides)] if all(len(side) == 1 for side in sides) else []
    shared = sorted(set.intersection(*across)) if across and all(len(ends) == 2 for ends in across) else []
    names = [fabric.topology.switches[leaf].name for leaf in shared]
    if not shared:
        return finding
    which = " and ".join(names) + (", which these nodes cannot tell apart" if len(names) > 1 else "")
    return replace(
        finding,
        links=_uplinks(fabric, shared[0]) if len(shared) == 1 else [],
        summary=f"{finding.summary}. The slow pairs share the uplinks of {which}",
        evidence={**finding.evidence, "leaves": names},
    )


def _node_or_leaf(finding: Finding, leaf_of: dict[str, str], fabric: Fabric) -> Finding:
    [node] = finding.nodes
    leaf = fabric.topology.switches[leaf_of[node]].name
    if any(other != node and own == leaf_of[node] for other, own in leaf_of.items()):
        step = f"Check {node}'s adapter, cable and PCIe link (netmon-agent check), and leave it out of jobs meanwhile."
        return replace(finding, summary=f"{finding.summary}; its neighbours under {leaf} are not", next_step=step)
    return replace(
        finding,
        kind="congestion",
        nodes=[],
        affected=[node, *finding.affected],
        summary=f"{finding.summary}. Alone under {leaf} in this probe, it cannot be told from {leaf}'s uplinks",
        evidence={**finding.evidence, "leaves": [leaf]},
        next_step=f"Probe {node} together with another node under {leaf}.",
    )


def _name_the_link(result: Scaling, run: Run, fabric: Fabric, from_counters: Sequence[Finding]) -> None:
    """Names the link in a congestion finding, going by the counters or else by what the cabling allows."""
    vague = next((f for f in result.findings if f.kind == "congestion" and f.severity != "info"), None)
    hosts = set(run.hosts)
    named = [f for f in from_counters if f.links and f.severity != "info" and not hosts.isdisjoint(f.affected)]
    prediction = placement.predict(fabric, run.hosts)
    wire, expected = run.wire_gbytes_per_s or 0, run.expected_wire_gbytes_per_s or 0
    if vague and named:
        cause = named.pop(0)
        evidence = {**vague.evidence, **cause.evidence}
        better = replace(cause, id=vague.id, groups=vague.groups, affected=vague.affected, evidence=evidence)
    elif vague and prediction and prediction.narrow_leaf and wire >= _AS_PREDICTED_RATIO * expected > 0:
        leaf = fabric.topology.switches[prediction.narrow_leaf].name
        better = replace(
            vague,
            kind="oversubscription",
            links=_uplinks(fabric, prediction.narrow_leaf),
            summary=f"The uplinks of {leaf} allow {gbytes_text(expected)} GB/s for each GPU of {brief(hosts)}, "
            f"and the probe got {gbytes_text(wire)}: the fabric is built that way",
            next_step=f"Place jobs so that less traffic crosses {leaf}'s uplinks, or add uplinks.",
        )
    else:
        better = None
    if vague and better:
        result.findings[result.findings.index(vague)] = better
        result.summary = f"{result.summary.partition('. ')[0]}. {better.summary}"
    result.findings = worst_first(result.findings + named)


def _candidates(hosts: Sequence[str], fabric: Fabric, serious: Sequence[Finding]) -> list[str]:
    """Returns the probed nodes and then the idle ones, without those that are at fault."""
    faulty = {name for finding in serious for name in finding.nodes}
    usable = [
        name for name, node in fabric.hosts.nodes.items() if name not in faulty and node.stale_at and not node.jobs
    ]
    return list(dict.fromkeys([*(name for name in hosts if name not in faulty), *sorted(usable)]))


def _is_in_racks(hosts: Sequence[str], fabric: Fabric) -> bool:
    """A domain that is known to hold only one node is no rack."""
    domains = {placement.domain_of(fabric, name) for name in hosts}
    members = sum(node.nvlink_domain in domains for node in fabric.hosts.nodes.values())
    return None not in domains and members > len(domains)


def _suggest_one_rack(result: Scaling, hosts: Sequence[str], fabric: Fabric, from_counters: Sequence[Finding]) -> None:
    """However sound the network is, a job that spans racks goes at its pace and not at NVLink's."""
    if not _is_in_racks(hosts, fabric) or len({placement.domain_of(fabric, name) for name in hosts}) == 1:
        return
    if chosen := placement.in_fewer_racks(fabric, hosts, _candidates(hosts, fabric, from_counters), []):
        result.better_nodes = chosen
        result.notes.append(
            f"A job on {brief(chosen, 200)} would span fewer NVLink domains, and send more of its traffic over NVLink."
        )


def _suggest(result: Scaling, hosts: Sequence[str], fabric: Fabric, from_counters: Sequence[Finding]) -> None:
    serious = [finding for finding in (*result.findings, *from_counters) if finding.severity != "info"]
    suspects = {
        side.switch for f in serious for k in f.links for side in (k.from_end, k.to_end) if side and not f.nodes
    }
    bad_leaves = [leaf.guid for leaf in fabric.topology.leaves if leaf.name in suspects]
    choose = placement.in_fewer_racks if _is_in_racks(hosts, fabric) else placement.better_nodes
    if chosen := choose(fabric, hosts, _candidates(hosts, fabric, serious), bad_leaves):
        result.better_nodes = chosen
        result.summary += f". Try {brief(chosen, 200)} instead"
