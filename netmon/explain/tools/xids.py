"""Says what the Xid errors in a kernel's log mean. The codes' meanings and remedies are from NVIDIA's Xid catalogue."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from netmon.base.units import count_text
from netmon.explain.counters import some
from netmon.explain.tools.base import Answer, Evidence
from netmon.model.health import Kind, Severity
from netmon.model.tools import Message
from netmon.rules.node.xids import NVLINK_XIDS


class _Family(NamedTuple):
    codes: tuple[int, ...]
    kind: Kind
    severity: Severity
    meaning: str
    next_step: str


_RESET = (
    "Drain the node, stop any netmon-agent, and reset the GPU. "
    "If it comes back, run nvidia-bug-report.sh and ask for service."
)
_DEBUG = "Run the job under compute-sanitizer. Suspect the GPU only if other programs fail on it too."
# fmt: off
_FAMILIES = (
    _Family((*NVLINK_XIDS, 136, 155), "nvlink_errors", "warning", "an NVLink error, which is not on the InfiniBand or "
            "Ethernet fabric", f"Look at nvidia-smi nvlink -s and at Fabric Manager's log. {_RESET}"),
    _Family((79,), "pcie_degraded", "critical", "the GPU has fallen off the PCIe bus",
            "Reboot. If it comes back, the GPU, its riser or its power supply needs service."),
    _Family((167,), "pcie_degraded", "critical", "a fatal timeout on PCIe", _RESET),
    _Family((48, 64, 95, 140, 171, 172), "device_error", "critical", "GPU memory failed beyond correction", _RESET),
    _Family((94,), "device_error", "warning", "an error in GPU memory ended one program",
            "Restart the job. When the GPU is free, stop any netmon-agent and reset it."),
    _Family((63, 92, 156, 157, 160, 161), "device_error", "info", "the GPU corrects or retires faulty parts",
            "Look at nvidia-smi -q -d ECC,ROW_REMAPPER. When the GPU is free, stop any netmon-agent and reset it."),
    _Family((119, 120), "device_error", "critical", "the GPU's system processor (GSP) failed or hung", _RESET),
    _Family((46, 62, 109, 110, 143, 158, 169), "device_error", "warning", "the GPU hung or could not start", _RESET),
    _Family((54,), "device_error", "warning", "the GPU lacks its auxiliary power", "Check its power cables."),
    _Family((8, 11, 13, 25, 31, 32, 69), "software", "warning",
            "a program faulted on the GPU, most often through a bad address of its own", _DEBUG),
    _Family((137,), "software", "info", "a program made a forbidden access to a peer's memory over NVLink", _DEBUG),
    _Family((43, 45), "software", "info", "a program's work was stopped, after its own error, another Xid or a kill",
            "Look for an earlier Xid or error."),
    _Family((154,), "device_error", "warning", "the driver names a recovery action", "Do what the line says."),
)
_OTHER = _Family((), "device_error", "info", "netmon does not know it", "Look it up in NVIDIA's Xid catalogue.")
# fmt: on


def judge(evidence: Evidence) -> Answer:
    answer = Answer()
    groups: dict[tuple[str | None, _Family, bool], list[tuple[str, int, Message]]] = defaultdict(list)
    for name, output in evidence.outputs:
        for (host, slot, code, is_fatal), message in output.xids.items():
            family = next((own for own in _FAMILIES if code in own.codes), _OTHER)
            groups[host or name, family, is_fatal].append((slot, code, message))
    for (place, family, is_fatal), logged in groups.items():
        slots, codes = list(dict.fromkeys(slot for slot, _, _ in logged)), sorted({code for _, code, _ in logged})
        count = sum(message.count for _, _, message in logged)
        summary = (
            f"The {'GPUs' if len(slots) > 1 else 'GPU'} at {some(slots)} logged {'fatal ' * is_fatal}"
            f"Xid {some(list(map(str, codes)))} ({count_text(count, 'line')}): {family.meaning}"
        )
        line = logged[0][2].text
        summary += f' ("{line}")' if family is _OTHER or 154 in codes else ""
        severity = "critical" if is_fatal else family.severity
        answer.add(place, family.kind, severity, summary, family.next_step, xids=codes, count=count, line=line)
    return answer
