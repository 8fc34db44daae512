"""A GPU's NVLinks, and its registration with the NVSwitches' fabric manager."""

from __future__ import annotations

import re
from collections.abc import Iterator

from netmon.model.health import Facts, Finding
from netmon.model.kinds import KINDS
from netmon.model.report import NVLINK_UP_STATES, GpuFabric
from netmon.rules.own import own_finding
from netmon.rules.registry import node_rule
from netmon.state.events import total
from netmon.state.nodes import Node
from netmon.state.state import State

_REPAIRED_ERRORS = ("replay", "crc", "receive", "integrity", "symbol")
_RACK_GPU = re.compile(r"\bGB[23]00\b")  # One that has never registered has no clique to show that it is in a rack.
_IN_A_RACK = (
    "The fabric manager runs on the rack's NVLink switch trays. If the rack's other nodes show this too, look at those "
    "trays and their partitions. If not, drain this node, stop netmon-agent and reset its GPUs."
)


@node_rule
def nvlinks_down(_: State, node: Node) -> Iterator[Finding]:
    """Some models are built with links unused, so a GPU is compared with its own past and with its siblings."""
    for gpu in node.answering_gpus:
        states = gpu.nvlink_states or ()
        if not (down := [link for link, state in enumerate(states) if state not in (None, *NVLINK_UP_STATES)]):
            continue
        up, expected = gpu.nvlinks_up, gpu.best_nvlinks
        if up or not any(word in (gpu.name or "") for word in ("PCIe", "PCIE", "NVL")):  # A card may have no bridge.
            expected = max(other.best_nvlinks for other in node.gpus.values() if other.name == gpu.name)
        if up < expected:
            figures = {"gpu": gpu.index, "links_up": up, "links_expected": expected, "inactive_links": down}
            yield own_finding(
                node.name,
                node.seen_at,
                "nvlink_down",
                gpu.part,
                "critical",
                summary=f"GPU {gpu.index} of {node.name} has {up} of its {expected} NVLinks up",
                evidence=Facts(part=gpu.part).beside(**figures),
            )


@node_rule
def nvlink_errors(state: State, node: Node) -> Iterator[Finding]:
    limits = state.limits
    for gpu in node.answering_gpus:
        after_seconds = node.observed_seconds - limits.error_window_seconds
        if not (events := [event for event in gpu.events if event.observed_seconds > after_seconds]):
            continue
        counts = total(events)
        failed, recovered, repaired = (
            sum(count for name, count in counts.items() if name.partition("/")[0] in kinds)
            for kinds in (("recovery_failed",), ("recovery",), _REPAIRED_ERRORS)
        )
        if failed or recovered > 1 or (len(events) > 1 and repaired >= limits.nvlink_errors):
            listed = ", ".join(f"{count} {name.replace('/', ' on link ')}" for name, count in counts.most_common(3))
            figures = {"gpu": gpu.index, "errors": dict(counts), "window_seconds": limits.error_window_seconds}
            yield own_finding(
                node.name,
                events[-1].seen_at,
                "nvlink_errors",
                gpu.part,
                "critical" if failed else "warning",
                since=events[0].seen_at,
                summary=f"GPU {gpu.index} of {node.name} counts NVLink errors: {listed}",
                evidence=Facts(part=gpu.part, events=counts.total()).beside(**figures),
            )


def registration_text(fabric: GpuFabric) -> str:
    if fabric.error:
        return f"failed ({fabric.error})"
    if fabric.state == "completed" and fabric.health in ("unhealthy", "limited"):
        return fabric.health + (f" ({', '.join(fabric.problems)})" if fabric.problems else "")
    return fabric.state.replace("_", " ")


@node_rule
def registration(_: State, node: Node) -> Iterator[Finding]:
    states = {gpu.index: registration_text(gpu.fabric) for gpu in node.answering_gpus if gpu.fabric}
    if not (bad := [node.gpus[index] for index, text in states.items() if text != "completed"]):
        return
    # A GPU that was passed to a VM without its links has no fabric to join.
    is_severe = any(gpu.nvlink_states is not None and not states[gpu.index].startswith("limited") for gpu in bad)
    is_in_rack = node.nvlink_domain or any(_RACK_GPU.search(gpu.name or "") for gpu in bad)
    yield own_finding(
        node.name,
        node.seen_at,
        "nvlink_fabric",
        "gpus",
        "critical" if is_severe else "warning",
        summary=f"The NVLink fabric state of GPU {', '.join(str(gpu.index) for gpu in bad)} of {node.name} is "
        f"{', '.join(dict.fromkeys(states[gpu.index] for gpu in bad))}, where it should be completed and healthy",
        evidence=Facts(part=bad[0].part).beside(state_by_gpu={str(index): text for index, text in states.items()}),
        next_step=_IN_A_RACK if is_in_rack else KINDS["nvlink_fabric"].action,
    )
