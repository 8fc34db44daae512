"""Congestion is a warning only where a job loses time, and the finding says which job, how much, and to whom."""

import pytest

from benchmarks.diagnosis_score import play
from netmon.rules.congestion.jobs import Member, jobs_of
from netmon.sim import scenario
from tests.engine.site import Site
from tests.fleet import BYTES_PER_S
from tests.rules.leaves import Leaves


def warnings(health):
    return [finding for finding in health.findings if finding.severity != "info"]


def roots(health):
    return [(finding.kind, finding.links[0].from_) for finding in warnings(health)]


def costs(finding):
    return {cost["jobs"][0]: (cost["slowdown"], cost["slowed_by"]) for cost in finding.evidence["costs"]}


def loaded(fabric, send, *labels, wait=0.0):
    for label in labels:
        fabric.load(label, send, wait)
    return fabric


def hot_expert(job_id="7", pace=0.2, hot=0.5):
    """Three hosts on leaf0 send more to gpu4 than to their other peers."""
    fabric = Leaves()
    fabric.start_job(job_id, (0, 1, 2), pace, hot - pace)
    fabric.start_job(job_id, (4, 5), pace)
    fabric.load("leaf1/1", hot)
    return loaded(fabric, pace, "leaf0/33", "leaf0/34", "spine0/2", "spine1/2", wait=hot - pace)


@pytest.mark.parametrize("is_stuck", [False, True])
@pytest.mark.parametrize("job_id", ["7", None])
def test_a_hot_receiver_is_named_with_its_cost_from_switch_counters_alone(job_id, is_stuck):
    fabric = hot_expert(job_id)
    if is_stuck:
        fabric.stick_host_counters()
    [finding] = warnings(fabric.run(30))
    assert (finding.kind, finding.links[0].from_) == ("incast", "leaf1/1")
    [cost] = finding.evidence["costs"]
    assert (cost["jobs"], cost["slowdown"]) == ([job_id] if job_id else [], 2.5)
    assert cost["lost_time_ratio"] == pytest.approx(0.3, abs=0.01)
    assert "2.5 times as long" in finding.summary
    assert "receiving too slowly" in finding.evidence["runner_up"]


def test_a_bystander_that_is_as_busy_as_the_victims_is_not_the_root():
    fabric = hot_expert()
    fabric.start_job("8", (6, 7), 0.5)
    assert roots(fabric.run(30)) == [("incast", "leaf1/1")]


@pytest.mark.parametrize("job_id", ["7", None])
@pytest.mark.parametrize("is_swept", [True, False])
def test_the_end_stages_of_a_pipeline_wait_and_delay_nobody(job_id, is_swept):
    fabric = Leaves()
    fabric.start_job(job_id, (1, 2, 3, 4, 5), 0.4)
    fabric.start_job(job_id, (0, 6), 0.2, 0.19)
    loaded(fabric, 0.2, "leaf0/33", "spine0/2", "leaf1/33", "spine0/1")
    if not is_swept:
        fabric.nodes.remove(fabric)
    assert warnings(fabric.run(60)) == []


def test_an_end_stage_may_wait_at_the_spine():
    fabric = Leaves()
    fabric.stick_host_counters()
    fabric.start_job("7", (4, 5, 6), 0.4)
    fabric.start_job("7", (0,), 0.2)
    fabric.start_job("8", (1, 7), 0.1)
    fabric.load("leaf0/33", 0.2, 0.18)
    fabric.load("spine0/2", 0.4)
    assert warnings(fabric.run(60)) == []


@pytest.mark.parametrize(("share", "expected"), [(0.2, []), (0.95, [("incast", "leaf1/4")])])
def test_a_checkpoint_is_a_warning_only_when_it_lasts(share, expected):
    fabric = Leaves()
    fabric.start_job("7", (0, 1, 4, 5), 0.15)
    fabric.load("leaf1/4", share)
    for host in ("gpu0", "gpu1"):
        fabric.load(host, 0.15, share / 2)
    loaded(fabric, share / 2, "leaf0/33", "leaf0/34", "spine0/2", "spine1/2", wait=share / 2)
    assert roots(fabric.run(60)) == expected


