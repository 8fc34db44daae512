"""All the bulk series: of nodes, their GPUs and interfaces, and ports. This runs in a worker."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from netmon.collector.metrics.lines import Encoder, Rows, label_bytes
from netmon.collector.metrics.ports import port_lines
from netmon.collector.metrics.table import GPU, INTERFACE, NODE
from netmon.collector.metrics.totals import Totals
from netmon.model.report import Gpu, Interface, sum_of_links
from netmon.state.nodes import GpuState, Node
from netmon.state.snapshot import Snapshot

_NODE = ("netmon_node_up", "netmon_node_last_report_timestamp_seconds")
_INTERFACE = tuple(
    f"netmon_interface_{name}"
    for name in ("up", "transmit_bytes_total", "receive_bytes_total", "errors_total", "drops_total")
)
_GPU = (
    *(f"netmon_gpu_pcie_{name}" for name in ("replays_total", "lanes", "generation")),
    "netmon_gpu_nvlinks_up",
    *(f"netmon_gpu_nvlink_{name}_total" for name in ("errors", "transmit_bytes", "receive_bytes")),
)


class Scrape(NamedTuple):
    accept: str
    now: float
    per_nvlink: bool
    roll: bytes  # This is every node's name, `seen_at`, `stale_at` and jobs, in MessagePack.
    snapshot: Snapshot  # This has the nodes and ports that get all their series.
    revision: tuple[object, ...]
    totals: list[Totals]


def bulk_lines(scrape: Scrape) -> Iterator[bytes]:
    encoder, rows, state = Encoder(scrape.accept), Rows(), scrape.snapshot.open()
    for name, seen_at, stale_at, jobs in msgspec.msgpack.decode(scrape.roll):
        rows.add_all(_NODE, label_bytes(NODE, [name]), (stale_at > scrape.now, seen_at))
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
        rows.add_all(_INTERFACE, label_bytes(INTERFACE, (node.name, interface.name)), _interface_values(interface))
    for gpu in report.gpus:
        if gpu.index not in node.gpus or f"gpu{gpu.index}" in node.unanswered:
            continue
        rows.add_all(_GPU, label_bytes(GPU, (node.name, gpu.index)), _gpu_values(gpu, node.gpus[gpu.index]))
        for reason in gpu.clock_event_reasons or ():
            if reason != "idle":
                rows.add("netmon_gpu_clock_event", 1, node.name, gpu.index, reason)
        if per_nvlink and gpu.nvlinks:
            for way, values in (("transmit", gpu.nvlinks.tx_bytes), ("receive", gpu.nvlinks.rx_bytes)):
                for link, value in enumerate(values):
                    rows.add(f"netmon_nvlink_{way}_bytes_total", value, node.name, gpu.index, link)


def _interface_values(interface: Interface) -> tuple[float | None, ...]:
    counters = interface.counters
    faults = (sum_of_links([counters.get(f"{way}_{name}") for way in ("tx", "rx")]) for name in ("errors", "drops"))
    return interface.up, counters.get("tx_bytes"), counters.get("rx_bytes"), *faults


def _gpu_values(gpu: Gpu, state: GpuState) -> tuple[float | None, ...]:
    pcie, links = gpu.pcie, gpu.nvlinks
    return (
        gpu.pcie_replays,
        pcie.width if pcie else None,
        pcie.generation if pcie else None,
        state.nvlinks_up if links and links.states else None,
        state.nvlink_error_total if links and state.nvlink_errors else None,
        sum_of_links(links.tx_bytes) if links else None,
        sum_of_links(links.rx_bytes) if links else None,
    )
