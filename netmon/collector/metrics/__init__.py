"""/metrics, built at scrape time, so that the series of what is gone go with it."""

from __future__ import annotations

import asyncio

from netmon.collector.metrics.devices import add_node, add_switch_port
from netmon.collector.metrics.page import Page
from netmon.collector.metrics.table import METRICS
from netmon.collector.metrics.verdicts import add_verdicts
from netmon.collector.service import Collector

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# The work is done in slices of a few milliseconds, and reports are taken between them.
_NODES_PER_SLICE, _PORTS_PER_SLICE = 16, 256


async def render_metrics(collector: Collector) -> bytes:
    page, fabric, now = Page(), collector.monitor.fabric, collector.clock()
    add_verdicts(page, collector)
    for count, node in enumerate(list(fabric.nodes.values()), 1):
        add_node(page, fabric, node, now, collector.settings.per_nvlink_metrics)
        if count % _NODES_PER_SLICE == 0:
            await asyncio.sleep(0)
    for count, (end, track) in enumerate(list(fabric.switch_ports.items()), 1):
        add_switch_port(page, fabric, end, track, now)
        if count % _PORTS_PER_SLICE == 0:
            await asyncio.sleep(0)
    families = []
    for name in METRICS:
        families.append(page.family(name))
        await asyncio.sleep(0)
    return b"".join(families)
