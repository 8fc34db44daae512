"""GPUs that run below their clocks for heat or for want of power."""

from __future__ import annotations

from collections.abc import Iterator

from netmon.model.health import Facts, Finding
from netmon.rules.own import own_finding
from netmon.rules.registry import node_rule
from netmon.state.nodes import THROTTLE_SPELLS, Node
from netmon.state.state import State

_SPELLS_SECONDS = 120.0


@node_rule
def throttled_gpus(_: State, node: Node) -> Iterator[Finding]:
    if gpus := [gpu for gpu in node.answering_gpus if gpu.throttle_reasons]:
        by_gpu = {gpu.index: gpu.throttle_reasons for gpu in gpus}
        # A GPU at its limit goes in and out of throttling, so no two readings in a row need show it.
        starts = [gpu.throttled_at[0] for gpu in gpus if len(gpu.throttled_at) == THROTTLE_SPELLS]
        spans = (node.observed_seconds - start for start in starts)
        reasons = ", ".join(dict.fromkeys(reason for own in by_gpu.values() for reason in own))
        yield own_finding(
            node.name,
            node.seen_at,
            "gpu_throttled",
            "",
            "warning",
            since=node.seen_at - max((seconds for seconds in spans if seconds <= _SPELLS_SECONDS), default=0.0),
            summary=f"GPU {', '.join(map(str, by_gpu))} of {node.name} is throttled ({reasons})",
            evidence=Facts(part=f"gpu{min(by_gpu)}").beside(reasons_by_gpu={str(i): own for i, own in by_gpu.items()}),
        )