def test_two_roots_keep_their_own_victims_and_the_costlier_comes_first():
    fabric = Leaves()
    fabric.start_job("7", (0, 1), 0.15, 0.15)
    fabric.start_job("7", (4, 5), 0.15)
    fabric.start_job("8", (2, 3), 0.2, 0.6)
    fabric.start_job("8", (6, 7), 0.2)
    loaded(fabric, 0.3, "leaf0/33", "spine0/2")
    loaded(fabric, 0.4, "leaf0/34", "spine1/2", wait=0.4)
    fabric.load("leaf1/3", 0.2, 0.6)
    health = fabric.run(40)
    assert [(f.links[0].from_, f.affected) for f in warnings(health)] == [
        ("leaf1/3", ["gpu2", "gpu3", "gpu6", "gpu7"]),
        ("leaf0/33", ["gpu0", "gpu1", "gpu4", "gpu5"]),
    ]
    assert [costs(finding) for finding in warnings(health)] == [{"8": (4.0, [])}, {"7": (2.0, [])}]


@pytest.mark.parametrize("is_stuck", [False, True])
def test_one_job_is_said_to_slow_another_whose_route_it_shares(is_stuck):
    fabric = Leaves()
    fabric.start_job("7", (0,), 0.3, 0.45)
    fabric.start_job("7", (4,), 0.3)
    fabric.start_job("8", (1,), 0.55, 0.3)
    fabric.start_job("8", (5,), 0.55)
    fabric.start_job("9", (2, 6), 0.1)
    loaded(fabric, 0.85, "leaf0/33", "spine0/2")
    loaded(fabric, 0.1, "leaf0/34", "spine1/2")
    if is_stuck:
        fabric.stick_host_counters()
    finding = warnings(fabric.run(40))[0]
    assert finding.links[0].from_ == "leaf0/33"
    assert (costs(finding)["7"][1], costs(finding)["8"][1]) == (["8"], ["7"])
    assert ("probably because of the traffic of job" in finding.summary) == is_stuck


def test_a_light_link_is_no_warning_on_its_load_alone():
    fabric = Leaves()
    fabric.stick_host_counters()
    fabric.start_job("7", range(8), 0.05)
    assert warnings(loaded(fabric, 0.2, "leaf0/33", "spine0/2").run(60)) == []


@pytest.mark.parametrize("stray_ratio", [0, 0.04])
def test_a_link_that_two_like_senders_fill_is_no_warning_on_its_load_alone(stray_ratio):
    fabric = Leaves()
    fabric.stick_host_counters()
    fabric.start_job("7", (0, 4), 0.45)
    fabric.start_job("8", (1, 5), 0.45)
    fabric.start_job(None, (2, 6), stray_ratio)
    assert warnings(loaded(fabric, 0.9, "leaf0/33", "spine0/2").run(60)) == []


def test_a_slight_wait_that_wraps_the_counter_of_a_full_link_is_no_slow_receiver():
    assert play(scenario(21132), "switches+routes")[1] == []


def test_links_that_fit_equally_well_are_all_named():
    fabric = Leaves(3)
    fabric.start_job("7", (0, 1), 0.125, 0.375)
    fabric.start_job("7", (4, 8), 0.125)
    fabric.start_job("8", (5, 9), 0.5)
    fabric.load("leaf0/33", 0.25, 0.25)
    loaded(fabric, 0.5, "spine0/2", "spine0/3")
    loaded(fabric, 0.25, "leaf1/33", "leaf2/33", wait=0.25)
    [finding] = [finding for finding in warnings(fabric.run(30)) if "candidates" in finding.evidence]
    assert sorted(finding.evidence["candidates"]) == ["spine0/2 -> leaf1/33", "spine0/3 -> leaf2/33"]
    assert "cannot tell this link from" in finding.summary


