"""Finds the nodes and switch ports whose readings would show that a fault has ended."""

from __future__ import annotations

from typing import NamedTuple

from netmon.model.health import Finding
from netmon.model.kinds import row_of
from netmon.state.nodes import GpuState, Node
from netmon.state.ports import PortState
from netmon.state.state import State
from netmon.topology.graph import End

_MAX_NODES = _MAX_LINKS = 8
Witness = str | End


class Reading(NamedTuple):
    observed_seconds: float
    stale_at: float
    is_blind: bool  # It reports, but not what would show the fault.
    is_needed: bool = False  # It alone saw the fault, so no other witness can stand in for it.


def is_traced(finding: Finding) -> bool:
    return row_of(finding.kind).scope == "traffic" and not finding.is_from_probe


def witnesses(state: State, finding: Finding) -> dict[Witness, Reading]:
    if not finding.is_serious or not row_of(finding.kind).holds:
        return {}
    if is_traced(finding) and finding.facts.is_swept:
        return _sweeps(state, finding)
    links = finding.links[: 1 if is_traced(finding) else _MAX_LINKS]
    sides = [side for link in links for side in (link.from_end, link.to_end) if side]
    ends = [End(side.guid or "", side.port or 0) for side in sides if side.switch]
    found: dict[Witness, Reading] = {
        end: Reading(port.observed_seconds, port.stale_at, _cannot_show(state, finding, port))
        for end in ends
        if (port := state.switches.port(end))
    }
    for end in ends if is_traced(finding) else ():
        if end not in found and (switch := state.switches.by_guid.get(end.guid)):  # It is awaited after a restart.
            found[end] = Reading(0.0, state.started_at + switch.stale_at - switch.seen_at, True)
    for end in [End(*end) for end in finding.facts.counted_at if end[0] in state.switches.by_guid]:
        found[end] = found.get(end, Reading(0.0, 0.0, True))._replace(is_needed=True)
    for end in [End(*end) for end in finding.facts.counted_at if end[0] in state.adapters.by_guid]:
        port = state.adapters.port(end)
        found[end] = (
            Reading(port.observed_seconds, port.stale_at, False, True) if port else Reading(0.0, 0.0, True, True)
        )
    if row_of(finding.kind).scope == "coverage" and finding.switches:
        return _sweeps(state, finding)
    # A fault on a switch's cable cannot be cleared by those who only suffer from it.
    others = [side.node for side in sides if side.node] if ends and not is_traced(finding) else finding.affected
    for node in filter(None, map(state.nodes.get, (finding.nodes or others)[:_MAX_NODES])):
        is_needed = finding.facts.part is not None
        found[node.name] = Reading(node.observed_seconds, node.stale_at, _is_blind(state, finding, node), is_needed)
    return found if sides or finding.affected or finding.nodes else _sweeps(state, finding)


def blocked_ports(state: State, finding: Finding) -> dict[str, PortState]:
    """Returns some of the ports whose wait was measured for a congestion finding."""
    if not is_traced(finding):
        return {}
    nodes = filter(None, map(state.nodes.get, finding.affected[:_MAX_NODES]))
    ports: dict[str, PortState] = {port.label: port for node in nodes for port in node.ports.values()}
    for side in [link.from_end for link in finding.links[:1]]:
        if side and (port := state.switches.port(End(side.guid or "", side.port or 0))):
            ports[side.label] = port
    return {label: ports[label] for label in finding.facts.stall_ratio_by_port if label in ports}


def _cannot_show(state: State, finding: Finding, port: PortState) -> bool:
    """True if a port's readings lack what the fault was seen in."""
    link = port.link
    if link and {"link_down": link.state, "link_degraded": link.rate_gbps}.get(finding.kind, True) is None:
        return True
    if row_of(finding.kind).is_counted and finding.links and not (port.is_up or port.is_retired):
        return True
    data_seconds, error_seconds = port.uncounted_seconds
    seconds = error_seconds if row_of(finding.kind).is_counted else data_seconds * is_traced(finding)
    return port.has_counters and seconds > (0 if is_traced(finding) else state.limits.clear_seconds)


def _is_blind(state: State, finding: Finding, node: Node) -> bool:
    part = finding.facts.part
    if finding.kind == "pcie_degraded" and node.is_imported:  # An agent may have found it, and then stopped.
        return part in node.unanswered or not any(gpu.pcie for gpu in node.gpus.values() if gpu.part == part)
    if part in node.unanswered or row_of(finding.kind).scope == "node":
        return part in node.unanswered or any(_lacks_nvlink(finding, g) for g in node.gpus.values() if g.part == part)
    ports = [node.ports[part]] if part in node.ports else node.ports.values()
    return any(port.key in node.unanswered or _cannot_show(state, finding, port) for port in ports)


def _lacks_nvlink(finding: Finding, gpu: GpuState) -> bool:
    return {"nvlink_fabric": gpu.fabric, "nvlink_down": gpu.nvlink_states}.get(finding.kind, True) is None


def _sweeps(state: State, finding: Finding) -> dict[Witness, Reading]:
    """The sweeps as a whole are the witness of a finding about the switches at large."""
    fabric = state.fabrics.get(finding.fabric or "", state.default)
    is_blind = bool(finding.switches and len(fabric.awaited_rows()))
    is_blind |= finding.kind == "subnet_manager" and fabric.subnet.managers is None
    return {fabric.name: Reading(fabric.swept_seconds, fabric.swept_until, is_blind)}
