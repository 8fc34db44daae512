"""The NVLink errors that NVIDIA's driver has written to the kernel's log. Only `check` reads that log."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from netmon.model.check import Outcome, Xid
from netmon.model.report import Report
from netmon.rules.own import own_finding

NVLINK_XIDS = (74, *range(144, 151))


def xid_outcome(report: Report, xids: Sequence[Xid] | None, window_seconds: float) -> Outcome:
    """`xids` is None where the kernel's log cannot be read. Other Xids are a job's doing, or not about links."""
    span = f"in the last {window_seconds / 60:g} minutes"
    if xids is None:
        return Outcome("xids", "the kernel's log cannot be read", f"no NVLink Xid {span}", known=False)
    by_slot = defaultdict(list)
    for xid in xids:
        if xid.code in NVLINK_XIDS and xid.age_seconds <= window_seconds:
            by_slot[xid.pci_slot].append(xid)
    names = {(gpu.pci_address or "").rpartition(".")[0]: f"GPU {gpu.index}" for gpu in report.gpus}
    findings = []
    for slot, logged in by_slot.items():
        codes, fatal = sorted({xid.code for xid in logged}), any(xid.fatal for xid in logged)
        findings.append(
            own_finding(
                report.node,
                report.time,
                "nvlink_errors",
                f"xid/{slot}",
                "critical" if fatal and slot in names else "warning",
                since=report.time - max(xid.age_seconds for xid in logged),
                summary=f"{names.get(slot, f'The GPU at {slot}')} of {report.node} logged {'fatal ' if fatal else ''}"
                f"NVLink Xid {', '.join(map(str, codes))} ({len(logged)} in all) {span}",
                evidence={"xids": codes, "count": len(logged), "fatal": fatal, "window_seconds": window_seconds},
                next_step="Read the Xid lines in dmesg. Stop netmon-agent, which holds the GPUs open, and reset them. "
                "If the Xids come back, the board needs service.",
            )
        )
    return Outcome("xids", f"{sum(map(len, by_slot.values()))} NVLink Xids", f"none {span}", findings)
