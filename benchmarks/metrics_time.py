"""/metrics against prometheus_client's writer on the same series: python -m benchmarks.metrics_time [NODES]"""

import gc
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import uvloop
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.fleet_load import INTERVAL_SECONDS, Payloads
from netmon.collector.metrics import render_metrics
from netmon.collector.service import Collector
from netmon.collector.settings import CollectorSettings
from netmon.collector.store import Store
from netmon.model.report import Report


class Parsed:
    """A registry whose families are built already, so that the library is timed on writing alone."""

    def __init__(self, text):
        self.families = list(text_string_to_metric_families(text.decode()))

    def collect(self):
        return self.families


async def scrape(collector):
    return [chunk async for chunk in render_metrics(collector)]


def timed(work):
    started = time.process_time()
    return work(), time.process_time() - started


def main(nodes):
    gc.disable()
    payloads, clock = Payloads(), [1e9]
    with tempfile.TemporaryDirectory() as folder:
        collector = Collector(CollectorSettings(), Store(Path(folder)), lambda: clock[0])
        for step in range(12):
            template = payloads.template(step)
            clock[0] += INTERVAL_SECONDS
            for index in range(nodes):
                collector.monitor.ingest(msgspec.json.decode(payloads.for_node(template, index), type=Report), clock[0])
            if step in (5, 11):  # as at a second scrape, 30 s after the first
                ours, our_seconds = timed(lambda: uvloop.run(scrape(collector)))
    parsed = Parsed(b"".join(ours))
    theirs, their_seconds = timed(lambda: generate_latest(parsed))
    assert Parsed(theirs).families == parsed.families
    series = sum(len(family.samples) for family in parsed.families)
    print(
        f"{series} series, parsed equal: netmon {our_seconds:.2f} s from its state, generate_latest "
        f"{their_seconds:.2f} s from finished samples, {their_seconds / our_seconds:.1f} times as long"
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1024)
