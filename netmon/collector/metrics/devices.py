"""The series of one node, and of one switch port."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from netmon.collector.metrics.page import Page, label_text
from netmon.collector.metrics.table import GPU, INTERFACE, PORT, SWITCH_PORT
from netmon.diagnosis.load import MIN_WAIT_RATIO, load_of
from netmon.model.counters import names_of
from netmon.model.fabric import Fabric
from netmon.model.rates import capacity_bytes_per_s
from netmon.model.report import Interface
from netmon.model.topology import End
from netmon.model.tracks import GpuTrack, HostTrack, NodeTrack, PortTrack, SwitchTrack

_SUMS = {
    "errors_total": names_of("error"),
    "link_downs_total": names_of("downed"),
    "discards_total": names_of("discard"),
}
_RETRIES = names_of("transport")
_ROCE = {
    "netmon_port_cnps_handled_total": (("rp_cnp_handled", "cnpHandled"), 1),
    "netmon_port_ecn_marked_packets_total": (("np_ecn_marked_roce_packets", "RxECNMrkd"), 1),
    "netmon_port_paused_seconds_total": (("rx_pause_duration_us",), 1e-6),
    "netmon_port_pausing_seconds_total": (("tx_pause_duration_us",), 1e-6),
}


def _sum(counts: Mapping[str, int], names: Iterable[str]) -> int | None:
    known = [counts[name] for name in names if name in counts]
    return sum(known) if known else None


def _add_port(page: Page, prefix: str, labels: str, track: PortTrack[Any]) -> None:
    put, totals = page.put, track.totals
    put(f"{prefix}_up", labels, track.is_up)
    if track.missing:
        return
    put(f"{prefix}_rate_bytes_per_second", labels, capacity_bytes_per_s(track.port) if track.is_up else None)
    put(f"{prefix}_transmit_bytes_total", labels, totals.get("tx_bytes"))
    put(f"{prefix}_receive_bytes_total", labels, totals.get("rx_bytes"))
    if track.intervals and track.intervals[-1].wait_state != "saturated":
        put(f"{prefix}_transmit_wait_ticks_total", labels, totals.get("wait_ticks"))
    if load := load_of(track.intervals):
        put(f"{prefix}_utilization_ratio", labels, round(min(load.utilization_ratio, 1.0), 4))
        if load.wait_exact:
            # An idle port's few packets would make a large share of next to nothing.
            put(f"{prefix}_stall_ratio", labels, round(load.wait_ratio / max(load.active_ratio, MIN_WAIT_RATIO), 4))
    for name, counters in _SUMS.items():
        put(f"{prefix}_{name}", labels, _sum(totals, counters))


@lru_cache(maxsize=256)
def _rails(compute_keys: tuple[str, ...]) -> dict[str, int]:
    """Counts a node's compute ports from 0, with mlx5_2 before mlx5_10."""
    in_order = sorted(compute_keys, key=lambda key: re.sub(r"\d+", lambda digits: digits[0].zfill(9), key))
    return {key: rail for rail, key in enumerate(in_order)}


def _add_host_port(page: Page, fabric: Fabric, node: NodeTrack, track: HostTrack, rail: int | None) -> None:
    port = track.port
    labels = label_text(PORT, (node.name, port.device, port.port, f"{node.name}/{port.key}"))
    end = fabric.end_of(track)
    peer = fabric.peer(end) if end else None
    peer_name = fabric.link_end(peer).label if peer else ""
    about = (track.role or "", "" if rail is None else rail, port.link_layer or "", peer_name)
    page.put("netmon_port_info", f"{labels},{label_text(('role', 'rail', 'link_layer', 'peer'), about)}", 1)
    _add_port(page, "netmon_port", labels, track)
    page.put("netmon_port_retries_total", labels, _sum(track.totals, _RETRIES))
    for name, (counters, scale) in _ROCE.items() if port.link_layer == "Ethernet" else ():
        count = _sum(track.totals, counters)
        page.put(name, labels, None if count is None else count * scale)


