"""The collector's own outages, and a store that cannot be written."""

import contextlib
import sqlite3

import pytest

from netmon.collector import service
from tests.collector.stepped import Stepped
from tests.collector.two_switches import ROUTES, TOPOLOGY, Sweeper
from tests.fleet import START, Node

pytestmark = pytest.mark.usefixtures("inline_workers")


def rows(served, kind):
    found = [(e["finding"], e["until"]) for e in served.get("/api/v1/history").json()]
    return [(f["since"] - START, until and until - START) for f, until in found if f["kind"] == kind]


def as_after_a_kill(folder, copy):
    copy.mkdir()
    with contextlib.closing(sqlite3.connect(folder / "netmon.db")) as db:
        db.execute("VACUUM INTO ?", (str(copy / "netmon.db"),))
    return copy


@pytest.mark.parametrize("cause", [pytest.param("stopped", marks=pytest.mark.lab), "died"])
def test_a_restart_is_a_row_and_adds_nothing_to_a_fault(tmp_path, cause):
    node, folder = Node(role="compute"), tmp_path / "data"
    with Stepped(folder) as served:
        served.run([node], 10)
        node.ports[0]["state"] = "DOWN"
        served.run([node], 40)
        killed = as_after_a_kill(folder, tmp_path / "killed")
    node.ports[0]["state"] = "ACTIVE"
    with Stepped(killed if cause == "died" else folder, now=START + 650) as served:
        health = served.get("/health/fabric").json()
        assert [finding["last_seen"] for finding in health["findings"]] == [START + 50]
        assert served.collector.engine.state.nodes["gpu01"].seen_at == START + 50
        assert served.run([node], 75)["status"] == "healthy"
        assert (rows(served, "link_down"), rows(served, "coverage_lost")) == ([(15, 50)], [(50, 650)])
        outage = served.get("/api/v1/history").json()[0]["finding"]
        assert (outage["severity"], outage["evidence"]) == ("info", {"cause": cause})


def test_an_outage_does_not_count_as_a_nodes_silence(tmp_path):
    nodes = [Node("gpu01", ports=1), Node("gpu02", ports=1), Node("gpu03", ports=1)]
    with Stepped(tmp_path) as served:
        served.run(nodes, 5)
        served.run(nodes[1:], 35)
    with Stepped(tmp_path, now=START + 600) as served:
        served.run(nodes[:2], 35)
        assert rows(served, "node_stale") == [(600, None), (5, 40)]


def test_a_freeze_is_a_row_and_only_a_sender_that_stays_away_is_stale(tmp_path, monkeypatch):
    nodes, uptime = [Node("gpu01"), Node("gpu02")], [0.0]
    monkeypatch.setattr(service, "since_boot", lambda: uptime[0])
    monkeypatch.setattr(service, "_TICK_SECONDS", 1000)
    with Stepped(tmp_path) as served:
        served.run([*nodes, Sweeper()], 10)
        served.now, uptime[0] = served.now + 300, 300
        health = served.get("/health/fabric").json()
        assert (health["status"], health["findings"]) == ("unknown", [])
        assert rows(served, "coverage_lost") == [(10, 310)]
        assert [finding["nodes"] for finding in served.run([nodes[0], Sweeper()], 35)["findings"]] == [["gpu02"]]


def test_what_cannot_be_stored_is_not_acknowledged_as_stored(served):
    def execute(statement):
        served.collector.saver._thread.submit(served.collector.saver.store._db.execute, statement).result()

    served.run([Node("gpu01"), Node("gpu02")], 5)
    execute("PRAGMA query_only = ON")
    for what, text in (("topology", TOPOLOGY), ("routes", ROUTES)):
        reply = served.request("PUT", f"/api/v1/{what}", content=text)
        assert (reply.status_code, "kept only in memory" in reply.json()["remark"]) == (202, True)
    pushed = served.post({"verdict": "healthy", "summary": ""}, "/api/v1/runs")
    forgotten = served.request("DELETE", "/api/v1/roster?name=gpu02")
    for reply, outcome in ((pushed, "kept only in memory"), (forgotten, "gpu02 was not forgotten")):
        assert (reply.status_code, outcome in reply.json()["detail"]) == (503, True)
    for query in ("", "?nodes=gpu01"):
        assert "cannot write to its database" in served.get(f"/health/fabric{query}").json()["blind_spots"][0]
    coverage = served.get("/health/fabric").json()["coverage"]
    assert (coverage["nodes"], coverage["topology"], coverage["routes"]) == (2, True, True)

    execute("PRAGMA query_only = OFF")
    assert served.request("DELETE", "/api/v1/roster?name=gpu02").status_code == 200
    assert "database" not in served.get("/health/fabric").text
    assert list(served.collector.saver.store.table("topologies")) == ["default"]


def test_a_restart_brings_back_a_finding_as_it_last_was_and_its_row_keeps_the_worst(tmp_path):
    nodes = [Node(f"gpu0{number}", ports=2) for number in range(3)]
    with Stepped(tmp_path) as served:
        served.run(nodes, 5)
        for node in nodes:
            node.ports[0]["state"] = "DOWN"
        served.run(nodes, 10)
        nodes[0].ports[0]["state"] = "ACTIVE"
        served.run(nodes, 5)
    with Stepped(tmp_path, now=START + 25) as served:
        [finding], history = served.get("/health/fabric").json()["findings"], served.get("/api/v1/history").json()
        assert finding["nodes"] == ["gpu01", "gpu02"]
        assert [len(row["finding"]["nodes"]) for row in history if row["until"] is None] == [3]
