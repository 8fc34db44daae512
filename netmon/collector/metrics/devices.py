"""All the bulk series: of nodes, their GPUs and interfaces, and ports. This runs in a worker."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from netmon.collector.metrics.lines import Encoder, Rows, label_bytes
from netmon.collector.metrics.ports import has_labels, port_lines
from netmon.collector.metrics.table import GPU, INTERFACE, NODE
from netmon.collector.metrics.totals import Totals
from netmon.model.report import Gpu, Interface, sum_of_links
from netmon.state.nodes import GpuState, Node
from netmon.state.snapshot import Snapshot


class Scrape(NamedTuple):
    accept: str
    now: float
    per_nvlink: bool
    roll: bytes  # This is every node's name, `seen_at`, `stale_at` and jobs, in MessagePack.
    snapshot: Snapshot  # This has the nodes and ports that get all their series.
    revision: tuple[object, ...]
    totals: list[Totals]


def bulk_lines(scrape: Scrape) -> Iterator[bytes]:
    encoder, rows = Encoder(scrape.accept), Rows()
    state = scrape.snapshot.open(with_ports=not has_labels(scrape.revision))
    for name, seen_at, stale_at, jobs in msgspec.msgpack.decode(scrape.roll):
        values = {"netmon_node_up": stale_at > scrape.now, "netmon_node_last_report_timestamp_seconds": seen_at}
        rows.add_all(label_bytes(NODE, [name]), values)
        for job in jobs if stale_at > scrape.now else ():
            rows.add("netmon_node_job_info", 1, name, job)
    for node in state.nodes.values():
        if node.stale_at > scrape.now:
            _add_devices(rows, node, scrape.per_nvlink)
    yield from rows.lines(encoder)
    yield from port_lines(state, scrape.revision, scrape.now, encoder)
    for totals in scrape.totals:
        yield from totals.lines(encoder)


def _add_devices(rows: Rows, node: Node, per_nvlink: bool) -> None:
    report = node.report
    assert report is not None
    for source in report.sources:
        if source.state != "absent":
            rows.add("netmon_source_up", source.state == "ok", node.name, source.name)
    for interface in report.interfaces:
        rows.add_all(label_bytes(INTERFACE, (node.name, interface.name)), _interface_values(interface))
    for gpu in report.gpus:
        if gpu.index not in node.gpus or f"gpu{gpu.index}" in node.unanswered:
            continue
        rows.add_all(label_bytes(GPU, (node.name, gpu.index)), _gpu_values(gpu, node.gpus[gpu.index]))
        for reason in gpu.clock_event_reasons or ():
            if reason != "idle":
                rows.add("netmon_gpu_clock_event", 1, node.name, gpu.index, reason)
        if per_nvlink and gpu.nvlinks:
            for way, values in (("transmit", gpu.nvlinks.tx_bytes), ("receive", gpu.nvlinks.rx_bytes)):
                for link, value in enumerate(values):
                    rows.add(f"netmon_nvlink_{way}_bytes_total", value, node.name, gpu.index, link)


def _interface_values(interface: Interface) -> dict[str, float | None]:
    read = interface.counters.get
    return {
        "netmon_interface_up": interface.up,
        "netmon_interface_transmit_bytes_total": read("tx_bytes"),
        "netmon_interface_receive_bytes_total": read("rx_bytes"),
        "netmon_interface_errors_total": sum_of_links([read("tx_errors"), read("rx_errors")]),
        "netmon_interface_drops_total": sum_of_links([read("tx_drops"), read("rx_drops")]),
    }


def _gpu_values(gpu: Gpu, state: GpuState) -> dict[str, float | None]:
    pcie, links = gpu.pcie, gpu.nvlinks
    return {
        "netmon_gpu_pcie_replays_total": gpu.pcie_replays,
        "netmon_gpu_pcie_lanes": pcie.width if pcie else None,
        "netmon_gpu_pcie_generation": pcie.generation if pcie else None,
        "netmon_gpu_nvlinks_up": state.nvlinks_up if links and links.states else None,
        "netmon_gpu_nvlink_errors_total": state.nvlink_error_total if links and state.nvlink_errors else None,
        "netmon_gpu_nvlink_transmit_bytes_total": sum_of_links(links.tx_bytes) if links else None,
        "netmon_gpu_nvlink_receive_bytes_total": sum_of_links(links.rx_bytes) if links else None,
    }
