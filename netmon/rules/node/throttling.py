"""GPUs that run below their clocks for heat or for want of power."""

from __future__ import annotations

from collections.abc import Iterator

from netmon.model.health import Facts, Finding
from netmon.rules.own import own_finding
from netmon.rules.registry import node_rule
from netmon.state.nodes import Node
from netmon.state.state import State

# `power_cap` is not among them: a GPU at full load is meant to run at its cap.
_REASONS = ("hw_slowdown", "hw_thermal", "sw_thermal", "power_brake")


@node_rule
def throttled_gpus(_: State, node: Node) -> Iterator[Finding]:
    by_gpu = {gpu.index: [r for r in gpu.clock_event_reasons if r in _REASONS] for gpu in node.answering_gpus}
    if by_gpu := {index: reasons for index, reasons in by_gpu.items() if reasons}:
        reasons = ", ".join(dict.fromkeys(reason for own in by_gpu.values() for reason in own))
        yield own_finding(
            node.name,
            node.seen_at,
            "gpu_throttled",
            "",
            "warning",
            summary=f"GPU {', '.join(map(str, by_gpu))} of {node.name} is throttled ({reasons})",
            evidence=Facts(part=f"gpu{min(by_gpu)}").beside(reasons_by_gpu={str(i): own for i, own in by_gpu.items()}),
        )