def test_a_moderate_loss_on_a_link_with_pauses_must_last():
    fabric = Leaves()
    fabric.start_job("7", (0, 1), 0.15, 0.15)
    fabric.start_job("7", (4, 5), 0.15)
    loaded(fabric, 0.3, "leaf0/33", "spine0/2")
    assert [finding.severity for finding in fabric.run(25).findings] == ["info"]
    assert roots(fabric.run(15)) == [("route_imbalance", "leaf0/33")]


@pytest.mark.parametrize("send", [0.0, 0.01])
def test_a_deadlock_is_not_healthy_when_only_switches_show_it(send):
    fabric = Leaves()
    fabric.stick_host_counters()
    fabric.start_job("7", range(8), send)
    trunks = [f"leaf{n}/{33 + m}" for n in (0, 1) for m in (0, 1)] + [
        f"spine{n}/{1 + m}" for n in (0, 1) for m in (0, 1)
    ]
    assert [finding.kind for finding in warnings(loaded(fabric, send, *trunks, wait=0.98).run(60))] == ["congestion"]


def test_without_agents_an_incast_within_a_leaf_is_found_though_no_port_waits():
    site = Site(size=4, adapters=1, agents=False)
    for _ in range(12):
        for port in (1, 2, 3, 4):
            counters = site.counters["leaf0", port]
            counters["port_rcv_data"] += int(0.3 * BYTES_PER_S * 5 / 4)
            counters["port_xmit_data"] += int((0.9 if port == 4 else 0.1) * BYTES_PER_S * 5 / 4)
        health = site.run(5)
    assert roots(health) == [("incast", "leaf0/4")]


@pytest.mark.parametrize("readers", [(1,), (1, 2, 3, 4)])
def test_reading_from_storage_is_no_incast(readers):
    fabric = Leaves()
    fabric.stick_host_counters()
    fabric.start_job("7", range(4), 0.05)
    loaded(fabric, 0.3, *(f"leaf0/{port}" for port in readers))
    loaded(fabric, 0.125 * len(readers), "gpu6", "gpu7", "leaf1/33", "leaf1/34", "spine0/1", "spine1/1")
    assert warnings(fabric.run(60)) == []


def test_a_job_that_has_all_but_stopped_has_a_cost():
    fabric = Leaves()
    fabric.start_job("7", range(8), 0.005)
    loaded(fabric, 0.005, "leaf0/4", "gpu2", wait=0.99)
    [finding] = warnings(fabric.run(30))
    assert (finding.kind, len(finding.affected)) == ("slow_receiver", 8)
    assert costs(finding)["7"][0] > 50


def test_the_job_of_a_node_whose_agent_died_is_not_blamed():
    fabric = hot_expert()
    fabric.nodes[4].extra["jobs"] = ["old"]
    fabric.run(5)
    del fabric.nodes[4]
    [finding] = [finding for finding in warnings(fabric.run(90)) if finding.kind == "incast"]
    assert costs(finding)["7"][1] == []


def test_a_node_that_runs_two_jobs_belongs_to_the_larger():
    members = [Member(f"gpu{n}", (f"small{n}", "7"), None, 0.3) for n in range(3)]
    assert [(job.ids, len(job.nodes)) for job in jobs_of(members)] == [(("7",), 3)]


def paces(ratios_by_node, ids=()):
    members = [Member(node, ids, None, ratio) for node, ratio in ratios_by_node.items()]
    return [(job.nodes, job.pace_ratio) for job in jobs_of(members)]


def test_without_ids_the_nodes_that_send_alike_are_a_job():
    assert paces({"a": 0.5, "b": 0.2, "c": 0.5, "d": 0.2, "e": 0.0}) == [
        (["a", "c"], 0.5),
        (["b", "d"], 0.2),
        (["e"], 0.0),
    ]


@pytest.mark.parametrize("ids", [("7",), ()])
def test_one_heavy_sender_does_not_set_its_jobs_pace(ids):
    assert paces({"a": 0.1, "b": 0.1, "c": 0.1, "d": 0.98}, ids) == [(["a", "b", "c", "d"], 0.1)]
