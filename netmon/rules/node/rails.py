"""Traffic that crowds onto some of a node's adapters."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from netmon.model.health import Finding
from netmon.rules.congestion.functions import waits_for_others
from netmon.rules.own import own_finding
from netmon.rules.registry import host_screen, node_rule
from netmon.state.columns import Array
from netmon.state.nodes import ROLES, Node
from netmon.state.state import State
from netmon.state.window import MEASURED, SENDING

_IDLE_RAIL_RATIO = 0.1
_CROWDED_UTILIZATION_RATIO = 0.25


@host_screen
def is_idle_beside_a_busy_port(state: State, rows: Array) -> Array:
    ports = state.hosts.columns
    measured_seconds = ports.sums[MEASURED][rows]
    counts = (ports.role[rows] == ROLES.index("compute")) & ports.is_up[rows] & (measured_seconds > 0)
    utilization = ports.sums[SENDING][rows] / np.maximum(measured_seconds, 1e-9) * counts
    numbers, places = np.unique(ports.owner[rows], return_inverse=True)
    top = np.zeros(len(numbers))
    np.maximum.at(top, places, utilization)
    return counts & (top[places] >= _CROWDED_UTILIZATION_RATIO) & (utilization < _IDLE_RAIL_RATIO * top[places])  # type: ignore[no-any-return]


@node_rule
def rail_imbalance(state: State, node: Node) -> Iterator[Finding]:
    compute_ports = [port for port in node.answering_ports if port.role == "compute" and port.is_up]
    shares = [port.utilization_ratio for port in compute_ports]
    if not shares or min(shares) >= _IDLE_RAIL_RATIO * max(shares):
        return
    # What virtual functions send through a port may be hidden.
    ports = {p.key: p for p in compute_ports if not (p.port.traffic_is_partial or waits_for_others(p.sums))}
    loads = {key: load for key, port in ports.items() if (load := port.load)}
    top = max((load.utilization_ratio for load in loads.values()), default=0.0)
    # A port that sends little because it is blocked is not idle.
    used = [key for key, load in loads.items() if load.active_ratio >= _IDLE_RAIL_RATIO * top or load.wrapping_ratio]
    if top < _CROWDED_UTILIZATION_RATIO or len(used) * 2 > len(loads):
        return
    # A job on two of eight GPUs rightly uses two adapters.
    busy = [gpu.busy for gpu in node.gpus.values()]
    if busy and None not in busy and sum(map(bool, busy)) <= len(used):
        return
    slots = {key: ports[key].slots for key in loads}
    latest = [own[0].sending_seconds for own in slots.values()]
    held_seconds = max(
        sum(
            slot.seconds
            for slot in slots[key]
            if slot.sending_seconds > slot.seconds * loads[key].utilization_ratio / 4
        )
        for key in used
    )
    if held_seconds > state.limits.congestion_seconds and min(latest) < _IDLE_RAIL_RATIO * max(latest):
        yield own_finding(
            node.name,
            node.seen_at,
            "rail_imbalance",
            "",
            "warning",
            since=node.seen_at - held_seconds,
            summary=f"{node.name} sends through {len(used)} of its {len(loads)} compute ports ({', '.join(used)}), "
            f"up to {top:.0%} full, while the others are idle",
            evidence={"utilization_ratio_by_port": {k: round(load.utilization_ratio, 3) for k, load in loads.items()}},
        )
