"""Reports that come late, after a partition or an outage of the collector."""

import json
import threading

import pytest

from netmon.collector import backlog, hindsight, service
from netmon.collector.worker import WorkerError
from netmon.model.health import Episode, Finding, Link
from netmon.model.thresholds import Thresholds
from tests.collector.stepped import Stepped
from tests.collector.subnets import Subnet
from tests.fleet import START, Node

pytestmark = pytest.mark.usefixtures("inline_workers")


@pytest.fixture(params=["small", pytest.param("large", marks=pytest.mark.lab)])
def size(request, monkeypatch):
    monkeypatch.setattr(service, "_SMALL_NODES", 64 if request.param == "small" else -1)


def rows(served):
    """Returns the kind, start and end of each fault in the history."""
    found = [(e["finding"], e["until"]) for e in served.get("/api/v1/history").json()]
    faults = [(f, until) for f, until in found if f["kind"] != "node_stale" and f["id"] != "coverage_lost:collector"]
    return sorted((f["kind"], round(f["since"] - START), until and round(until - START)) for f, until in faults)


def deliver(served, reports, batch=64):
    """Each sender delivers all that it has in turn. Returns the kinds that were findings meanwhile."""
    kinds = set()
    for name in dict.fromkeys(report["node"] for report in reports):
        own = [report | {"age_seconds": served.now - report["time"]} for report in reports if report["node"] == name]
        for start in range(0, len(own), batch):
            assert served.post(own[start : start + batch]).json()["refused"] == []
            served.request("POST", "/tick")
            kinds |= {finding["kind"] for finding in served.get("/health/fabric").json()["findings"]}
    return kinds - {"node_stale"}


def stalls(nodes, first, last, spell):
    """Returns the nodes' reports from one time to another. They are blocked during the spell."""
    reports = []
    for second in range(first, last + 1, 5):
        for node in nodes:
            node.set_load(send=0.3, wait=0.7 * (spell[0] < second <= spell[1]))
            reports.append(node.report(START + second))
    return reports


def play(served, reports):
    for served.now in sorted({report["time"] for report in reports}):
        served.post([report for report in reports if report["time"] == served.now]).raise_for_status()
        served.request("POST", "/tick")


@pytest.fixture
def nodes():
    return [Node(f"gpu{number:02}", ports=2, role="compute") for number in range(3)]


@pytest.mark.usefixtures("size")
@pytest.mark.parametrize(
    ("spell", "until"),
    [
        ((60, 120), 120),
        pytest.param((0, 120), 120, marks=pytest.mark.lab),
        pytest.param((60, 999), None, marks=pytest.mark.lab),
    ],
    ids=["within it", "from before it", "until after it"],
)
def test_congestion_in_a_partition_is_one_row_with_its_true_times(served, nodes, spell, until):
    play(served, stalls(nodes, 0, 25, spell))
    served.now = START + 300
    assert deliver(served, stalls(nodes, 30, 300, spell)) == (set() if until else {"congestion"})
    assert [row[:2] for row in rows(served)] == [("congestion", spell[0])]
    play(served, stalls(nodes, 305, 345, spell))
    assert rows(served) == [("congestion", spell[0], until)]
    assert list(served.collector.saver.store.path.parent.glob("*.spool")) == []


@pytest.mark.lab
@pytest.mark.usefixtures("size")
def test_a_root_of_congestion_is_named_from_late_hosts_and_live_sweeps(served):
    subnet, late = Subnet(), []
    subnet.push(served)
    for second in range(10, 301, 10):
        served.now = START + second
        if second == 70:
            cause = subnet.cluster.plant("incast")
        if second == 160:
            subnet.cluster.lift("incast")
        *hosts, sweep = subnet.reports(served.now, 10)
        late += hosts if second > 20 else []
        play(served, [sweep] if second > 20 else [*hosts, sweep])
    deliver(served, late)
    [found] = [
        e["finding"]
        for e in served.get("/api/v1/history").json()
        if e["finding"]["kind"] != "node_stale" and e["finding"]["severity"] != "info"
    ]
    assert (found["kind"], cause.names(found["links"][0]["from"], found["links"][0]["to"])) == ("incast", True)
    assert (abs(found["since"] - START - 60) <= 10, abs(found["last_seen"] - START - 150) <= 10) == (True, True)
    assert found["jobs"] == ["4100"]


