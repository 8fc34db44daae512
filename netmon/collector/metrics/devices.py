"""The series of nodes and of switch ports, a slice of them at a time."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from netmon.collector.metrics.labels import known_switch_labels, node_labels, switch_labels
from netmon.collector.metrics.page import Page, Row, label_bytes
from netmon.collector.metrics.table import INTERFACE, METRICS, PORT_SERIES
from netmon.model.report import Interface, Report, sum_of_links
from netmon.state.fabric import Fabric
from netmon.state.load import MIN_WAIT_RATIO, time_shares
from netmon.state.rates import capacity_bytes_per_s
from netmon.state.tracks import GpuTrack, NodeTrack, PortTrack
from netmon.topology.graph import End

_HOST_PORT = (*(f"netmon_port_{name}" for name in PORT_SERIES), "netmon_port_retries_total")
_SWITCH_PORT = tuple(f"netmon_switch_port_{name}" for name in PORT_SERIES)
_ROCE = {
    "netmon_port_cnps_handled_total": (("rp_cnp_handled", "cnpHandled"), 1),
    "netmon_port_ecn_marked_packets_total": (("np_ecn_marked_roce_packets", "RxECNMrkd"), 1),
    "netmon_port_paused_seconds_total": (("rx_pause_duration_us",), 1e-6),
    "netmon_port_pausing_seconds_total": (("tx_pause_duration_us",), 1e-6),
}
_INTERFACE = tuple(
    f"netmon_interface_{name}"
    for name in ("up", "transmit_bytes_total", "receive_bytes_total", "errors_total", "drops_total")
)
_GPU = (
    *(f"netmon_gpu_pcie_{name}" for name in ("replays_total", "lanes", "generation")),
    "netmon_gpu_nvlinks_up",
    *(f"netmon_gpu_nvlink_{name}_total" for name in ("errors", "transmit_bytes", "receive_bytes")),
)
_NO_TOTALS: dict[str, int] = {}
_NODE = ("netmon_node_up", "netmon_node_last_report_timestamp_seconds")


@lru_cache(maxsize=1 << 16)
def _labels(names: tuple[str, ...], *values: str) -> bytes:
    return label_bytes(names, values)


def _sum(counts: Mapping[str, int], names: Iterable[str], scale: float = 1) -> float | None:
    known = [counts[name] for name in names if name in counts]
    return sum(known) * scale if known else None


def _ratio(share: float) -> float:
    """Four decimals, or a panel would show a calm port as 0.001000%. round() takes several times as long."""
    return (share * 1e4 + 0.5) // 1 / 1e4 if share < 1 else 1.0


def _port_row(labels: bytes, track: PortTrack[Any]) -> Row:
    """In the order of PORT_SERIES."""
    total = (_NO_TOTALS if track.missing else track.totals).get
    last = track.intervals[-1] if track.intervals else None
    (used, waited), stall = time_shares(track.intervals), None
    if used is not None:
        # An idle port's few packets would make a large share of next to nothing.
        stall = None if waited is None else _ratio(waited / max(used + waited, MIN_WAIT_RATIO))
        used = _ratio(used)
    return (
        labels,
        track.is_up,
        (last.capacity_bytes_per_s if last else capacity_bytes_per_s(track.port)) if track.is_up else None,
        total("tx_bytes"),
        total("rx_bytes"),
        total("wait_ticks") if last and last.wait_state != "saturated" else None,
        used,
        stall,
        total("error"),
        total("downed"),
        total("discard"),
    )


def _interface_row(node: str, interface: Interface) -> Row:
    counters = interface.counters
    faults = (_sum(counters, (f"tx_{name}", f"rx_{name}")) for name in ("errors", "drops"))
    labels = _labels(INTERFACE, node, interface.name)
    return labels, interface.up, counters.get("tx_bytes"), counters.get("rx_bytes"), *faults


def _gpu_row(labels: bytes, track: GpuTrack) -> Row:
    gpu = track.gpu
    pcie, links = gpu.pcie, gpu.nvlinks
    return (
        labels,
        gpu.pcie_replays,
        pcie.width if pcie else None,
        pcie.generation if pcie else None,
        track.nvlinks_up if links and links.states else None,
        track.nvlink_error_total if links and track.nvlink_errors else None,
        sum_of_links(links.tx_bytes) if links else None,
        sum_of_links(links.rx_bytes) if links else None,
    )


def _add_rare_series(page: Page, report: Report, per_nvlink: bool) -> None:
    for gpu in {gpu.index: gpu for gpu in report.gpus if per_nvlink or gpu.clock_event_reasons}.values():
        for reason in set(gpu.clock_event_reasons or ()) - {"idle"}:
            page.add("netmon_gpu_clock_event", 1, report.node, gpu.index, reason)
        if per_nvlink and gpu.nvlinks:
            for way, values in (("transmit", gpu.nvlinks.tx_bytes), ("receive", gpu.nvlinks.rx_bytes)):
                for link, value in enumerate(values):
                    page.add(f"netmon_nvlink_{way}_bytes_total", value, report.node, gpu.index, link)


def add_nodes(page: Page, fabric: Fabric, nodes: Sequence[NodeTrack], now: float, per_nvlink: bool) -> None:
    labelled = [(node, node_labels(fabric, node)) for node in nodes]
    page.add_rows(_NODE, [(labels.own, node.stale_at > now, node.seen_at) for node, labels in labelled])
    labelled = [(node, labels) for node, labels in labelled if node.stale_at > now]
    reports = [node.report for node, _ in labelled if node.report]

    ports = [
        (labels.ports[key], track)
        for node, labels in labelled
        for key, track in node.ports.items()
        if track.missing or track.stale_at > now
    ]
    page.add_rows(("netmon_port_info",), [(labels.info, 1) for labels, _ in ports])
    page.add_rows(_HOST_PORT, [(*_port_row(labels.own, t), t.totals.get("transport")) for labels, t in ports])
    roce = [(labels.own, track.totals) for labels, track in ports if track.port.link_layer == "Ethernet"]
    page.add_rows(tuple(_ROCE), [(own, *(_sum(totals, *how) for how in _ROCE.values())) for own, totals in roce])

    gpus = [
        _gpu_row(labels.gpus[index], track)
        for node, labels in labelled
        for index, track in node.gpus.items()
        if not node.failing or node.failing.keys().isdisjoint(("nvml", f"gpu{index}"))
    ]
    page.add_rows(_GPU, gpus)

    # Keyed, since a name that a report repeats would make Prometheus refuse the whole scrape.
    interfaces = {(r.node, interface.name): interface for r in reports for interface in r.interfaces}
    page.add_rows(_INTERFACE, [_interface_row(node, interface) for (node, _), interface in interfaces.items()])
    names = METRICS["netmon_source_up"].labels
    sources = {
        _labels(names, r.node, s.name): s.state == "ok" for r in reports for s in r.sources if s.state != "absent"
    }
    page.add_rows(("netmon_source_up",), list(sources.items()))
    names = METRICS["netmon_node_job_info"].labels
    page.add_rows(("netmon_node_job_info",), [(_labels(names, r.node, job), 1) for r in reports for job in set(r.jobs)])
    for report in reports:
        _add_rare_series(page, report, per_nvlink)


def add_switch_ports(page: Page, fabric: Fabric, ends: Sequence[End], now: float) -> None:
    known = known_switch_labels(fabric)
    ports = [
        (known.get(end) or known.setdefault(end, switch_labels(fabric, end)), track)
        for end in ends
        # One that was never cabled is of no interest.
        if (track := fabric.switch_ports.get(end)) and track.stale_at > now and (track.best_gbps or fabric.peer(end))
    ]
    page.add_rows(("netmon_switch_port_info",), [(labels.info, 1) for labels, _ in ports])
    page.add_rows(_SWITCH_PORT, [_port_row(labels.own, track) for labels, track in ports])
