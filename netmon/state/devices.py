"""Follows a node's GPUs and Ethernet interfaces, and which of its devices do not answer."""

from __future__ import annotations

from netmon.model.report import Report, nvlink_domain
from netmon.state.host_reports import HostReport, why_unread
from netmon.state.nodes import Failure, GpuState, Node


def note_devices(node: Node, taken: HostReport, is_restart: bool) -> bool:
    """Updates the GPUs, the interfaces and what does not answer. Returns True if what is remembered has changed."""
    report, before = node.report, _remembered_devices(node)
    assert report is not None
    node.outline, node.nvlink_errors = taken.outline, taken.nvlink_errors or (b"" if is_restart else node.nvlink_errors)
    for state in node.gpus.values() if is_restart else ():
        state.nvlink_errors = ()
    answered = set()
    for gpu in report.gpus:
        if gpu.pcie is None and gpu.busy is None and why_unread(report, f"gpu{gpu.index}"):
            continue
        if gpu.index not in node.gpus or node.gpus[gpu.index].name not in (None, gpu.name):
            node.gpus[gpu.index] = GpuState(gpu.index)
        node.gpus[gpu.index].advance(gpu, node.observed_seconds, node.seen_at)
        answered.add(gpu.index)
    node.nvlink_domain = nvlink_domain((gpu.fabric for gpu in report.gpus), node.nvlink_domain)
    read_rows = {*node.reported_rows, *node.missing_rows}
    node.unanswered = (
        *(key for key, port in node.ports.items() if port.row not in read_rows),
        *(gpu.part for index, gpu in node.gpus.items() if index not in answered),
    )
    node.failing = {
        name: Failure(node.failing[name][0] if name in node.failing else node.observed_seconds, reason)
        for name, reason in _failures(node, report, taken, answered).items()
    }
    # A report need not hold ports, but a node whose reports go on without them is no longer watched.
    has_dropped_ports = not (node.reported_rows or node.missing_rows or node.failing or node.lent) and node.ports
    node.portless_since = (node.portless_since or (node.observed_seconds, node.seen_at)) if has_dropped_ports else None
    used = [interface for interface in report.interfaces if interface.up or interface.name in node.used_interfaces]
    if report.interfaces:
        # One that is down stays so until it is seen up, even if it vanishes.
        up = {interface.name for interface in used if interface.up}
        down = {*node.down_interfaces, *(interface.name for interface in used if interface.up is False)} - up
        node.used_interfaces = tuple(sorted(down.union(interface.name for interface in used)))
        node.down_interfaces = tuple(sorted(down))
    return before != _remembered_devices(node)


def _remembered_devices(node: Node) -> object:
    gpus = [(gpu.index, gpu.name, gpu.best_nvlinks, gpu.events) for gpu in node.gpus.values()]
    return node.used_interfaces, node.nvlink_domain, gpus


def _failures(node: Node, report: Report, taken: HostReport, answered_gpus: set[int]) -> dict[str, str]:
    """Returns the reason for each source that fails, and for each failing device whose source does not."""
    found = {s.name: f"{s.state}: {s.detail}" for s in report.sources if s.state in ("failed", "hung")}
    silent = [key.rpartition("/")[0] for key in taken.described_ports()[1]] if report.unread else []
    silent = [] if "rdma" in found else silent
    silent += [] if "nvml" in found else [f"gpu{gpu.index}" for gpu in report.gpus if gpu.index not in answered_gpus]
    found |= {device: why_unread(report, device) or "" for device in silent}
    unlisted = node.gpus.keys() - {gpu.index for gpu in report.gpus} if report.gpus else ()
    return found | {f"gpu{index}": "the driver no longer lists it" for index in unlisted}
