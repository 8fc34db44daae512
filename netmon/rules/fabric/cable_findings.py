"""Builds the findings about where cables are plugged in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from netmon.base.text import natural_key
from netmon.model.health import Finding, Kind
from netmon.topology.graph import End, Topology
from netmon.topology.labels import front_label

_NAMED = 4


def port_text(topology: Topology, end: End) -> str:
    """Returns a port's name, with the label that a technician looks for."""
    name, switch = topology.link_end(end).label, topology.switches.get(end.guid)
    label = front_label(switch, end.port) if switch else None
    return f"{name} (front panel {label})" if label and label != str(end.port) else name


def some(names: Sequence[str], most: int = _NAMED) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def cable_finding(
    topology: Topology, kind: Kind, starts: Sequence[End], summary: str, next_step: str, **evidence: Any
) -> Finding:
    """Returns a warning about the cables at these ports."""
    links = [topology.link(start) for start in starts]
    adapters = (topology.adapters.get(end.guid) for start in starts for end in (start, topology.peer(start)) if end)
    nodes = sorted({own.node for own in adapters if own and own.node})
    first = min(starts)
    return Finding(
        id=f"{kind}:{first.guid}/{first.port}",
        kind=kind,
        severity="warning",
        links=links,
        nodes=nodes,
        affected=nodes,
        summary=summary,
        evidence=evidence,
        next_step=next_step,
    )


def swap_finding(topology: Topology, first: End, second: End, reason: str) -> Finding:
    """Returns the finding for two cables that start at these ports, and each lead to where the other should."""
    first, second = sorted((first, second), key=lambda end: natural_key(topology.link_end(end).label))
    starts, fars = [first, second], [topology.peer(first) or first, topology.peer(second) or second]
    # The two ends that are on one device are within a technician's reach of each other.
    owners = [topology.link_end(end) for end in starts]
    is_one_device = (owners[0].switch, owners[0].node) == (owners[1].switch, owners[1].node)
    ends = starts if is_one_device else fars
    summary = f"{topology.link(first).label} and {topology.link(second).label} are swapped, {reason}"
    step = f"Swap the cable ends at {port_text(topology, ends[0])} and {port_text(topology, ends[1])}."
    swap = [topology.link_end(end).label for end in ends]
    return cable_finding(topology, "miscabled", starts, summary, step, swap=swap)
