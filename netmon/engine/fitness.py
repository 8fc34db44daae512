"""Whether a node should be kept from jobs, and whether it may return. The Slurm hook and the taints both go by it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from netmon.engine.engine import Engine
from netmon.model.health import Finding, Status, worst_first
from netmon.model.kinds import row_of
from netmon.model.silence import covering
from netmon.state.expectations import only_peers_object
from netmon.state.nodes import Node

_LINK_CHECKS = ("ports", "rates", "errors", "nvlinks", "gpu_fabric")


def is_unfit(own_faults: Iterable[Finding]) -> bool:
    """The faults are those that the node measured itself, and that no silence covers."""
    return any(finding.severity == "critical" for finding in own_faults)


def may_return(status: Status, warning_checks: Iterable[str | None]) -> bool:
    """A link warning keeps a node out, and so does not knowing. Congestion and set-up warnings do not."""
    return status in ("healthy", "degraded") and not any(name in _LINK_CHECKS for name in warning_checks)


def full_counter_in(reason: str, full_counters: Iterable[str]) -> str | None:
    """Returns a full counter that the reason for keeping a node out names. The reason outlasts state that was lost."""
    words = set(reason.replace(",", " ").split())
    return next((name for name in full_counters if words.issuperset(name.split())), None)


def unfit_nodes(engine: Engine, now: float) -> dict[str, list[Finding]]:
    """Returns the nodes that their own check would fail, each with its faults, worst first.

    Only an agent's word counts, since Prometheus does not say which adapters the jobs need, or which a pod has taken.
    """
    # The open findings have been through the merges, which excuse a boot and lay a dead switch's links on the switch.
    blamed: dict[str, set[str]] = {}
    for finding in engine.findings:
        if is_unfit([finding]) and not finding.switches:
            for name in finding.nodes:
                blamed.setdefault(name, set()).add(finding.kind)
    silences, found = engine.silences_at(now), {}
    for name, kinds in blamed.items():
        if (node := engine.state.nodes.get(name)) and node.stale_at > now and not node.is_imported:
            faults = [f for f in _own_faults(engine, node) if f.kind in kinds and not covering(silences, f)]
            if is_unfit(faults):
                found[name] = worst_first(faults)
    return found


def _own_faults(engine: Engine, node: Node) -> Iterator[Finding]:
    for finding in engine.verdicts.of_node(node.name):
        port = node.ports.get(finding.facts.part or "")
        if row_of(finding.kind).check and not (port and only_peers_object(node, port, finding.kind)):
            yield finding


def sound_nodes(engine: Engine, reasons: Mapping[str, str], now: float) -> set[str]:
    """Takes the nodes that are kept out, each with its reason. Returns those that show no fault, and would show one."""
    nodes, verdicts = engine.state.nodes, engine.verdicts
    faults = {
        name: [*verdicts.of_node(name), *verdicts.unsettled.get(name, ())]
        for name, reason in reasons.items()
        if name in nodes and _would_show(nodes[name], reason, now)
    }
    # These add what a switch sees of its cable, and what is held open. A fault that it only suffers from is left out.
    for finding in (finding for finding in engine.findings if row_of(finding.kind).check):
        for name in faults.keys() & finding.nodes:
            faults[name].append(finding)
    return {name for name, own in faults.items() if _are_harmless(own)}


def _are_harmless(findings: Iterable[Finding]) -> bool:
    own = [f for f in findings if f.is_serious and (f.facts.role in (None, "compute") or f.facts.vanished)]
    return may_return("critical" if is_unfit(own) else "degraded", (row_of(finding.kind).check for finding in own))


def _would_show(node: Node, reason: str, now: float) -> bool:
    if node.stale_at <= now or node.is_starting or node.unanswered or node.failing or node.portless_since:
        return False
    if node.is_imported:  # Prometheus has too little to show that a node is sound.
        return False
    # The collector may have lost its state, and with it the knowledge of what the node should have.
    if ("GPU" in reason and not node.gpu_count) or not (node.ports or node.gpu_count):
        return False
    if full_counter_in(reason, (f"{key} {own}" for key, port in node.ports.items() for own in port.stuck_counters)):
        return False
    ports = [port for port in node.ports.values() if port.role == "compute" and port.expected.in_use]
    return all(port.is_up and port.has_counters and not port.counters_are_lost for port in ports)
