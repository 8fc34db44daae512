"""What the GPU driver says against a node: a failed fabric registration, NVLink Xids, a GPU that is gone."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from netmon.model.check import Outcome, Xid
from netmon.model.health import Finding, Kind, Severity
from netmon.model.report import GpuFabric, Report

_NVLINK_XIDS = (74, *range(144, 151))
_LOST = "GPU is lost"  # NVML's words for one that fell off the bus


def own_finding(report: Report, kind: Kind, part: str, severity: Severity, **rest: Any) -> Finding:
    node = report.node
    rest.setdefault("since", report.time)
    return Finding(id=f"{kind}:{node}/{part}", kind=kind, severity=severity, nodes=[node], affected=[node], **rest)


def _fabric_text(fabric: GpuFabric) -> str:
    if fabric.error:
        return f"failed ({fabric.error})"
    if fabric.state == "completed" and fabric.health in ("unhealthy", "limited"):
        return fabric.health
    return fabric.state.replace("_", " ")


def fabric_outcome(report: Report) -> Outcome | None:
    """None where no GPU hangs from an NVSwitch."""
    states = {gpu.index: _fabric_text(gpu.fabric) for gpu in report.gpus if gpu.fabric}
    if not states:
        return None
    observed = ", ".join(f"{count} {state}" for state, count in Counter(states.values()).items())
    bad = [gpu for gpu in report.gpus if states.get(gpu.index, "completed") != "completed"]
    if not bad:
        return Outcome("gpu_fabric", observed, "completed")
    # A GPU that was passed to a VM without its links has no fabric to join.
    severe = any(gpu.nvlinks and states[gpu.index] != "limited" for gpu in bad)
    finding = own_finding(
        report,
        "nvlink_fabric",
        "gpus",
        "critical" if severe else "warning",
        summary=f"The NVLink fabric state of GPU {', '.join(str(gpu.index) for gpu in bad)} of {report.node} is "
        f"{', '.join(dict.fromkeys(states[gpu.index] for gpu in bad))}, where it should be completed and healthy",
        evidence={"state_by_gpu": {str(index): state for index, state in states.items()}},
        next_step="Check that nvidia-fabricmanager runs and matches the driver's version, and read its log.",
    )
    return Outcome("gpu_fabric", observed, "completed", [finding])


def xid_outcome(report: Report, xids: Sequence[Xid] | None, window_seconds: float) -> Outcome:
    """`xids` is None where the kernel's log cannot be read. Other Xids are a job's doing, or not about links."""
    span = f"in the last {window_seconds / 60:g} minutes"
    if xids is None:
        return Outcome("xids", "the kernel's log cannot be read", f"no NVLink Xid {span}", known=False)
    by_slot = defaultdict(list)
    for xid in xids:
        if xid.code in _NVLINK_XIDS and xid.age_seconds <= window_seconds:
            by_slot[xid.pci_slot].append(xid)
    names = {(gpu.pci_address or "").rpartition(".")[0]: f"GPU {gpu.index}" for gpu in report.gpus}
    findings = []
    for slot, logged in by_slot.items():
        codes, fatal = sorted({xid.code for xid in logged}), any(xid.fatal for xid in logged)
        findings.append(
            own_finding(
                report,
                "nvlink_errors",
                f"xid/{slot}",
                "critical" if fatal and slot in names else "warning",
                since=report.time - max(xid.age_seconds for xid in logged),
                summary=f"{names.get(slot, f'The GPU at {slot}')} of {report.node} logged {'fatal ' if fatal else ''}"
                f"NVLink Xid {', '.join(map(str, codes))} ({len(logged)} in all) {span}",
                evidence={"xids": codes, "count": len(logged), "fatal": fatal, "window_seconds": window_seconds},
                next_step="Read the Xid lines in dmesg and reset the GPUs. If they come back, the board needs service.",
            )
        )
    return Outcome("xids", f"{sum(map(len, by_slot.values()))} NVLink Xids", f"none {span}", findings)


def lost_gpus(report: Report) -> Iterator[Finding]:
    for unread in report.unread:
        if unread.source == "nvml" and unread.reason == _LOST:
            yield own_finding(
                report,
                "pcie_degraded",
                unread.subject,
                "critical",
                summary=f"GPU {unread.subject.removeprefix('gpu')} of {report.node} has fallen off the PCIe bus",
                next_step="Look for Xid 79 in dmesg and reboot. If it comes back, the GPU or its riser needs service.",
            )
