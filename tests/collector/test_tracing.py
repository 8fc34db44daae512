"""Tracing in a large collector, which answers without waiting for a trace. A small cluster stands in for it."""

import asyncio
import contextlib
import functools

import msgspec
import pytest

from netmon.collector import service, tracer
from netmon.collector.service import Collector
from netmon.collector.settings import CollectorSettings
from netmon.engine import tracing
from netmon.formats.routes import parse_routes
from netmon.formats.topology import parse_topology
from netmon.model.report import Report
from netmon.state.snapshot import snapshot_of
from netmon.storage.store import Store
from tests.agent.fake_sysfs import eventually
from tests.collector.subnets import Subnet
from tests.fleet import START, Node

pytestmark = pytest.mark.usefixtures("inline_workers")


@pytest.fixture(autouse=True)
def _every_cluster_is_large(monkeypatch):
    monkeypatch.setattr(service, "_SMALL_NODES", -1)
    monkeypatch.setattr(tracer, "_PAUSE_FACTOR", 0)
    monkeypatch.setattr(tracer, "_HURRIED_PAUSE_FACTOR", 0)


class Site:
    """A collector without its HTTP. A trace of a fabric in `held` does not end until the fabric is taken out."""

    def __init__(self, store):
        self.now, self.held = START, set()
        self.collector = Collector(CollectorSettings(), store, lambda: self.now)
        self.engine, run = self.collector.engine, self.collector.workers[0].run

        async def run_unless_held(job, snapshot, name, now):
            while name in self.held:
                await asyncio.sleep(0)
            return await run(job, snapshot, name, now)

        self.collector.workers[0].run = run_unless_held

    def add(self, subnet):
        self.engine.set_topology(parse_topology(subnet.topology), subnet.fabric)
        self.engine.add_routes(parse_routes(subnet.routes))
        return subnet

    async def take(self, reports):
        for report in reports:
            await self.collector.take_report(msgspec.convert(report, Report), msgspec.json.encode(report))

    async def tick(self):
        await self.collector.tick()
        for _ in range(50):  # This lets the traces that are not held run to their end.
            await asyncio.sleep(0)

    async def run(self, senders, rounds, seconds=10):
        for _ in range(rounds):
            self.now += seconds
            for sender in senders:
                is_node = isinstance(sender, Node)
                await self.take([sender.report(self.now, seconds)] if is_node else sender.reports(self.now, seconds))
            await self.tick()

    async def verdict(self, fabric=None):
        health = await self.collector.health(fabric=fabric)
        return health.status, [finding.kind for finding in health.findings if finding.is_serious]

    async def summary(self):
        return (await self.collector.health()).summary


@pytest.fixture
def site(tmp_path):
    with contextlib.closing(Store(tmp_path)) as store:
        yield Site(store)


def on_a_loop(test):
    @functools.wraps(test)
    def run(site, **others):
        async def main():
            try:
                await test(site, **others)
            finally:
                await site.collector.stop()

        asyncio.run(main())

    return run


def stalled_nodes():
    nodes = [Node(f"gpu{index:02}") for index in range(4)]
    for node in nodes:
        node.set_load(send=0.3, wait=0.7)
    return nodes


def test_a_served_collector_finds_congestion_through_its_own_tick(served):
    nodes = stalled_nodes()
    for _ in range(6):
        served.now += 5
        served.post([node.report(served.now) for node in nodes]).raise_for_status()
    eventually(lambda: served.get("/health/fabric").json()["status"] == "degraded", seconds=60)
    assert [finding["kind"] for finding in served.get("/health/fabric").json()["findings"]] == ["congestion"]


@pytest.mark.parametrize("kind", ["oversubscription", "route_imbalance", "incast", "slow_receiver"])
@on_a_loop
async def test_a_trace_of_a_snapshot_equals_one_of_the_live_state(site, kind):
    subnet = site.add(Subnet(fault=kind))
    await site.run([subnet], 4)
    state = site.engine.state
    live, snapshot = (
        tracing.trace(state, state.default, site.now),
        snapshot_of(state, [state.default], with_routes=True),
    )
    assert site.engine.traces["default"] == live
    [root, *_] = site.engine.findings
    assert (root.kind, subnet.cause.names(root.links[0].from_, root.links[0].to)) == (kind, True)
    subnet.cluster.stop_job()
    await site.run([subnet], 1)
    assert tracing.trace_snapshot(snapshot, "default", live.began_at) == live  # Later reports do not reach it.
    history = await site.collector.history(0, 100)
    assert {episode.finding.kind for episode in history if episode.finding.is_serious} == {kind}


