"""Cables as the hosts see them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from netmon.model.health import Facts, Finding, Severity
from netmon.rules.links.cable import bounce_findings, cable_finding, judge_cable
from netmon.rules.links.counted import Fault
from netmon.rules.registry import host_screen, node_rule
from netmon.state.columns import Array
from netmon.state.events import Event
from netmon.state.nodes import HostPortState, Node
from netmon.state.state import State


@host_screen
def has_events(state: State, rows: Array) -> Array:
    return state.hosts.columns.has_events[rows]


@node_rule
def host_links(state: State, node: Node) -> Iterator[Finding]:
    for port in node.answering_ports:
        if fault := judge_cable([port], port.expected, state.limits, partial(_came_with_all_the_others, node, port)):
            yield host_link_finding(state, port, fault)
        elif port.events:
            fabric, facts = state.fabric_of(port), Facts(role=port.role, part=port.key)
            for finding in bounce_findings([port], port.label, fabric.host_link(port), node.name, state.limits):
                yield replace(finding, fabric=fabric.name, evidence=facts.beside())


def _came_with_all_the_others(node: Node, port: HostPortState, loss: Event) -> bool:
    """True for a link's present loss while all its node's compute links are down, as in a shutdown."""
    ports = [own for own in node.ports.values() if own.role == "compute"]
    is_present = not port.is_up and loss.observed_seconds >= port.observed_seconds - port.steady_seconds - 1e-3
    return is_present and len(ports) > 1 and not any(own.is_up for own in ports)


def host_link_finding(state: State, port: HostPortState, fault: Fault) -> Finding:
    """A fault is critical only on a compute port, since a job needs all of those and can do without the others."""
    fabric = state.fabric_of(port)
    severity: Severity = "critical" if fault.severe and port.role == "compute" else "warning"
    finding = cable_finding(fault, f"link:{port.label}", fabric.host_link(port), severity, port.node)
    finding.fabric, finding.evidence = fabric.name, Facts(role=port.role, part=port.key).beside(**fault.evidence)
    if fault.kind == "link_down" and port.is_missing:
        finding.next_step += f" If it was removed or excluded on purpose: netmon forget {port.node}."
    return finding