def _add_interface(page: Page, node: str, interface: Interface) -> None:
    labels, counters = label_text(INTERFACE, (node, interface.name)), interface.counters
    page.put("netmon_interface_up", labels, interface.up)
    page.put("netmon_interface_transmit_bytes_total", labels, counters.get("tx_bytes"))
    page.put("netmon_interface_receive_bytes_total", labels, counters.get("rx_bytes"))
    page.put("netmon_interface_errors_total", labels, _sum(counters, ("tx_errors", "rx_errors")))
    page.put("netmon_interface_drops_total", labels, _sum(counters, ("tx_drops", "rx_drops")))


def _link_sum(values: Iterable[int | None]) -> int | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _add_gpu(page: Page, node: str, track: GpuTrack, per_nvlink: bool) -> None:
    gpu = track.gpu
    labels = label_text(GPU, (node, gpu.index))
    page.put("netmon_gpu_pcie_replays_total", labels, gpu.pcie_replays)
    if gpu.pcie:
        page.put("netmon_gpu_pcie_lanes", labels, gpu.pcie.width)
        page.put("netmon_gpu_pcie_generation", labels, gpu.pcie.generation)
    for reason in set(gpu.clock_event_reasons or ()) - {"idle"}:
        page.add("netmon_gpu_clock_event", 1, node, gpu.index, reason)
    if gpu.nvlinks is None:
        return
    page.put("netmon_gpu_nvlinks_up", labels, track.nvlinks_up if gpu.nvlinks.states else None)
    page.put("netmon_gpu_nvlink_errors_total", labels, track.nvlink_error_total if track.nvlink_errors else None)
    for way, values in (("transmit", gpu.nvlinks.tx_bytes), ("receive", gpu.nvlinks.rx_bytes)):
        page.put(f"netmon_gpu_nvlink_{way}_bytes_total", labels, _link_sum(values))
        for link, value in enumerate(values) if per_nvlink else ():
            page.put(f"netmon_nvlink_{way}_bytes_total", f'{labels},link="{link}"', value)


def add_node(page: Page, fabric: Fabric, node: NodeTrack, now: float, per_nvlink: bool) -> None:
    page.add("netmon_node_up", node.stale_at > now, node.name)
    page.add("netmon_node_last_report_timestamp_seconds", round(node.seen_at, 3), node.name)
    if node.stale_at <= now or node.report is None:
        return
    for job in set(node.report.jobs):
        page.add("netmon_node_job_info", 1, node.name, job)
    for name, state in {source.name: source.state for source in node.report.sources}.items():
        page.add("netmon_source_up", None if state == "absent" else state == "ok", node.name, name)
    rails = _rails(tuple(key for key, port in node.ports.items() if port.role == "compute"))
    for key, port in node.ports.items():
        if port.missing or port.stale_at > now:
            _add_host_port(page, fabric, node, port, rails.get(key))
    for interface in {interface.name: interface for interface in node.report.interfaces}.values():
        _add_interface(page, node.name, interface)
    for index, gpu in node.gpus.items():
        if f"gpu{index}" not in node.failing and "nvml" not in node.failing:
            _add_gpu(page, node.name, gpu, per_nvlink)


def add_switch_port(page: Page, fabric: Fabric, end: End, track: SwitchTrack, now: float) -> None:
    peer = fabric.peer(end)
    if track.stale_at <= now or not (peer or track.best_gbps):  # a port that was never cabled is of no interest
        return
    own = fabric.link_end(end)
    labels = label_text(SWITCH_PORT, (own.switch or end.guid, end.port, own.label))
    about = (fabric.link_end(peer).label if peer else "", fabric.topology.facing(end) or "")
    page.put("netmon_switch_port_info", f"{labels},{label_text(('peer', 'facing'), about)}", 1)
    _add_port(page, "netmon_switch_port", labels, track)
