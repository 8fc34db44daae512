"""/metrics against prometheus_client's writer on the same series: python -m benchmarks.metrics_time [NODES]"""

import gc
import statistics
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import psutil
import uvloop
from prometheus_client import CollectorRegistry, Counter, Gauge, disable_created_metrics, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.fleet_load import INTERVAL_SECONDS, Payloads
from netmon.collector.metrics.scrape import scrape
from netmon.collector.service import Collector
from netmon.collector.settings import CollectorSettings
from netmon.model.report import Report
from netmon.storage.store import Store


class Parsed:
    """A registry whose families are built already, so that the library is timed on writing alone."""

    def __init__(self, text):
        self.families = list(text_string_to_metric_families(text.decode()))

    def collect(self):
        return self.families


def registry_of(families):
    """The library's own gauges and counters, set to the same series beforehand."""
    disable_created_metrics()
    registry = CollectorRegistry()
    for family in families:
        names, is_counter = list(family.samples[0].labels), family.type == "counter"
        metric = (Counter if is_counter else Gauge)(family.name, family.documentation, names, registry=registry)
        for sample in family.samples:
            (metric.labels(**sample.labels) if names else metric).inc(sample.value)
    return registry


def all_cpu_seconds():
    """This counts the workers too, which write most of the series."""
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


async def scrapes(nodes, store):
    """Returns the CPU seconds of each scrape, and the text of the last."""
    payloads, clock, seconds = Payloads(), [1e9], []
    collector = Collector(CollectorSettings(), store, lambda: clock[0])
    for step in range(14):
        template = payloads.template(step)
        clock[0] += INTERVAL_SECONDS
        for index in range(nodes):
            collector.queue_report(msgspec.json.decode(payloads.for_node(template, index), type=Report), b"")
        await collector.tick()
        if step >= 10:  # The load window is full, and every value is new since the last scrape.
            started = all_cpu_seconds()
            pieces = [piece async for piece in scrape(collector, "")]
            seconds.append(all_cpu_seconds() - started)
    await collector.stop()
    return seconds, b"".join(pieces)


def cpu_seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def main(nodes):
    gc.disable()
    with tempfile.TemporaryDirectory() as folder:
        ours, text = uvloop.run(scrapes(nodes, Store(Path(folder))))
    parsed = Parsed(text)
    registry = registry_of(parsed.families)
    assert Parsed(generate_latest(registry)).families == parsed.families
    first, usual = ours[0], statistics.median(ours[1:])
    series = sum(len(family.samples) for family in parsed.families)
    print(f"{series} series, parsed equal. netmon from its state: {usual:.2f} s ({first:.2f} s the first time)")
    for name, source in (("its gauges and counters", registry), ("finished samples", parsed)):
        theirs = statistics.median(cpu_seconds(lambda: generate_latest(source)) for _ in range(3))  # noqa: B023
        print(f"generate_latest from {name}: {theirs:.2f} s, {theirs / usual:.1f} times as long")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 4096)
