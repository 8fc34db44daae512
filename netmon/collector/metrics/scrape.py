"""Answers one scrape: the verdicts from the event loop, and the bulk from a snapshot in a worker."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator

import msgspec
import numpy as np

from netmon.collector.metrics import totals
from netmon.collector.metrics.devices import Scrape, bulk_lines
from netmon.collector.metrics.jobs import job_lines
from netmon.collector.metrics.lines import Encoder
from netmon.collector.metrics.verdicts import verdict_lines
from netmon.collector.service import Collector
from netmon.collector.worker import WorkerError
from netmon.model.health import Health
from netmon.state.snapshot import snapshot_of

log = logging.getLogger(__name__)
# The first release could hold this much, so up to here every port keeps its series.
FULL_NODES, FULL_SWITCH_PORTS = 4096, 163_840


def is_compact(collector: Collector) -> bool:
    state, detail = collector.engine.state, collector.settings.metrics_detail
    if detail != "auto":
        return detail == "compact"
    ports = state.switches.table.in_use()
    in_use = np.count_nonzero((ports.stale_at > 0) & (ports.is_cabled | (ports.best_gbps > 0)))
    return len(state.nodes) > FULL_NODES or bool(in_use > FULL_SWITCH_PORTS)


async def scrape(collector: Collector, accept: str, asked_url: str = "") -> AsyncIterator[bytes]:
    """`asked_url` is the address that the scraper used, which stands in for an unset `console_url`."""
    encoder, health, compact = Encoder(accept), await collector.health(), is_compact(collector)
    yield b"".join(verdict_lines(collector, health, compact, asked_url, encoder))
    yield await job_lines(collector, encoder)
    try:
        if not collector.chores.is_down:
            async for piece in collector.chores.stream(bulk_lines, await _gather(collector, health, compact, accept)):
                yield piece
    except WorkerError as error:  # The alerts need only the verdicts, so the scrape still succeeds.
        log.error("%s", error)
    yield encoder.end


async def _gather(collector: Collector, health: Health, compact: bool, accept: str) -> Scrape:
    state, now = collector.engine.state, collector.clock()
    await asyncio.sleep(0)
    sums = [await totals.node_totals(state, now), await totals.switch_totals(state, now)] if compact else []
    nodes, host_ports, switch_ports = list(state.nodes.values()), None, None
    if compact:
        numbers = totals.nodes_of_interest(state, health.findings, now)
        nodes, host_ports = [state.hosts.by_number[n] for n in numbers], np.isin(state.hosts.columns.owner, numbers)
        switch_ports = totals.switch_ports_of_interest(state, health.findings, now)
    snapshot = snapshot_of(state, list(state.fabrics.values()), host_ports, switch_ports, nodes, with_reports=True)
    roll = msgspec.msgpack.encode([(n.name, n.seen_at, n.stale_at, n.jobs) for n in state.nodes.values()])
    # The ports of interest differ from scrape to scrape, so their labels are never kept.
    revision = (id(state), state.revision, len(state.switches.table), compact and now)
    return Scrape(accept, now, collector.settings.per_nvlink_metrics, roll, snapshot, revision, sums)
