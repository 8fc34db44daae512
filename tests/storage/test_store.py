"""The store across releases, across time, and damaged. The files in version1/ are frozen: never edit them."""

import contextlib
import json
import sqlite3
import subprocess
import sys

import msgspec
import pytest

from netmon.base.errors import NetmonError
from netmon.collector import saver
from netmon.collector.steady_clock import SteadyClock
from netmon.engine.health import health_of
from netmon.engine.replay import replay
from netmon.model.history import HistoryFilter
from netmon.model.report import Report
from netmon.storage import store
from netmon.storage.recording import read_recordings
from tests.collector.stepped import Stepped
from tests.collector.two_switches import LEAF, Sweeper
from tests.fleet import START, Node
from tests.needs import ROOT

VERSION_1 = ROOT / "tests/compat/version1"
DAY = 86400


def execute(folder, script):
    with contextlib.closing(sqlite3.connect(folder / "netmon.db")) as db:
        db.executescript(script)


def dump(folder):
    with contextlib.closing(sqlite3.connect(folder / "netmon.db")) as db:
        return db.execute("PRAGMA user_version").fetchone()[0], list(db.iterdump())


def step(*statements):
    return lambda db: [db.execute(statement) for statement in statements]


@pytest.fixture
def old(tmp_path):
    execute(tmp_path, (VERSION_1 / "store.sql").read_text())
    return tmp_path


def test_a_store_of_schema_1_still_opens(old):
    with Stepped(old, now=START + 60) as served:
        health = served.get("/health/fabric").json()
        assert [(f["links"][0]["from"], f["since"]) for f in health["findings"]] == [("leaf1/3", START + 45)]
        assert [health["coverage"][what] for what in ("nodes", "topology", "routes")] == [2, True, True]
        history = [(e["finding"]["kind"], e["until"]) for e in served.get("/api/v1/history").json()]
        assert history == [("link_down", None), ("node_stale", START + 45)]
        [probe] = served.get("/api/v1/probes").json()
        assert (probe["request"]["nodes"], probe["result"]["runs"][0]["wire_gbytes_per_s"]) == (["gpu01", "gpu02"], 45)
        assert [silence["reason"] for silence in served.get("/api/v1/silences").json()] == ["recabling"]
        assert list(served.collector.engine.state.sweepers) == [("sm", "default")]


def test_a_recording_of_version_1_still_replays():
    health = health_of(*replay(read_recordings([VERSION_1 / "recording"])))
    assert [(f.kind, f.links[0].label) for f in health.findings] == [("link_down", "leaf1/3 -> spine1/1")]
    assert (health.coverage.nodes, health.coverage.switch_ports, health.coverage.routes) == (2, 3, True)


def test_a_report_from_the_first_agent_is_still_understood_in_full(tmp_path):
    report = json.loads((VERSION_1 / "report.json").read_text())
    with Stepped(tmp_path, per_nvlink_metrics=True) as served:
        assert served.post([report]).json() == {"accepted": 1, "refused": [], "work": []}
        assert served.get("/health/fabric").json()["coverage"]["gpus"] == len(report["gpus"])
    assert json.loads(msgspec.json.encode(msgspec.convert(report, Report))) == report


def test_migrations_run_once_in_order_and_keep_the_data(old, monkeypatch):
    known = len(store.MIGRATIONS)
    later = ["ALTER TABLE nodes ADD COLUMN starts DEFAULT 0", "UPDATE nodes SET starts = starts + 1"]
    monkeypatch.setattr(store, "MIGRATIONS", [*store.MIGRATIONS, *(step(statement) for statement in later)])
    for _ in range(2):
        store.Store(old).close()
    with contextlib.closing(sqlite3.connect(old / "netmon.db")) as db:
        assert sorted(db.execute("SELECT name, starts FROM nodes")) == [("gpu01", 1), ("gpu02", 1)]
    assert dump(old)[0] == known + 2


def test_a_migration_that_fails_changes_nothing(old, monkeypatch):
    store.Store(old).close()
    before = dump(old)
    monkeypatch.setattr(
        store, "MIGRATIONS", [*store.MIGRATIONS, step("DELETE FROM nodes", "DELETE FROM no_such_table")]
    )
    with pytest.raises(NetmonError, match="no_such_table"):
        store.Store(old)
    assert dump(old) == before


def test_a_collector_that_dies_within_the_migration_to_schema_2_leaves_schema_1_whole(old):
    before = dump(old)
    program = (
        "import os, pathlib, sys; from netmon.storage import migrations, store; "
        "migrations.parse_routes = lambda _: os._exit(9); store.Store(pathlib.Path(sys.argv[1]))"
    )
    assert subprocess.run([sys.executable, "-c", program, old]).returncode == 9  # The old rows were deleted by then.
    assert (dump(old), before[0]) == (before, 1)
    with contextlib.closing(store.Store(old)) as opened:
        assert (list(opened.table("topologies")), list(opened.table("routes"))) == (["default"], [LEAF])
        assert not {"topology", "routes"} & opened.table("documents").keys()


def test_the_history_is_read_in_order_from_an_index(old):
    with contextlib.closing(store.Store(old)) as opened:
        opened._db.set_trace_callback((queries := []).append)
        opened.history_page(HistoryFilter(until=START))
        plan = str(opened._db.execute(f"EXPLAIN QUERY PLAN {queries[0]}").fetchall())
    assert ("findings_by_start" in plan, "TEMP B-TREE" in plan) == (True, False)


