"""Says what a check could not read, so that losing sight of a fault does not pass for its repair."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

from msgspec.structs import replace

from netmon.model.counters import FAULT_COUNTERS, JUDGED_COUNTERS
from netmon.model.health import Finding
from netmon.model.kinds import row_of
from netmon.model.report import HostPort, Report
from netmon.state.host_reports import why_unread
from netmon.state.nodes import HostPortState, Node

# For each line of the check, this field of a GPU shows its faults.
_GPU_FIELDS = {"nvlinks": "nvlinks", "pcie": "pcie", "gpu_fabric": "fabric", "clocks": "clock_event_reasons"}


def rdma_is_hidden(report: Report) -> bool:
    failing = any(source.name == "rdma" and source.state in ("failed", "hung") for source in report.sources)
    return failing or any(port.state is None for port in report.ports)


def counts_faults(port: HostPort) -> bool:
    return any(name in port.counters for name in FAULT_COUNTERS)


def is_blind(port: HostPort) -> bool:
    """A container may show hw_counters/ without counters/. EFA and some RoCE adapters never have the latter."""
    return not (counts_faults(port) if port.link_layer == "InfiniBand" else port.counters)


def baseline(readings: Sequence[Report]) -> Report:
    """Returns the last reading, with the last known value of each judged counter that it lacks."""
    known: dict[tuple[str, str | None], dict[str, int]] = {}
    for port in (port for reading in readings for port in reading.ports):
        judged = {name: port.counters[name] for name in JUDGED_COUNTERS if name in port.counters}
        known.setdefault((port.key, port.pci_address), {}).update(judged)
    ports = [replace(port, counters=known[port.key, port.pci_address]) for port in readings[-1].ports]
    return replace(readings[-1], ports=ports)


def lost_counters(readings: Sequence[Report], ports: Mapping[str, HostPortState]) -> list[HostPortState]:
    """Returns the ports that are up, and lack a judged counter that they had or have none at all any more."""
    return [
        own
        for now, before in zip(readings[-1].ports, baseline(readings).ports, strict=True)
        if (own := ports.get(now.key)) and own.is_up and own.has_counters
        if not now.counters or before.counters.keys() - now.counters.keys()
    ]


def hides(fault: Finding, node: Node, report: Report, uncounted: Container[str]) -> bool:
    """True if this reading could not show that fault, were it still there."""
    part, row = fault.facts.part or "", row_of(fault.kind)
    if port := node.ports.get(part):
        read = next((own for own in report.ports if own.key == part), None)
        if read is None or read.state is None:
            return not (port.is_missing or port.port.pci_address in node.lent)
        if row.is_counted:
            return part in uncounted or is_blind(read) or bool({*fault.facts.full_counters} & {*port.stuck_counters})
        return (row.check == "rates" and not read.rate_gbps) or (row.check == "pcie" and read.pcie is None)
    if is_of_a_gpu(fault):
        gpu = next((gpu for gpu in report.gpus if f"gpu{gpu.index}" == part), None)
        return gpu is None or bool(why_unread(report, part) and getattr(gpu, _GPU_FIELDS[row.check or ""]) is None)
    return rdma_is_hidden(report) and not fault.links


def is_of_a_gpu(fault: Finding) -> bool:
    return row_of(fault.kind).check in _GPU_FIELDS and (fault.facts.part or "").removeprefix("gpu").isdecimal()
