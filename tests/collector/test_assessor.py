"""The diagnosis of a large fabric, in slices. A small one stands in, with a timer that makes every step slow."""

import asyncio
import contextlib
import functools
import itertools
import time

import pytest

from netmon.collector import assessor, service
from netmon.collector.service import Collector
from netmon.collector.settings import CollectorSettings
from netmon.collector.slices import Slices
from netmon.formats.topology import parse_topology
from netmon.rules.congestion import findings as congestion
from netmon.sim.cluster import Cluster
from netmon.storage.store import Store
from tests.agent.fake_sysfs import eventually
from tests.collector.stepped import Stepped
from tests.collector.two_switches import TOPOLOGY
from tests.fleet import Fleet, Node


@pytest.fixture(autouse=True)
def every_fabric_is_large(monkeypatch):
    monkeypatch.setattr(assessor, "_SMALL_NODES", -1)


def slow_timer():
    return itertools.count(100, 0.001).__next__


class Congested:
    """A collector in the middle of the first trace that can find the planted root."""

    def __init__(self, store, kind, reports=8):
        self.now, self.cluster = 1000, Cluster(oversubscribed=kind == "oversubscription")
        collector = self.collector = Collector(CollectorSettings(), store, lambda: self.now)
        collector.assessor = assessor.Assessor(collector.monitor, collector.clock, slow_timer())
        text = self.cluster.topology_text()
        collector.set_topology(parse_topology(text), text)
        collector.assessor.assess()
        self.cause = self.cluster.plant(kind)
        self.cluster.start_job(self.cluster.nodes[:4])
        for _ in range(reports):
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
    trace(fabric.collector.assessor)
    finding = fabric.collector.health().findings[0]
    assert slices > 10
    assert (finding.kind, fabric.cause.names(finding.links[0].from_, finding.links[0].to)) == (kind, True)


@pytest.mark.parametrize("slices_before", range(0, 160, 20))
def test_a_report_in_the_middle_of_a_trace_raises_no_second_finding(store, slices_before):
    fabric = Congested(store, "slow_receiver", reports=3)  # the next makes the wait long enough
    pacing = fabric.collector.assessor
    for _ in range(slices_before):
        pacing.trace_on()
    fabric.report()
    pacing.end_trace()
    assert warned(pacing.conclude()) == []
    trace(pacing)
    assert trace(pacing) == ["slow_receiver"]
    opened = [episode.finding for episode in fabric.collector.history(0, 100)]
    assert [finding.kind for finding in opened if finding.severity != "info"] == ["slow_receiver"]


def test_a_trace_ends_on_the_topology_that_it_began_with(store):
    collector = Congested(store, "route_imbalance").collector
    collector.set_topology(parse_topology(TOPOLOGY), TOPOLOGY)
    assert not collector.assessor.trace_on()


def trace(pacing):
    """A whole one, in slices. Returns the findings that are warned of after it."""
    for _ in range(10_000):
        if pacing.trace_on():
            break
        pacing.refresh()
    while pacing.trace_on():
        pass
    return warned(pacing.conclude())


def warned(health):
    return [finding.kind for finding in health.findings if finding.severity != "info"]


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
    assert trace(pacing) == ["link_down", "congestion"]


def test_a_trace_from_during_a_partition_does_not_close_what_went_on():
    fleet, pacing = stalled_fleet()
    assert warned(pacing.assess()) == ["congestion"]
    backlog = [node.report(fleet.now + second) for second in range(5, 125, 5) for node in fleet.nodes]
    fleet.now += 120
    pacing.assess()
    for report in backlog:
        fleet.ingest(report | {"age_seconds": fleet.now - report["time"]})
    fleet.now += 1
    assert warned(pacing.conclude()) == ["congestion"]


def test_an_all_clear_does_not_outlive_its_trace():
    fleet, pacing = stalled_fleet()
    assert pacing.conclude().status == "healthy"
    feed(fleet, 7)
    health = pacing.conclude()
    assert (health.status, "overloaded" in health.summary) == ("unknown", True)


def test_no_trace_starts_while_no_assessment_is_due():
    """A backlog asks at every report."""
    fleet = Fleet(Node())
    pacing = assessor.Assessor(fleet.monitor, lambda: fleet.now, itertools.count(100, 0.01).__next__)
    health = pacing.assess()
    pacing._tracing.took_seconds = 0.0
    assert (pacing.refresh() is health, pacing.trace_on()) == (True, False)


def test_a_served_collector_ends_a_long_trace_by_itself(tmp_path, monkeypatch):
    nodes = [Node(f"gpu{index:02}") for index in range(20)]
    monkeypatch.setattr(service, "Assessor", functools.partial(assessor.Assessor, timer=slow_timer()))
    with Stepped(tmp_path) as served:
        served.run(nodes, 5)
        for node in nodes:
            node.set_load(send=0.3, wait=0.7)
        served.run(nodes, 30)
        eventually(lambda: served.get("/health/fabric").json()["status"] == "degraded", seconds=60)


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
