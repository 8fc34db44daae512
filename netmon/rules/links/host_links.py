"""All that one node's own reports show."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from netmon.model.health import Finding, Severity
from netmon.model.thresholds import Thresholds
from netmon.rules.links.cable import Expectation, Fault, cable_finding, judge_cable
from netmon.rules.node import blind_spots, inside_node
from netmon.state.fabric import Fabric
from netmon.state.tracks import HostTrack, NodeTrack


def host_link_finding(fabric: Fabric, node: NodeTrack, track: HostTrack, fault: Fault) -> Finding:
    """A job needs every compute port, and can do without the others."""
    severity: Severity = "critical" if fault.severe and track.role == "compute" else "warning"
    finding = cable_finding(
        fault, f"link:{node.name}/{track.port.key}", fabric.host_link(node, track), severity, node.name
    )
    finding.evidence["role"] = track.role
    if fault.kind == "link_down" and track.missing:
        finding.next_step += f" If it was removed or excluded on purpose: netmon forget {node.name}."
    return finding


def node_findings(
    fabric: Fabric,
    node: NodeTrack,
    expected: Mapping[str, Expectation],
    full_counters: Sequence[str],
    limits: Thresholds,
) -> list[Finding]:
    found: list[Finding | None] = [
        host_link_finding(fabric, node, track, fault)
        for key, track in node.ports.items()
        if (track.events or not track.is_up or track.port.rate_gbps != expected[key].rate_gbps)
        and (fault := judge_cable([track], expected[key], limits))
    ]
    found += inside_node.gpu_findings(node, limits)
    found += inside_node.adapter_pcie_findings(node, limits)
    found.append(inside_node.rail_imbalance(node, limits))
    found += blind_spots.node_blind_spots(node, full_counters, limits)
    return [finding for finding in found if finding]
