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

_IN_USE_RATIO = 1e-4  # An adapter's firmware answers the subnet manager with far less of the line rate.


@host_screen
def has_events(state: State, rows: Array) -> Array:
    return state.hosts.columns.has_events[rows]


@node_rule
def host_links(state: State, node: Node) -> Iterator[Finding]:
    for port in node.answering_ports:
        if fault := judge_cable([port], port.expected, state.limits, partial(_came_with_all_the_others, node, port)):
            finding = host_link_finding(state, port, fault)
            yield _lost_or_lent(state, port, finding) if port.is_missing and node.is_imported else finding
        elif port.events:
            fabric, facts = state.fabric_of(port), Facts(role=port.role, part=port.key)
            for finding in bounce_findings([port], port.label, fabric.host_link(port), node.name, state.limits):
                yield replace(finding, fabric=fabric.name, evidence=facts.beside())


def _lost_or_lent(state: State, port: HostPortState, finding: Finding) -> Finding:
    """node_exporter lists neither an adapter that has failed nor one that is lent. Its switch may tell them apart."""
    peer = state.fabric_of(port).peer_of(port)
    far = state.switches.port(peer) if peer else None
    far = far if far and far.stale_at > port.seen_at else None
    if far and not far.is_up:
        return finding
    head = f"{finding.links[0].label} is no longer listed by node_exporter"
    since_it_went = [slot for slot in far.slots[:1] if far.seen_at - slot.seconds >= finding.since] if far else []
    if any(slot.receiving_seconds > _IN_USE_RATIO * slot.seconds for slot in since_it_went):
        summary = f"{head}, and still sends: a pod or a virtual machine has it"
        return replace(finding, severity="info", summary=summary, next_step="netmon-agent knows a lent adapter.")
    summary = f"{head}: it has failed, or a pod or a virtual machine has taken it"
    return replace(finding, severity="warning", summary=summary)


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
