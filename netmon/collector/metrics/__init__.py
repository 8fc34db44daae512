"""/metrics, built at scrape time, so that the series of what is gone go with it."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import AsyncIterator

from netmon.collector.metrics.devices import add_nodes, add_switch_ports
from netmon.collector.metrics.page import Page
from netmon.collector.metrics.verdicts import add_verdicts
from netmon.collector.service import Collector

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# The work is done in slices of a few milliseconds, and reports are taken between them.
_NODES_PER_SLICE, _PORTS_PER_SLICE = 4, 96
_CHUNKS_PER_WRITE, _PAUSE_SECONDS = 128, 0.001


async def render_metrics(collector: Collector) -> AsyncIterator[bytes]:
    page, fabric, now = Page(), collector.monitor.fabric, collector.clock()
    add_verdicts(page, collector)
    nodes, ports = list(fabric.nodes.values()), list(fabric.switch_ports.items())
    for first in range(0, len(nodes), _NODES_PER_SLICE):
        add_nodes(page, fabric, nodes[first : first + _NODES_PER_SLICE], now, collector.settings.per_nvlink_metrics)
        await asyncio.sleep(_PAUSE_SECONDS)
    for first in range(0, len(ports), _PORTS_PER_SLICE):
        add_switch_ports(page, fabric, ports[first : first + _PORTS_PER_SLICE], now)
        await asyncio.sleep(_PAUSE_SECONDS)
    chunks = page.chunks()
    while batch := b"".join(itertools.islice(chunks, _CHUNKS_PER_WRITE)):
        yield batch
        await asyncio.sleep(_PAUSE_SECONDS)
