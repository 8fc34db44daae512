"""What the cabling alone shows."""

from __future__ import annotations

from collections import Counter, defaultdict

from netmon.model.health import Finding
from netmon.model.kinds import KINDS
from netmon.rules.registry import topology_rule
from netmon.topology.graph import Switch, Topology

_NAMED_LEAVES = 4


def short_leaves(topology: Topology) -> dict[str, int]:
    """Returns, for each leaf that has fewer uplinks than most of its peers, the number that they have.

    Peers hang from the same spines and have a like number of hosts: a small management leaf is meant to have few.
    """
    if topology.gaps:
        return {}
    leaves = {leaf.guid for leaf in topology.leaves if topology.uplinks(leaf.guid) and topology.host_links(leaf.guid)}
    below: dict[str, set[str]] = defaultdict(set)
    for guid in leaves:
        for spine in topology.parents(guid):
            below[spine.guid].add(guid)
    hosts = {guid: len(topology.host_links(guid)) for guid in leaves}
    uplinks = {guid: len(topology.uplinks(guid)) for guid in leaves}
    short = {}
    for guid in sorted(leaves):
        near = set().union(*(below[spine.guid] for spine in topology.parents(guid)))
        counts = Counter(
            uplinks[peer] for peer in near if hosts[peer] < 2 * hosts[guid] and hosts[guid] < 2 * hosts[peer]
        )
        usual = max(counts, key=lambda count: (counts[count], count))
        if uplinks[guid] < usual:
            short[guid] = usual
    return short


@topology_rule
def cabling_findings(topology: Topology) -> list[Finding]:
    """Returns one finding for the whole fabric. It is only `info`, since the fabric may have been built that way."""
    usual = short_leaves(topology)
    if not usual:
        return []

    def uplinks(leaf: Switch) -> int:
        return len(topology.uplinks(leaf.guid))

    leaves = sorted((topology.switches[guid] for guid in usual), key=lambda s: (uplinks(s) / usual[s.guid], s.name))
    named = ", ".join(f"{leaf.name} ({uplinks(leaf)} of {usual[leaf.guid]})" for leaf in leaves[:_NAMED_LEAVES])
    rest = f" and {len(leaves) - _NAMED_LEAVES} more" if len(leaves) > _NAMED_LEAVES else ""
    have = "has fewer uplinks than its" if len(leaves) == 1 else "have fewer uplinks than their"
    return [
        Finding(
            id="uplinks_missing",
            kind="uplinks_missing",
            severity="info",
            affected=[node for node in topology.nodes if any(s.guid in usual for s in topology.leaves_of(node))],
            summary=f"{len(leaves)} of {len(topology.leaves)} leaves {have} peers: {named}{rest}",
            evidence={
                "leaves": [
                    {"switch": s.name, "guid": s.guid, "uplinks": uplinks(s), "usual_uplinks": usual[s.guid]}
                    for s in leaves
                ]
            },
            next_step=KINDS["uplinks_missing"].action,
        )
    ]
