import json
from collections import Counter, defaultdict
from functools import cache
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import busy_score, large_fabric
from netmon.engine.health import health_of
from netmon.engine.replay import replay
from netmon.formats.topology import parse_topology
from netmon.model.health import Link
from netmon.sim import Scenario, busy_scenario, traffic
from netmon.sim.busy import family_of
from netmon.sim.busy_faults import FAULTS
from netmon.sim.fabric import Fabric, Shape
from netmon.sim.physics import GroupedPhysics, Physics
from netmon.sim.routing import Setup
from netmon.storage.recording import read_recordings
from tests.sim.test_scenarios import readings, shares

QUICK = (6, 20)
SEEDS = [*QUICK, *(pytest.param(seed, marks=pytest.mark.lab) for seed in (1, 2, 5, 7, 9, 10, 11, 19, 24, 47))]
FABRIC = Fabric(Shape(nodes=16, rails=1, leaf_hosts=4, spines=4))
made = cache(busy_scenario)


@pytest.fixture(scope="module", autouse=True)
def _forget():
    yield
    made.cache_clear()


def test_a_seed_always_gives_the_same_recording():
    assert isinstance(made(6), Scenario)
    assert made(6) == busy_scenario(6)


def test_a_quarter_are_healthy_and_every_fault_has_its_turn():
    families = Counter(map(family_of, range(16)))
    assert families == {"healthy": 4, "two_faults": 2, "three_faults": 1, **dict.fromkeys(FAULTS, 1)}


@pytest.mark.parametrize("seed", SEEDS)
def test_the_truth_is_what_the_jobs_lose(seed):
    truth = made(seed).truth
    assert len(truth.causes) == {"healthy": 0, "two_faults": 2, "three_faults": 3}.get(truth.kind, 1)
    assert (max(truth.time_ratios.values()) <= 1.1) == (truth.kind == "healthy")
    ports = readings(made(seed))
    for cause in truth.causes:
        assert cause.slowdown >= 0.2
        assert truth.time_ratios[cause.job] > 1.2
        assert cause.by_job in (truth.jobs if cause.fault.startswith(("neighbour", "long")) else [None])
        senders = [ports[end] for link in cause.links for end in link if end in ports]
        assert max(shares(series, "port_xmit_data", 4) for series in senders if series[0][1].rate_gbps) > 0.02
        assert not cause.links & truth.choked


@pytest.mark.parametrize("seed", SEEDS)
def test_each_switch_sends_what_it_receives_and_no_port_has_more_time_than_there_was(seed):
    recording, totals = made(seed), defaultdict(lambda: np.zeros(2))
    for series in readings(recording).values():
        first, last = series[0][1], series[-1][1]
        if first.rate_gbps and not hasattr(first, "device"):
            totals[first.guid] += [last.counters[n] - first.counters[n] for n in ("port_xmit_data", "port_rcv_data")]
            wait = shares(series, "port_xmit_wait_64", 8) if recording.traits.switch_wait == "64" else 0
            assert 0 <= shares(series, "port_xmit_data", 4) + wait <= 1.01
    sent, received = np.array(list(totals.values())).T
    assert sent.max() > 0
    assert sent == pytest.approx(received, rel=0.02)


@pytest.mark.parametrize("seed", SEEDS)
def test_reports_have_what_the_traits_say(seed):
    recording, jobs = made(seed), defaultdict(set)
    for report in recording.reports:
        for job in report.jobs:
            jobs[job].add(report.node)
    expected = {job: set(nodes) for job, nodes in recording.truth.jobs.items()}
    assert jobs == (expected if recording.traits.job_ids else {})
    assert any(report.ports for report in recording.reports) == recording.traits.agents
    assert len(parse_topology(recording.topology_text).hosts) == recording.traits.adapters


def test_the_end_stages_of_a_pipeline_wait_and_delay_nobody():
    job = traffic.two_way(FABRIC, "1", list(pairwise(range(4))), 400)
    load = GroupedPhysics(FABRIC).load(Setup((job,)))
    assert load.pace("1") == pytest.approx(1, abs=0.02)
    assert load.gbps[[0, 2, 4, 6]] == pytest.approx([200, 400, 400, 200], rel=0.02)
    assert load.wait[[0, 6]].min() > 0.3


def test_jobs_that_never_meet_are_as_fast_as_alone_and_those_that_do_share():
    physics = GroupedPhysics(FABRIC)
    near_and_far = traffic.from_flows(FABRIC, "1", [(1, 0), (4, 0), (5, 0), (6, 0)], 400)
    elsewhere = traffic.from_flows(FABRIC, "2", [(13, 12), (14, 12), (12, 15)], 400)
    rival = traffic.from_flows(FABRIC, "3", [(2, 0)], 400)
    alone = physics.load(Setup((near_and_far,))).pace("1")
    assert alone == pytest.approx(1 / 4, rel=0.03)
    assert physics.load(Setup((near_and_far, elsewhere))).pace("1") == alone
    together = physics.load(Setup((near_and_far, elsewhere, rival)))
    assert together.pace("2") == Physics(FABRIC).load(Setup((elsewhere,))).pace("2")
    assert 4 * together.pace("1") + together.pace("3") == pytest.approx(1, rel=0.05)


def test_the_score_tells_a_root_from_a_choked_link_and_from_an_innocent_one():
    def finding(severity, kind, start):
        return SimpleNamespace(severity=severity, kind=kind, links=[Link(from_=start, to=None)])

    (cause,) = made(6).truth.causes
    root, _ = min(cause.links)
    truth = SimpleNamespace(kind=cause.fault, causes=[cause], choked={("choked/1", "far/1")})
    others = [finding("warning", "incast", "choked/1"), finding("warning", "incast", "innocent/1")]
    for own, counts in [
        (finding("warning", cause.kind, root), {"root": 1, "kind": 1}),
        (finding("warning", "link_errors", root), {"root": 1}),
        (finding("info", cause.kind, root), {"info": 1}),
    ]:
        assert +busy_score.judge(truth, [own, *others])[cause.fault] == {"faults": 1, "wrong": 1, **counts}
    assert busy_score.judge(made(20).truth, others)["healthy"]["alarms"] == 1


@pytest.mark.lab
def test_a_written_recording_replays_as_it_is_scored(tmp_path):
    busy_score.write(tmp_path, 5)
    (folder,) = tmp_path.iterdir()
    findings = health_of(*replay(read_recordings([folder]))).findings
    assert findings == busy_score.findings_of(made(5))
    (fault,) = json.loads((folder / "truth.json").read_text())["faults"]
    assert any(f.kind in fault["kinds"] and f.links[0].from_ in fault["accepted"] for f in findings)


@pytest.mark.parametrize(("pods", "cores"), [(2, 1), (3, 2)])
def test_the_large_fabric_s_routes_follow_its_cables_to_every_adapter(pods, cores):
    fabric = Fabric(Shape(128 * pods, 8, 32, 32, rail_optimised=True, pods=pods, cores=cores))
    routes, rng = large_fabric.FormulaRoutes(fabric, ()), np.random.default_rng(0)
    switch, adapter = rng.integers(len(fabric.switches), size=5000), rng.integers(fabric.adapters, size=5000)
    for _ in range(5):
        link = routes[switch, adapter]
        assert (fabric.tail[link] == switch).all()
        going = link != 2 * adapter + 1
        switch, adapter = fabric.head[link[going]], adapter[going]
    assert not len(switch)
