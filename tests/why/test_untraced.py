"""Jobs that nothing was switched on for, on simulated and hand-made counters."""

import json
import random

import pytest

from netmon.formats.routes import parse_routes
from netmon.formats.topology import parse_topology
from netmon.model.job import JobRecord
from netmon.sim import Cluster
from netmon.state.job_timeline import MAX_SEGMENTS, segment_at
from netmon.storage import store
from tests.collector.stepped import Stepped
from tests.fleet import START, Node, gpu
from tests.lab.processes import run
from tests.needs import NETMON
from tests.why.site import job_nodes, send

HEALTHY, UNDETERMINED = ("healthy", None), ("undetermined", None)


def simulate(site, cluster, seconds):
    for _ in range(seconds // 5):
        site.now += 5
        site.take(cluster.advance(5, site.now))


def start_cluster(site):
    cluster = Cluster()
    site.engine.set_topology(parse_topology(cluster.topology_text()))
    site.engine.add_routes(parse_routes(cluster.routes_text()))
    cluster.start_job(cluster.nodes[:4])
    simulate(site, cluster, 60)
    return cluster


def test_a_job_that_suffered_and_has_ended_is_explained_after_a_restart(site):
    cluster = start_cluster(site)
    assert site.answer() == HEALTHY
    began_at, cause = site.now, cluster.plant("route_imbalance")
    simulate(site, cluster, 60)
    assert site.answer() == site.answer(nodes=cluster.nodes[:2]) == ("slow", "network")
    cluster.lift("route_imbalance")
    simulate(site, cluster, 150)
    assert site.answer() == HEALTHY
    assert "Earlier it was slow" in site.why().summary
    assert site.answer(since=START) == ("slow", "network")
    cluster.stop_job()
    simulate(site, cluster, 10)
    site.restart(after_seconds=14 * 86400)

    result = site.why()
    assert (result.state, result.verdict, result.cause, result.simulated) == ("ended", "slow", "network", True)
    assert result.summary.startswith("Sending fell from")
    assert (result.findings[0].links[0].from_, result.findings[0].links[0].to) in cause.links
    [fall] = [own for own in result.timeline if own.summary.startswith("Sending fell")]
    assert abs(fall.since - began_at) <= 10
    assert result.findings[0].links[0].label in fall.summary
    assert [own.since for own in result.timeline] == sorted(own.since for own in result.timeline)
    assert site.answer(until=began_at - 35) == HEALTHY
    assert site.why(nodes=cluster.nodes[:4], since=START).job == "4100"
    assert "did not run" in site.why(since=site.now - 60).summary


@pytest.mark.parametrize(
    ("kind", "answer", "nodes"),
    [("incast", ("slow", "hot_rank"), ["gpu03"]), ("link_errors", HEALTHY, [])],
)
def test_a_finding_counts_by_what_it_does_to_the_job(site, kind, answer, nodes):
    cluster = start_cluster(site)
    cluster.plant(kind)
    simulate(site, cluster, 60)
    result = site.why()
    assert ((result.verdict, result.cause), result.nodes, result.findings[0].kind) == (answer, nodes, kind)


def test_a_throttled_gpu_is_the_cause_for_its_own_job_only(site):
    nodes = [*job_nodes(), *job_nodes(job="other", first=5)]
    site.run(nodes, 30)
    nodes[2].extra["gpus"][1]["clock_event_reasons"] = ["hw_thermal"]
    site.run(nodes, 90)
    assert (site.answer(), site.why().nodes, site.answer("other")) == (("slow", "gpu"), ["gpu03"], HEALTHY)


@pytest.mark.parametrize("between", [0.86, 0.5, 0])
def test_a_fall_with_no_fault_is_not_blamed_on_the_network(site, between):
    site.run(nodes := job_nodes(2), 100)
    send(nodes, between)
    site.run(nodes, 30)
    send(nodes, 0.24)
    site.run(nodes, 100)
    assert site.answer() == UNDETERMINED
    assert "from 43 to 12 GB/s a GPU" in site.why().summary


def test_a_hang_names_who_stopped_first_and_outlasts_a_restart(site):
    site.run(nodes := job_nodes(), 60)
    send(nodes[1:2], 0)
    site.run(nodes, 10)
    send(nodes, 0)
    site.run(nodes, 120)
    assert (site.answer(), site.hangs()) == (UNDETERMINED, [])
    site.restart()
    site.run(nodes, 195)
    for _ in range(2):
        assert (site.answer(), site.why().nodes, site.hangs()) == (("hung", None), ["gpu02"], [("warning", ["4100"])])
        site.restart()
        site.run(nodes, 15)
    site.end(nodes)
    assert (site.answer(), site.why().state, site.hangs()) == (("hung", None), "ended", [])
    assert [own.finding.kind for own in site.do(site.collector.history(0, 9)) if own.finding.jobs] == ["job_hung"]


@pytest.mark.parametrize(
    ("fields", "cause"), [({"kernel_ratio": 0}, "stuck_rank"), ({"kernel_ratio": 0, "busy": False}, "dead_rank")]
)
def test_the_node_with_an_idle_gpu_is_the_one_that_the_others_wait_for(site, fields, cause):
    site.run(nodes := job_nodes(kernel_ratio=1, memory_ratio=0), 30)
    send(nodes, 0)
    nodes[3].extra["gpus"][0] |= fields
    site.run(nodes, 310)
    assert (site.answer(), site.why().nodes) == (("hung", cause), ["gpu04"])


def test_a_node_that_vanishes_as_the_traffic_stops_is_dead(site):
    site.run(nodes := job_nodes(), 30)
    send(nodes, 0)
    site.run(nodes[1:], 70)
    assert (site.answer(), site.why().nodes) == (("hung", "dead_rank"), ["gpu01"])
    assert site.hangs() == [("info", ["4100"])]  # The silent node has the warning.
    site.end(nodes[1:])
    site.run(nodes[1:], 15)
    assert site.why().state == "ended"


def test_an_agent_that_the_job_has_gone_on_without_is_not_a_dead_rank(site):
    site.run(nodes := job_nodes(), 30)
    site.run(nodes[1:], 100)
    send(nodes, 0)
    site.run(nodes[1:], 70)
    assert (site.answer(), site.hangs()) == (UNDETERMINED, [])


def test_a_node_that_comes_back_from_a_boot_without_the_job_is_dead(site):
    site.run(nodes := job_nodes(2), 30)
    send(nodes, 0)
    nodes[0].boot_id, nodes[0].extra["jobs"] = "boot-2", []
    site.run(nodes, 310)
    assert (site.answer(), site.why().nodes) == (("hung", "dead_rank"), ["gpu01"])


def test_a_dump_or_a_report_without_the_id_does_not_end_a_hang(site):
    site.run(nodes := job_nodes(2), 30)
    for share, jobs, seconds in ((0, ["4100"], 310), (0.1, ["4100"], 5), (0, [], 5), (0, ["4100"], 10)):
        send(nodes, share)
        nodes[0].extra["jobs"] = jobs
        site.run(nodes, seconds)
        assert site.answer() == ("hung", None)


def test_a_job_is_not_judged_by_a_node_that_it_has_left_or_by_time_that_was_not_seen(site):
    site.run(nodes := job_nodes(), 30)
    nodes[0].extra["jobs"] = []
    site.run(nodes, 40)
    nodes[0].extra["gpus"][0]["clock_event_reasons"] = ["hw_thermal"]
    site.run(nodes, 30)
    assert site.answer() == HEALTHY
    site.restart(after_seconds=7200)
    site.end(nodes)
    assert site.answer() == UNDETERMINED


def test_a_fault_of_a_node_that_the_job_has_left_does_not_excuse_its_hang(site):
    site.run(nodes := job_nodes(), 30)
    nodes[0].extra["jobs"] = []
    site.run(nodes, 60)
    nodes[0].ports[0]["state"] = "DOWN"
    send(nodes, 0)
    site.run(nodes, 320)
    assert site.hangs() == [("warning", ["4100"])]


def test_a_link_that_went_down_explains_the_hang(site):
    site.run(nodes := job_nodes(), 30)
    send(nodes, 0)
    nodes[1].ports[0]["state"] = "DOWN"
    site.run(nodes, 310)
    result = site.why()
    assert (result.verdict, result.cause, result.findings[0].kind) == ("hung", "network", "link_down")


def test_ras_is_asked_about_a_job_that_stands_still_and_names_the_dead_rank(site):
    site.run(nodes := job_nodes(), 30)
    assert site.asked == []
    send(nodes, 0)
    site.run(nodes, 40)
    assert sorted(site.asked) == ["gpu01", "gpu03", "gpu04"]
    nodes[0].extra["roll_calls"] = [{"size": 8, "missing": [5], "hosts": {5: "10.0.0.3"}}]
    site.run(nodes, 25)
    assert (site.answer(), site.why().ranks) == (("hung", "dead_rank"), [5])
    assert "10.0.0.3" in site.why().summary


@pytest.mark.parametrize("sign", ["memory", "nvlink", "storage", "ethernet"])
def test_a_long_compute_phase_or_a_checkpoint_on_one_node_is_no_hang(site, sign):
    nodes = job_nodes(2)
    worker, moved = nodes[1], [0]
    worker.ports[1]["role"], worker.ports[0]["role"] = "storage", "compute"
    site.run(nodes, 30)
    send(nodes, 0)

    def work():
        moved[0] += 10**9
        worker.load[1] = {"send": 0.1 * (sign == "storage")}
        worker.extra["gpus"][0]["memory_ratio"] = 0.4 * (sign == "memory")
        worker.extra["gpus"][0]["nvlinks"]["tx_bytes"] = [moved[0] * (sign == "nvlink")]
        worker.extra["interfaces"] = [{"name": "eth0", "counters": {"tx_bytes": moved[0] * (sign == "ethernet")}}]

    site.run(nodes, 330, work)
    assert (site.answer(), site.hangs()) == (HEALTHY, [])
    assert "gpu02" in site.why().summary


def test_a_job_that_never_sent_or_whose_gpus_are_idle_does_not_hang(site):
    silent, idle = job_nodes(2), job_nodes(2, "idle", first=3, clock_event_reasons=["idle"])
    send(silent, 0)
    site.run(silent + idle, 30)
    send(idle, 0)
    site.run(silent + idle, 330)
    assert (site.answer(), site.answer("idle"), site.hangs()) == (UNDETERMINED, UNDETERMINED, [])


def test_a_pause_that_ends_was_no_hang_and_the_next_one_is_given_longer(site):
    site.run(nodes := job_nodes(2), 30)
    for hangs in ([("warning", ["4100"])], []):
        send(nodes, 0)
        site.run(nodes, 330)
        assert site.hangs() == hangs
        send(nodes, 0.86)
        site.run(nodes, 30)
    site.end(nodes)
    assert site.answer() == HEALTHY


def test_traffic_over_ethernet_counts_where_there_is_no_rdma(site):
    nodes, sent = [Node(name, ports=0) for name in ("a", "b")], [0]

    def count():
        sent[0] += 5 * 10**9
        for node in nodes:
            node.extra = {"jobs": ["4100"], "interfaces": [{"name": "eth0", "counters": {"tx_bytes": sent[0]}}]}

    site.run(nodes, 40, count)
    assert site.why().summary == "No fault harms it, and it sends 1 GB/s a node"


def test_what_is_not_seen_is_not_healthy(site):
    site.run(nodes := job_nodes(), 30)
    assert (site.why("4101").state, site.answer("4101"), site.answer(nodes=["gpu99"])) == (
        "unknown",
        *[UNDETERMINED] * 2,
    )
    site.run(nodes[1:], 40)
    assert site.answer() == UNDETERMINED
    assert "gpu01" in site.why().summary


def test_the_timeline_does_not_pass_an_outage_of_the_collector_for_traffic(site):
    nodes = job_nodes()
    site.run(nodes, 60)
    assert not any("measured" in row.summary for row in site.why().timeline)
    site.restart(8 * 3600)
    site.run(nodes, 60)
    [sent] = [row.summary for row in site.why().timeline if row.summary.startswith("It sent")]
    assert sent.endswith("a GPU. Only 110 s of this time was measured")


def test_nodes_without_job_ids_are_judged_by_their_findings(site):
    nodes = [Node("a"), Node("b")]
    nodes[0].extra = {"gpus": [gpu(0)]}
    site.run(nodes, 30)
    assert site.answer(nodes=["a", "b"]) == HEALTHY
    nodes[1].ports[0]["rate_gbps"] = 100
    site.run(nodes, 30)
    assert site.answer(nodes=["a", "b"]) == site.answer(nodes=["a", "b"], since=START) == ("slow", "network")


def test_an_id_that_flickers_is_one_job_and_one_that_is_used_again_is_another(site):
    nodes = job_nodes(2)
    for pause_seconds in (0, 700, 0):
        for node in nodes:
            node.extra["jobs"] = ["4100"]
        site.run(nodes, 30)
        site.end(nodes)
        site.run(nodes, pause_seconds)
    site.restart()
    first, second = (site.why(until=until).timeline[0].since for until in (START + 100, None))
    assert (first, second) == (START + 5, START + 785)
    assert len(site.store.jobs_named("4100")) == 2


def test_backlogs_that_come_node_by_node_make_one_timeline(site):
    nodes, backlogs = job_nodes(), [[], [], [], []]
    for step in range(1, 61):
        send(nodes, 0.86 if step <= 30 else 0.24)
        for node, backlog in zip(nodes, backlogs, strict=True):
            backlog.append(node.report(START + 5 * step) | {"age_seconds": 300 - 5 * step})
    site.now += 300
    for backlog in backlogs:
        site.take(backlog)
    [fall] = [own for own in site.why().timeline if own.summary.startswith("Sending")]
    assert (fall.summary, abs(fall.since - START - 150) <= 10) == ("Sending fell from 43 to 12 GB/s a GPU", True)


def test_a_week_fits_in_a_bounded_timeline_that_keeps_the_time_of_a_short_dip():
    record, noise, dip = JobRecord(id="1", since=0, last_seen=0), random.Random(1), range(200_000, 200_300)
    for at in range(10, 7 * 86400, 10):
        segment = segment_at(record.segments, at, 10)
        segment.seconds += 10
        segment.sent_bytes += 10 * noise.gauss(12e9 if at - 5 in dip else 43e9, 1e9)
    slow = [own for own in record.segments if own.bytes_per_s < 20e9]
    assert (slow[0].since, slow[-1].until, len(record.segments) <= MAX_SEGMENTS) == (dip.start, dip.stop, True)
    assert len(store.JobRow.of(record).body) < 12_000


def test_old_jobs_are_pruned_by_age_and_by_count(site, monkeypatch):
    records = [JobRecord(id=str(n), since=n, last_seen=n + 1, has_ended=n > 0) for n in range(9)]
    site.store.write({}, [], {}, map(store.JobRow.of, records))
    for most, kept in ((100, "045678"), (2, "078")):
        monkeypatch.setattr(store, "MAX_ENDED_JOBS", most)
        site.store.prune(5)
        assert "".join(own.id for own in records if site.store.jobs_named(own.id)) == kept


def test_the_command_the_route_and_the_metrics(tmp_path):
    job = 'team/a "b" \x1b[31m'
    with Stepped(tmp_path) as served:
        served.run(job_nodes(job=job), 30)
        done = run(NETMON, "why", job, "--strict", "--collector", served.url)
        assert (done.returncode, done.stdout[:7], "43 GB/s a GPU" in done.stdout) == (0, "HEALTHY", True)
        assert "\x1b" not in done.stdout
        done = run(NETMON, "why", "--nodes", "gpu[01-02]", "--json", "--collector", served.url)
        assert json.loads(done.stdout)["job"] == job
        for query in ("", "?job=1&nodes=a", "?job=1&since=2&until=1", "?nodes=a[", "?job=1&since=nan"):
            assert served.get(f"/api/v1/why{query}").status_code in (400, 422)
        assert 'verdict="healthy",cause=""} 1' in served.get("/metrics").text
        assert 'per="gpu"} 43000000000' in served.get("/metrics").text
