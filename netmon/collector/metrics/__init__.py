"""/metrics, built at scrape time, so that the series of what is gone go with it."""

from __future__ import annotations

import itertools
from collections.abc import AsyncIterator

from netmon.collector.metrics.devices import add_nodes, add_switch_ports
from netmon.collector.metrics.page import Page
from netmon.collector.metrics.verdicts import add_verdicts
from netmon.collector.service import Collector
from netmon.collector.slices import Slices

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_NODES_PER_PART, _PORTS_PER_PART, _CHUNKS_PER_WRITE = 16, 256, 32


async def render_metrics(collector: Collector) -> AsyncIterator[bytes]:
    page, fabric, now, slices = Page(), collector.monitor.fabric, collector.clock(), Slices()
    add_verdicts(page, collector)
    nodes, ends = list(fabric.nodes.values()), list(fabric.switch_ports)
    for first in range(0, len(nodes), _NODES_PER_PART):
        add_nodes(page, fabric, nodes[first : first + _NODES_PER_PART], now, collector.settings.per_nvlink_metrics)
        await slices.pause_if_due()
    for first in range(0, len(ends), _PORTS_PER_PART):
        add_switch_ports(page, fabric, ends[first : first + _PORTS_PER_PART], now)
        await slices.pause_if_due()
    chunks = page.chunks()
    while batch := b"".join(itertools.islice(chunks, _CHUNKS_PER_WRITE)):
        yield batch
        await slices.pause_if_due()