@pytest.mark.lab
@pytest.mark.usefixtures("size")
def test_a_leaf_that_died_while_the_collector_was_down_is_one_row_and_no_page(tmp_path):
    subnet, late = Subnet(), []

    def readings(second):
        hosts = subnet.reports(START + second, 10)[:-1]
        for port in (port for host in hosts[:2] for port in host["ports"] if 60 <= second <= 120):
            port["state"] = "DOWN"
        return hosts

    with Stepped(tmp_path) as served:
        subnet.push(served)
        play(served, readings(10) + readings(20))
    for second in range(30, 241, 10):
        late += readings(second)
    with Stepped(tmp_path, now=START + 240) as served:
        assert deliver(served, late, batch=8) == set()
        assert [row for row in rows(served) if row[0] != "coverage_lost"] == [("switch_down", 60, 120)]


def test_a_fault_that_outlasts_its_backlog_is_a_finding_at_once(served, nodes):
    nodes[0].ports[0]["state"], served.now = "DOWN", START + 100
    assert deliver(served, stalls(nodes[:1], 0, 100, (0, 0))) == {"link_down"}
    assert rows(served) == [("link_down", 0, None)]


def test_a_clean_backlog_is_not_replayed(served, nodes, monkeypatch):
    monkeypatch.setattr(hindsight, "replay_spool", None)
    served.now = START + 100
    deliver(served, stalls(nodes, 0, 100, (0, 0)))
    assert (rows(served), list(served.collector.saver.store.path.parent.glob("*.spool"))) == ([], [])


@pytest.mark.lab
def test_reports_that_never_stop_coming_do_not_hold_up_a_tick(served, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(service, "_LONGEST_TICK_SECONDS", 0.01)
        patch.setattr(served.collector.engine, "step", lambda _: True)
        patch.setattr(served.collector.backlog, "tick", (reached := threading.Event()).set)
        assert reached.wait(60)


def test_the_replays_account_of_a_link_replaces_a_first_guess_but_not_an_earlier_fault():
    def row(kind, since, until):
        times, links = {"since": since, "last_seen": until}, [Link(from_="leaf0/4", to="gpu04/mlx5_0/1")]
        finding = Finding(id="c", kind=kind, severity="warning", links=links, summary="", next_step="", **times)
        return Episode(finding=finding, until=until)

    replayed = row("slow_receiver", 180, 340)
    revision = hindsight.revise([row("incast", 20, 60), row("incast", 183, 203)], [replayed], 500, Thresholds())
    assert revision.rows == {("c", 180): replayed, ("c", 183): None}


def fail(*_):
    raise WorkerError("it died")


@pytest.mark.lab
@pytest.mark.parametrize("reason", ["did not fit in backlog_megabytes", "it died", "has not finished"])
def test_the_history_says_when_a_backlog_was_not_judged_in_full(tmp_path, nodes, monkeypatch, reason):
    monkeypatch.setattr(hindsight, "replay_spool", fail)
    monkeypatch.setattr(backlog, "_MAX_EARLY_JUDGEMENTS", int(reason != "has not finished"))
    with Stepped(tmp_path, now=START + 200, backlog_megabytes=0 if "fit" in reason else 9) as served:
        deliver(served, stalls(nodes[:1], 0, 200, (20, 80)))
        assert rows(served) == [("coverage_lost", 0, 170)]
        assert reason in json.dumps(served.get("/api/v1/history").json())


@pytest.mark.lab
def test_a_backlog_is_judged_before_the_collector_stops(tmp_path, nodes):
    with Stepped(tmp_path, now=START + 200) as served:
        deliver(served, stalls(nodes[:1], 0, 200, (20, 80)))
    with Stepped(tmp_path, now=START + 200) as served:
        assert rows(served) == [("congestion", 20, 80)]