@on_a_loop
async def test_a_port_that_goes_down_does_not_wait_for_the_trace(site):
    nodes, site.held = stalled_nodes(), {"default"}
    await site.run(nodes, 3)
    nodes[0].ports[0]["state"] = "DOWN"
    await site.run(nodes, 2)
    assert await site.verdict() == ("critical", ["link_down"])
    site.held = set()
    await site.run(nodes, 2)
    assert await site.verdict() == ("critical", ["link_down", "congestion"])


@on_a_loop
async def test_an_all_clear_does_not_outlive_its_trace(site):
    nodes, site.held = stalled_nodes(), {"default"}
    await site.run(nodes, 3)
    assert await site.verdict() == ("healthy", [])
    await site.run(nodes, 5)
    assert (await site.verdict(), "overloaded" in await site.summary()) == (("unknown", []), True)


@on_a_loop
async def test_a_trace_from_during_a_partition_does_not_close_what_went_on(site):
    await site.run(nodes := stalled_nodes(), 4)
    backlog = [node.report(site.now + second) for second in range(5, 125, 5) for node in nodes]
    await site.run([], 1, seconds=120)
    site.held = {"default"}
    await site.take(report | {"age_seconds": site.now - report["time"]} for report in backlog)
    await site.run([], 1, seconds=1)
    assert await site.verdict() == ("degraded", ["congestion"])


def crash_in(monkeypatch, name):
    trace = tracing.trace
    monkeypatch.setattr(
        tracing, "trace", lambda s, fabric, now: 1 / 0 if fabric.name == name else trace(s, fabric, now)
    )


@pytest.mark.parametrize("where", ["worker", "snapshot"])
@on_a_loop
async def test_a_trace_that_crashes_leaves_no_all_clear(site, where):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(*((tracing, "trace") if where == "worker" else (tracer, "snapshot_of")), None)
        await site.run(nodes := stalled_nodes(), 3)
        assert await site.verdict() == ("unknown", [])
        assert "could not look for congestion" in await site.summary()
    await site.run(nodes, 1)
    assert (await site.verdict(), "could not look" in await site.summary()) == (("degraded", ["congestion"]), False)


@on_a_loop
async def test_a_crash_in_one_fabrics_trace_neither_stops_anothers_nor_is_cleared_by_it(site, monkeypatch):
    subnets = [site.add(Subnet("gpu", "a", "incast")), site.add(Subnet("sto", "b", "incast"))]
    crash_in(monkeypatch, "a")
    await site.run(subnets, 4)
    assert (await site.verdict("a"), await site.verdict("b")) == (("unknown", []), ("degraded", ["incast"]))
    crash_in(monkeypatch, "b")
    await site.run(subnets, 1)
    site.held = {"b"}
    await site.run(subnets, 1)  # The first fabric's trace now succeeds, while the second's is still under way.
    assert "could not look for congestion" in await site.summary()


@on_a_loop
async def test_a_round_of_diagnosis_that_crashes_leaves_no_all_clear(site, monkeypatch):
    monkeypatch.setattr(service, "_TICK_SECONDS", 0)
    await site.run([Node()], 2)
    assert await site.verdict() == ("healthy", [])
    working = asyncio.create_task(site.collector.keep_working())
    with monkeypatch.context() as patch:
        patch.setattr(site.engine, "conclude", None)
        await asyncio.sleep(0)
        assert await site.verdict() == ("unknown", [])
    await asyncio.sleep(0)
    assert await site.verdict() == ("healthy", [])
    working.cancel()


@on_a_loop
async def test_a_trace_of_one_fabric_does_not_close_anothers_findings(site):
    subnets = [site.add(Subnet("gpu", "a", "incast")), site.add(Subnet("sto", "b", "incast"))]
    await site.run(subnets, 4)
    subnets[0].cluster.stop_job()
    site.held = {"b"}
    await site.run(subnets[1:], 1)
    await site.run(subnets, 7, seconds=20)
    assert (await site.verdict("a"), await site.verdict("b")) == (("healthy", []), ("degraded", ["incast"]))


@on_a_loop
async def test_a_trace_that_ends_after_its_fabric_was_forgotten_opens_nothing(site):
    await site.run([subnet := site.add(Subnet("sto", "b", "incast"))], 4)
    site.held = {"b"}
    await site.run([subnet], 1)
    assert await site.collector.forget("b")
    site.held = set()
    await site.tick()
    assert site.engine.findings == []
