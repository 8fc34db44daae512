"""What a node's start excuses. The engine and the check both go by it."""

from __future__ import annotations

from netmon.model.health import Finding
from netmon.model.kinds import KINDS
from netmon.state.nodes import Node


def comes_with_the_boot(node: Node, finding: Finding) -> bool:
    """True for a state that a node passes through as it starts. The caller knows whether it had that fault before."""
    if not (node.is_starting and finding.is_serious and KINDS[finding.kind].comes_with_boot):
        return False
    if finding.facts.vanished:  # The driver has found all the adapters long before the first link is up.
        return all(port.is_starting for port in node.ports.values())
    keys = (f"{end.device}/{end.port}" for link in finding.links if (end := link.from_end))
    return all(port.is_starting for port in filter(None, map(node.ports.get, keys)))
