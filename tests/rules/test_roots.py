"""Roots of congestion: on exact, hand-made counters, and on the simulator."""

import pytest

from benchmarks.diagnosis_score import LEVELS, STUCK, score
from netmon.engine.engine import Engine
from netmon.engine.tracing import trace_snapshot
from netmon.formats.topology import parse_topology
from netmon.model.thresholds import Thresholds
from netmon.sim import KINDS, Cluster
from netmon.state.snapshot import snapshot_of
from netmon.topology.graph import End
from tests.fleet import kinds
from tests.rules.leaves import SWITCHES, Leaves


def first(health):
    finding = health.findings[0]
    return finding.kind, finding.links[0].label, finding.nodes


def through_spine0(fabric, share):
    for label in ("leaf0/33", "spine0/2"):
        fabric.load(label, share)
    for port in (1, 2, 3, 4):
        fabric.load(f"leaf1/{port}", share / 4)


@pytest.mark.parametrize("duty", [1.0, 0.3])
@pytest.mark.parametrize("tick", [1, 8, 1 / 8])
def test_a_collision_is_named_in_bursts_and_whatever_the_adapters_tick(duty, tick):
    fabric = Leaves()
    through_spine0(fabric, duty)
    for host in range(4):
        fabric.load(f"gpu{host}", duty / 4, duty * 3 / 4 * tick)
    health = fabric.run(30)
    assert first(health) == ("route_imbalance", "leaf0/33 -> spine0/1", [])
    assert [finding.affected for finding in health.findings] == [["gpu0", "gpu1", "gpu2", "gpu3"]]


@pytest.mark.parametrize(("is_on", "words"), [(None, None), (True, "is on"), (False, "is off")])
def test_a_collision_says_what_is_known_of_the_routing_also_from_a_snapshot(is_on, words):
    fabric = Leaves()
    through_spine0(fabric, 1.0)
    for host in range(4):
        fabric.load(f"gpu{host}", 0.25, 0.75)
    switches = [{"guid": SWITCHES["leaf0"], "adaptive_routing": is_on}]
    fabric.extra["subnet"] = {"switches": switches, "rerouted_ratio": 0.5 if is_on else None}
    finding, state = fabric.run(30).findings[0], fabric.engine.state
    assert f"Adaptive routing {words}" in finding.summary if words else "Adaptive" not in finding.summary
    assert ("has just changed 50% of the routes" in finding.summary) == bool(is_on)
    [traced] = trace_snapshot(snapshot_of(state, [state.default]), "default", fabric.now).findings
    assert (traced.summary, traced.evidence["adaptive_routing"]) == (finding.summary, is_on)


def test_a_full_link_that_nobody_waits_behind_is_only_busy():
    fabric = Leaves()
    through_spine0(fabric, 1.0)
    for host in range(4):
        fabric.load(f"gpu{host}", 0.25, 0.004)
    assert kinds(fabric.run(60)) == []


def test_another_jobs_busier_link_is_not_taken_for_the_root():
    fabric = Leaves()
    through_spine0(fabric, 0.3)
    for label in ("gpu3", "leaf0/34", "spine1/2", "leaf1/4"):
        fabric.load(label, 0.98)
    for host in range(3):
        fabric.load(f"gpu{host}", 0.1, 0.2)
    assert fabric.run(30).findings[0].links[0].label == "leaf0/33 -> spine0/1"


def test_downlinks_that_the_spines_fill_unhindered_are_no_incast():
    fabric = Leaves()
    through_spine0(fabric, 1.0)
    for label in ("spine0/1", "spine1/1"):
        fabric.load(label, 0.9)
    for host in range(4):
        fabric.load(f"gpu{host}", 0.25, 0.25)  # it asks for half the link
        fabric.load(f"leaf0/{host + 1}", 0.5)
    assert first(fabric.run(30))[:2] == ("route_imbalance", "leaf0/33 -> spine0/1")


def test_a_slight_wait_in_a_short_tick_is_dropped_when_the_switches_show_no_cause():
    fabric = Leaves()
    for host in range(8):
        fabric.load(f"gpu{host}", 0.4, 0.2)
        fabric.load(f"leaf{host // 4}/{host % 4 + 1}", 0.4)
    assert kinds(fabric.run(60)) == []


def test_a_stalled_switch_port_with_no_root_in_sight_is_still_reported():
    fabric = Leaves()
    fabric.load("leaf0/33", 0.3, 0.7)
    assert kinds(fabric.run(30)) == [("congestion", "warning")]


@pytest.mark.parametrize("lost", ["spine1", "every switch"])
def test_losing_sight_of_switches_is_a_warning(lost):
    fabric = Leaves()
    assert kinds(fabric.run(60)) == []
    fabric.switch_ends = [end for end in fabric.switch_ends if end.guid != SWITCHES["spine1"]]
    if lost == "every switch":
        fabric.nodes.remove(fabric)
    assert kinds(fabric.run(100)) == [("node_stale" if lost == "every switch" else "coverage_lost", "warning")]