def test_a_newer_store_is_refused_untouched(old):
    execute(old, f"PRAGMA user_version = {len(store.MIGRATIONS) + 1}")
    before = (old / "netmon.db").read_bytes()
    with pytest.raises(NetmonError, match="a newer netmon wrote it"):
        store.Store(old)
    assert (old / "netmon.db").read_bytes() == before


@pytest.mark.parametrize("table", ["findings", "probes", "nodes", "documents"])
@pytest.mark.parametrize("body", ["x'ff00'", "'{\"id\": '", "7"])
def test_a_damaged_row_is_named_at_the_start(old, table, body):
    execute(old, f"UPDATE {table} SET body = {body}")
    with pytest.raises(NetmonError, match=r"netmon\.db is damaged.*Restore a copy"):
        Stepped(old)


def test_damage_while_it_runs_costs_the_history_but_not_the_monitoring(old):
    with Stepped(old, now=START + 60) as served:
        execute(old, "UPDATE findings SET body = '{'; DROP TABLE probes")
        for route in ("history", "probes", "probes/x"):
            reply = served.get(f"/api/v1/{route}")
            assert (reply.status_code, "netmon.db" in reply.json()["detail"]) == (503, True)
        node = Node("gpu01", ports=1, state="DOWN")
        assert served.run([node], 10)["status"] == "critical"


def test_a_store_that_cannot_be_written_holds_only_the_newest_changes(old, monkeypatch):
    monkeypatch.setattr(saver, "_MAX_UNSAVED_ROWS", 2)
    with Stepped(old, now=START + 60) as served:
        execute(old, "CREATE TRIGGER no_room BEFORE INSERT ON findings BEGIN SELECT RAISE(FAIL, 'full'); END")
        for name in ("gpu07", "gpu08", "gpu09"):
            served.run([Node(name, ports=1, state="DOWN", role="compute")], 40)
        served.get("/api/v1/history")
        assert (bool(served.collector.saver.error), len(served.collector.saver._episodes)) == (True, 2)


@pytest.mark.parametrize("is_writable", [True, False])
def test_a_retracted_finding_leaves_the_history(old, is_writable):
    with Stepped(old, now=START + 60) as served:
        if not is_writable:
            execute(old, "CREATE TRIGGER no_room BEFORE DELETE ON findings BEGIN SELECT RAISE(FAIL, 'full'); END")
        rows = [e["finding"] for e in served.get("/api/v1/history").json()]
        served.collector.engine.ledger.retracted |= {(finding["id"], finding["since"]) for finding in rows}
        assert [e["finding"]["kind"] for e in served.get("/api/v1/history").json()] == ["link_down"]  # It is open.
        if not is_writable:
            execute(old, "DROP TRIGGER no_room")
    with contextlib.closing(store.Store(old)) as opened:
        assert [episode.finding.kind for episode in opened.history_page(HistoryFilter())[0]] == ["link_down"]


def test_retention_drops_what_ended_long_ago_and_keeps_what_is_open(old):
    for days, kinds, probes in ((2, ["link_down", "node_stale"], 1), (4, ["coverage_lost", "link_down"], 0)):
        with Stepped(old, now=START + days * DAY, history_days=3) as served:
            served.request("POST", "/tick")
            assert [e["finding"]["kind"] for e in served.get("/api/v1/history").json()] == kinds
            assert len(served.get("/api/v1/probes").json()) == probes


def test_a_restart_is_not_healthy_until_the_sweeper_is_back_or_forgotten(tmp_path):
    node = Node()
    with Stepped(tmp_path) as served:
        assert served.run([node, Sweeper()], 10)["status"] == "healthy"
    with Stepped(tmp_path, now=START + 600) as served:
        assert served.run([node], 10)["summary"] == "Waiting to hear from the sweeper on sm again"
        assert served.run([node], 30)["status"] == "degraded"
    with Stepped(tmp_path, now=START + 700) as served:
        assert served.run([node], 5)["status"] == "degraded"
        assert served.request("DELETE", "/api/v1/roster?name=sm").status_code == 200
        assert served.run([node], 5)["status"] == "healthy"


def test_a_node_that_was_stale_stays_so_across_a_restart(tmp_path):
    nodes = [Node("gpu01"), Node("gpu02")]
    with Stepped(tmp_path) as served:
        served.run(nodes, 10)
        [before] = served.run(nodes[:1], 35)["findings"]
    with Stepped(tmp_path, now=served.now) as served:
        assert [(f["id"], f["since"]) for f in served.run(nodes[:1], 5)["findings"]] == [
            (before["id"], before["since"])
        ]


@pytest.mark.parametrize("step_seconds", [-600, 600])
def test_the_collectors_clock_makes_up_a_step_slowly(step_seconds):
    elapsed, wall = 0, START
    clock = SteadyClock(lambda: wall + elapsed, lambda: elapsed)
    wall, elapsed = wall + step_seconds, 10
    assert clock() == pytest.approx(START + 10, abs=0.51)
    elapsed = 20 * 600
    assert clock() == pytest.approx(wall + elapsed, abs=0.01)
