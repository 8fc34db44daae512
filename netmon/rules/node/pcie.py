"""The PCIe links of a node's GPUs and adapters."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import asdict

from netmon.model.health import Facts, Finding, Severity
from netmon.model.report import PcieLink
from netmon.rules.own import own_finding
from netmon.rules.registry import node_rule
from netmon.state.nodes import Node
from netmon.state.rates import capacity_bytes_per_s
from netmon.state.state import State

_LANE_BYTES_PER_S = {1: 0.25e9, 2: 0.5e9, 3: 0.985e9, 4: 1.969e9, 5: 3.938e9, 6: 7.563e9}  # Payload, by generation.
GPU_IS_LOST = "GPU is lost"  # These are NVML's words for one that fell off the bus.


def _below(value: int | None, most: int | None) -> bool:
    return bool(value and most and value < most)


def is_lowered(link: PcieLink) -> bool:
    return _below(link.width, link.max_width) or _below(link.generation, link.max_generation)


def carried_bytes_per_s(width: int | None, generation: int | None) -> float:
    return (width or 0) * _LANE_BYTES_PER_S.get(generation or 0, 0)


def link_text(width: int | None, generation: int | None) -> str:
    return f"Gen{generation or '?'} x{width or '?'}"


def _finding(node: Node, device: str, part: str, link: PcieLink, severity: Severity) -> Finding:
    return own_finding(
        node.name,
        node.seen_at,
        "pcie_degraded",
        part.partition("/")[0],
        severity,
        summary=f"{device} of {node.name} runs its PCIe link at {link_text(link.width, link.generation)}, "
        f"and can do {link_text(link.max_width, link.max_generation)}",
        evidence=Facts(part=part).beside(**asdict(link)),
    )


@node_rule
def gpu_pcie(_: State, node: Node) -> Iterator[Finding]:
    for gpu in node.answering_gpus:
        if (link := gpu.pcie) is None or not is_lowered(link):
            continue
        is_narrow = _below(link.width, link.max_width)
        others = [other for other in node.gpus.values() if other is not gpu and other.pcie]
        # Where every GPU is alike, the slots are built that way. An idle GPU says nothing of the generation.
        if is_narrow:
            alike = [other.pcie and other.pcie.width == link.width for other in others]
        else:
            alike = [other.pcie == link for other in others if other.is_working]
        if is_narrow or gpu.is_working:
            severity: Severity = "info" if alike and all(alike) else "critical" if alike and is_narrow else "warning"
            yield _finding(node, f"GPU {gpu.index}", gpu.part, link, severity)


@node_rule
def adapter_pcie(_: State, node: Node) -> Iterator[Finding]:
    """A lowered link matters only if it carries less than the port."""
    ports = {p.port.device: p.port for p in node.answering_ports if p.port.pcie and p.role == "compute" and p.is_up}
    for device, port in ports.items():
        if (link := port.pcie) is None or not is_lowered(link):
            continue
        if 0 < carried_bytes_per_s(link.width, link.generation) < (capacity_bytes_per_s(port) or 0):
            alike = [other.pcie == link for other in ports.values() if other is not port]
            severity: Severity = "info" if alike and all(alike) else "critical" if alike else "warning"
            yield _finding(node, device, port.key, link, severity)


@node_rule
def lost_gpus(_: State, node: Node) -> Iterator[Finding]:
    report = node.report if node.failing or node.unanswered else None
    for unread in report.unread if report else ():
        if unread.source == "nvml" and unread.reason == GPU_IS_LOST:
            yield own_finding(
                node.name,
                node.seen_at,
                "pcie_degraded",
                unread.subject,
                "critical",
                summary=f"GPU {unread.subject.removeprefix('gpu')} of {node.name} has fallen off the PCIe bus",
                evidence=Facts(part=unread.subject).beside(),
                next_step="Look for Xid 79 in dmesg and reboot. If it comes back, the GPU or its riser needs service.",
            )
