"""The diagnosis of a large fabric, in slices. A small one stands in, with a timer that makes every step slow."""

import asyncio
import contextlib
import itertools
import time

import pytest

from netmon.collector import assessor
from netmon.collector.service import Collector
from netmon.collector.settings import CollectorSettings
from netmon.collector.slices import Slices
from netmon.collector.store import Store
from netmon.diagnosis import congestion
from netmon.formats.topology import parse_topology
from netmon.sim.cluster import Cluster
from tests.collector.two_switches import TOPOLOGY
from tests.fleet import Fleet, Node


@pytest.fixture(autouse=True)
def every_fabric_is_large(monkeypatch):
    monkeypatch.setattr(assessor, "_SMALL_NODES", -1)


def slow_timer():
    return itertools.count(100, 0.001).__next__


class Congested:
    """A collector in the middle of the first trace that can find the planted root."""

    def __init__(self, store, kind):
        self.now, self.cluster = 1000, Cluster(oversubscribed=kind == "oversubscription")
        collector = self.collector = Collector(CollectorSettings(), store, lambda: self.now)
        collector.assessor = assessor.Assessor(collector.monitor, collector.clock, slow_timer())
        text = self.cluster.topology_text()
        collector.set_topology(parse_topology(text), text)
        collector.assessor.assess()
        self.cause = self.cluster.plant(kind)
        self.cluster.start_job(self.cluster.nodes[:4])
        for _ in range(8):
            self.report()
        while not collector.assessor.trace_on():
            collector.refresh()

    def report(self):
        self.now += 5
        for report in self.cluster.advance(5, self.now):
            self.collector.monitor.ingest(report, self.now)


@pytest.fixture
def store(tmp_path):
    with contextlib.closing(Store(tmp_path)) as opened:
        yield opened


@pytest.mark.parametrize("kind", ["oversubscription", "route_imbalance", "incast", "slow_receiver"])
def test_a_trace_in_slices_names_the_root_while_reports_come_in(store, kind):
    fabric = Congested(store, kind)
    assert fabric.collector.health().status == "healthy"  # answered without waiting for the trace
    for slices in itertools.count():
        if slices % 10 == 0:
            fabric.report()
        if not fabric.collector.assessor.trace_on():
            break
    finding = fabric.collector.assessor.conclude().findings[0]
    assert slices > 10
    assert (finding.kind, fabric.cause.names(finding.links[0].from_, finding.links[0].to)) == (kind, True)


def test_a_trace_ends_on_the_topology_that_it_began_with(store):
    collector = Congested(store, "route_imbalance").collector
    collector.set_topology(parse_topology(TOPOLOGY), TOPOLOGY)
    collector.assessor.end_trace()
    assert collector.assessor.conclude().findings[0].kind == "route_imbalance"


def stalled_fleet():
    fleet = Fleet(*(Node(f"gpu{index:02}") for index in range(20)))
    pacing = assessor.Assessor(fleet.monitor, lambda: fleet.now, slow_timer())
    pacing.assess()
    for node in fleet.nodes:
        node.set_load(send=0.3, wait=0.7)
    feed(fleet, 6)
    pacing.refresh()
    return fleet, pacing


def feed(fleet, reports):
    for _ in range(reports):
        fleet.now += 5
        for node in fleet.nodes:
            fleet.ingest(node.report(fleet.now))


def test_a_port_that_goes_down_does_not_wait_for_the_trace():
    fleet, pacing = stalled_fleet()
    fleet.nodes[0].ports[0]["state"] = "DOWN"
    fleet.nodes.append(Node("newcomer"))
    fleet.nodes[-1].set_load(send=0.3, wait=0.7)
    feed(fleet, 2)
    assert [finding.kind for finding in pacing.refresh().findings] == ["link_down"]
    pacing.end_trace()
    assert [finding.kind for finding in pacing.refresh().findings] == ["link_down", "congestion"]


def test_a_trace_that_crashes_leaves_no_all_clear(monkeypatch):
    _, pacing = stalled_fleet()
    monkeypatch.setattr(congestion, "Congestion", None)
    for attempt in (pacing.end_trace, pacing.refresh):
        with pytest.raises(TypeError):
            attempt()


def test_long_work_keeps_its_share_of_an_overloaded_loop():
    async def slice_after_a_long_pause():
        slices = Slices()
        asyncio.get_running_loop().call_soon(time.sleep, 0.1)
        await slices.pause()
        return slices.seconds

    assert asyncio.run(slice_after_a_long_pause()) > 2 * Slices().seconds
