"""Ethernet interfaces that were up and are down."""

from __future__ import annotations

from collections.abc import Iterator

from netmon.model.health import Facts, Finding, Link, LinkEnd
from netmon.rules.own import own_finding
from netmon.rules.registry import node_rule
from netmon.state.nodes import Node
from netmon.state.state import State


@node_rule
def interfaces_down(_: State, node: Node) -> Iterator[Finding]:
    """The interface of an RDMA port that is down has that port's finding."""
    for name in node.down_interfaces:
        if not any(port.port.netdev == name and not port.is_up for port in node.ports.values()):
            yield own_finding(
                node.name,
                node.seen_at,
                "link_down",
                name,
                "warning",
                links=[Link.between(LinkEnd(node=node.name, device=name), None)],
                summary=f"The Ethernet interface {name} of {node.name} is down",
                evidence=Facts(part=name).beside(),
                next_step=f"Check its cable and ethtool {name}. If it is meant to be down: netmon forget {node.name}.",
            )
