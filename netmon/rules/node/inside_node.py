"""Faults inside a node: NVLink, PCIe, and traffic that crowds onto some of its adapters."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from netmon.model.health import Finding, Kind, Severity
from netmon.model.report import PcieLink
from netmon.model.thresholds import Thresholds
from netmon.state.load import load_of
from netmon.state.rates import capacity_bytes_per_s
from netmon.state.tracks import NVLINK_UP_STATES, GpuTrack, NodeTrack, is_working, recent, total

# Payload bytes a second for one lane, by generation.
_LANE_BYTES_PER_S = {1: 0.25e9, 2: 0.5e9, 3: 0.985e9, 4: 1.969e9, 5: 3.938e9, 6: 7.563e9}
_IDLE_RAIL_RATIO = 0.1
_CROWDED_UTILIZATION_RATIO = 0.25


def _finding(node: NodeTrack, kind: Kind, part: str, severity: Severity, held_seconds: float, **rest: Any) -> Finding:
    return Finding(
        id=f"{kind}:{node.name}/{part}".rstrip("/"),
        kind=kind,
        severity=severity,
        since=node.seen_at - held_seconds,
        nodes=[node.name],
        affected=[node.name],
        **rest,
    )


def gpu_findings(node: NodeTrack, limits: Thresholds) -> Iterator[Finding | None]:
    tracks = node.gpus.values()
    most_nvlinks = max([track.best_nvlinks for track in tracks], default=0)
    for track in tracks:
        if track.nvlinks_up < most_nvlinks and track.nvlinks_steady_seconds >= limits.state_seconds:
            yield _nvlink_down(node, track, max(t.best_nvlinks for t in tracks if t.gpu.name == track.gpu.name))
        if track.events:
            yield _nvlink_errors(node, track, limits)
        if (link := track.gpu.pcie) and _is_lowered(link) and track.pcie_steady_seconds >= limits.state_seconds:
            yield _gpu_pcie(node, track, link)


def _nvlink_down(node: NodeTrack, track: GpuTrack, most_on_node: int) -> Finding | None:
    """Some models are built with links unused, so the yardstick is the GPU's own past and its siblings."""
    gpu, up = track.gpu, track.nvlinks_up
    states = gpu.nvlinks.states if gpu.nvlinks else []
    expected = track.best_nvlinks
    if up or not any(word in (gpu.name or "") for word in ("PCIe", "PCIE", "NVL")):  # a card may have no bridge
        expected = most_on_node
    if up >= expected:
        return None
    down = [link for link, state in enumerate(states) if state is not None and state not in NVLINK_UP_STATES]
    if not down:
        return None
    return _finding(
        node,
        "nvlink_down",
        f"gpu{gpu.index}",
        "critical",
        track.nvlinks_steady_seconds,
        summary=f"GPU {gpu.index} of {node.name} has {up} of its {expected} NVLinks up",
        evidence={"gpu": gpu.index, "links_up": up, "links_expected": expected, "inactive_links": down},
        next_step="Drain the node, look for Xid 74 or 144-150 in dmesg, and reset the GPUs. "
        "If the links stay down, the board needs service.",
    )


def _nvlink_errors(node: NodeTrack, track: GpuTrack, limits: Thresholds) -> Finding | None:
    events = recent(track.events, track.observed_seconds - limits.error_window_seconds)
    counts = total(events)

    def of(*kinds: str) -> int:
        return sum(count for name, count in counts.items() if name.partition("/")[0] in kinds)

    repaired = of("replay", "crc", "receive", "integrity", "symbol")
    if not (of("recovery_failed") or of("recovery") > 1 or (len(events) > 1 and repaired >= limits.nvlink_errors)):
        return None
    listed = ", ".join(f"{count} {name.replace('/', ' on link ')}" for name, count in counts.most_common(3))
    return _finding(
        node,
        "nvlink_errors",
        f"gpu{track.gpu.index}",
        "critical" if of("recovery_failed") else "warning",
        track.observed_seconds - events[0].observed_seconds,
        summary=f"GPU {track.gpu.index} of {node.name} counts NVLink errors: {listed}",
        evidence={"gpu": track.gpu.index, "errors": dict(counts), "window_seconds": limits.error_window_seconds},
        next_step="Look for Xid 74 or 144-150 in dmesg. If the errors outlast a GPU reset, the board needs service.",
    )


def _pcie_text(width: int | None, generation: int | None) -> str:
    return f"Gen{generation or '?'} x{width or '?'}"