def test_at_a_slow_pace_one_reading_of_a_dead_link_is_enough():
    fabric = Leaves()
    for down in (set(), set(), {End(SWITCHES["leaf0"], 34)}):
        fabric.down, fabric.now = down, fabric.now + 25
        health = fabric.run(5)
    assert kinds(health) == [("link_down", "warning")]


def test_every_uplink_full_is_oversubscription():
    fabric = Leaves()
    for label in ("leaf0/33", "leaf0/34", "spine0/2", "spine1/2"):
        fabric.load(label, 1.0)
    for host in range(4):
        fabric.load(f"gpu{host}", 0.5, 0.5)
        fabric.load(f"leaf1/{host + 1}", 0.5)
    [finding] = fabric.run(30).findings
    assert (finding.kind, [link.from_ for link in finding.links]) == ("oversubscription", ["leaf0/33", "leaf0/34"])


@pytest.mark.parametrize(
    ("send", "wait", "kind", "blamed"), [(1, 0, "incast", []), (0.2, 0.8, "slow_receiver", ["gpu4"])]
)
def test_waiting_is_followed_across_the_spines_to_a_host(send, wait, kind, blamed):
    fabric = Leaves()
    fabric.load("leaf1/1", send, wait)
    for label in ("gpu0", "gpu1", "leaf0/33", "leaf0/34", "spine0/2", "spine1/2"):
        fabric.load(label, send / 2, 1 - send / 2)
    health = fabric.run(30)
    assert (len(health.findings), first(health)) == (1, (kind, "leaf1/1 -> gpu4/mlx5_0/1", blamed))


def test_links_in_a_ring_that_wait_for_each_other_are_all_roots():
    fabric = Leaves(3, is_ring=True)
    fabric.start_job("7", range(12), 0.3, 0.6)
    for leaf, load in enumerate([(0.86, 0.08), (0.81, 0.12), (0.76, 0.16)]):
        fabric.load(f"leaf{leaf}/33", *load)
    named = {link.from_ for finding in fabric.run(60).findings for link in finding.links}
    assert named == {"leaf0/33", "leaf1/33", "leaf2/33"}


def test_a_dead_uplink_and_the_queue_it_causes_are_one_finding():
    fabric = Leaves()
    fabric.down = {End(SWITCHES["leaf0"], 34), End(SWITCHES["spine1"], 1)}
    through_spine0(fabric, 1.0)
    for host in range(4):
        fabric.load(f"gpu{host}", 0.25, 0.75)
    health = fabric.run(30)
    assert (len(health.findings), first(health)) == (1, ("link_down", "leaf0/34 -> spine1/1", []))
    assert "behind leaf0/33 -> spine0/1, 4 ports on gpu[0-3]" in health.summary


def test_a_victim_whose_link_goes_down_is_no_second_case_of_congestion():
    cluster, engine = Cluster(), Engine(Thresholds())
    engine.set_topology(parse_topology(cluster.topology_text()))
    cluster.plant("route_imbalance")
    cluster.start_job(cluster.nodes[:4])
    for now in range(1000, 1055, 5):
        for report in cluster.advance(5, now):
            for port in report.ports if now >= 1045 and report.node == cluster.nodes[0] else ():
                port.state = "DOWN"
            engine.ingest(report, now)
    engine.assess(now)
    assert {finding.kind for finding in engine.findings if finding.severity != "info"} == {
        "link_down",
        "route_imbalance",
    }


@pytest.mark.parametrize("kind", KINDS)
def test_each_fault_of_the_demo_cluster_is_named(kind):
    cluster, engine = Cluster(oversubscribed=kind == "oversubscription"), Engine(Thresholds())
    engine.set_topology(parse_topology(cluster.topology_text()))
    cause = cluster.plant(kind)
    cluster.start_job(cluster.nodes[:4])
    for now in range(1000, 1040, 5):
        for report in cluster.advance(5, now):
            engine.ingest(report, now)
    engine.set_topology(parse_topology(cluster.topology_text()))  # a dead cable is no longer in it
    engine.assess(now)
    finding = engine.findings[0]
    assert (finding.kind, cause.names(finding.links[0].from_, finding.links[0].to)) == (kind, True)


@pytest.mark.lab
def test_a_sample_of_the_scored_scenarios():
    """A guard against regressions; benchmarks/diagnosis_score.py gives the figures."""
    levels = LEVELS[0], STUCK, LEVELS[-1]
    seen, stuck, blind = zip(*(score(seed, levels) for seed in range(5000, 5060)), strict=True)
    assert not any(o.ever_warned for o in stuck if o.truth == "healthy" and o.traits["duty"] <= 0.5)
    assert sum(o.ever_warned for o in stuck if o.truth != "healthy") >= 0.8 * sum(o.truth != "healthy" for o in stuck)
    faulty = [outcome for outcome in seen if outcome.truth != "healthy"]
    assert sum(outcome.right_link and outcome.right_kind for outcome in faulty) >= 0.85 * len(faulty)
    assert sum(outcome.ever_warned for outcome in seen if outcome.truth == "healthy") <= 1
    assert not any(outcome.blamed_innocent for outcome in blind)