def _pcie_finding(node: NodeTrack, part: str, name: str, link: PcieLink, severity: Severity, held: float) -> Finding:
    return _finding(
        node,
        "pcie_degraded",
        part,
        severity,
        held,
        summary=f"{name} of {node.name} runs its PCIe link at {_pcie_text(link.width, link.generation)}, "
        f"and can do {_pcie_text(link.max_width, link.max_generation)}",
        evidence={field: getattr(link, field) for field in PcieLink.__struct_fields__},
        next_step="Compare LnkSta with LnkCap in lspci -vv. A reboot trains the link again; "
        "if it stays low, reseat the card or its riser.",
    )


def _below(value: int | None, most: int | None) -> bool:
    return bool(value and most and value < most)


def _is_lowered(link: PcieLink) -> bool:
    if link.width == link.max_width and link.generation == link.max_generation:
        return False
    return _below(link.width, link.max_width) or _below(link.generation, link.max_generation)


def _gpu_pcie(node: NodeTrack, track: GpuTrack, link: PcieLink) -> Finding | None:
    narrow = _below(link.width, link.max_width)
    if not narrow and not is_working(track.gpu):
        return None
    others = [other for other in node.gpus.values() if other is not track and other.gpu.pcie]
    # Where every GPU is alike, the slots are built that way. An idle sibling says nothing of the generation.
    if narrow:
        alike = [other.gpu.pcie and other.gpu.pcie.width == link.width for other in others]
    else:
        alike = [other.gpu.pcie == link for other in others if is_working(other.gpu)]
    severity: Severity = "info" if alike and all(alike) else "critical" if alike and narrow else "warning"
    index = track.gpu.index
    return _pcie_finding(node, f"gpu{index}", f"GPU {index}", link, severity, track.pcie_steady_seconds)


def adapter_pcie_findings(node: NodeTrack, limits: Thresholds) -> Iterator[Finding]:
    """A lowered link matters only if it carries less than the port."""
    tracks = {t.port.device: t for t in node.ports.values() if t.role == "compute" and t.is_up and t.port.pcie}
    for device, track in tracks.items():
        link = track.port.pcie
        if link is None or not _is_lowered(link):
            continue
        carries = (link.width or 0) * _LANE_BYTES_PER_S.get(link.generation or 0, 0)
        if 0 < carries < (capacity_bytes_per_s(track.port) or 0) and track.steady_seconds >= limits.state_seconds:
            alike = [other.port.pcie == link for other in tracks.values() if other is not track]
            severity: Severity = "info" if alike and all(alike) else "critical" if alike else "warning"
            yield _pcie_finding(node, device, device, link, severity, 0.0)


def rail_imbalance(node: NodeTrack, limits: Thresholds) -> Finding | None:
    tracks = [track for track in node.ports.values() if track.role == "compute" and track.is_up and track.intervals]
    latest = [track.intervals[-1].tx_bytes or 0 for track in tracks]
    if len(tracks) < 2 or min(latest) >= _IDLE_RAIL_RATIO * max(latest):
        return None
    loads = {track.port.key: load for track in tracks if (load := load_of(track.intervals))}
    top = max((load.utilization_ratio for load in loads.values()), default=0.0)
    # A port that sends little because it is held back is not idle.
    idle = [
        key for key, load in loads.items() if load.active_ratio < _IDLE_RAIL_RATIO * top and not load.wrapping_ratio
    ]
    used = [key for key in loads if key not in idle]
    if top < _CROWDED_UTILIZATION_RATIO or len(idle) * 2 < len(loads):
        return None
    # A job on two of eight GPUs rightly uses two adapters.
    busy = [track.gpu.busy for track in node.gpus.values()]
    if busy and None not in busy and sum(map(bool, busy)) <= len(used):
        return None
    held_seconds = max(
        sum(
            i.seconds
            for i in node.ports[key].intervals
            if (i.tx_bytes or 0) > i.seconds * loads[key].tx_bytes_per_s / 4
        )
        for key in used
    )
    if held_seconds <= limits.congestion_seconds:
        return None
    return _finding(
        node,
        "rail_imbalance",
        "",
        "warning",
        held_seconds,
        summary=f"{node.name} sends through {len(used)} of its {len(loads)} compute ports ({', '.join(used)}), "
        f"up to {top:.0%} full, while the others are idle",
        evidence={"utilization_ratio_by_port": {key: round(load.utilization_ratio, 3) for key, load in loads.items()}},
        next_step="Check how the job maps GPUs to adapters: NCCL_IB_HCA, and for DeepEP NVSHMEM_HCA_LIST and "
        "NVSHMEM_ENABLE_NIC_PE_MAPPING.",
    )
