"""A store, a recording and a check's state file, all written by the first release, open whole."""

import contextlib
import hashlib
import json
import re
import sqlite3
import tarfile
import time

import httpx
import pytest

from netmon.sim import Cluster
from tests.compat.commands import call
from tests.compat.facts import HERE
from tests.compat.tour import PORTS_ONLY, as_json, make_sysfs
from tests.lab.processes import Processes, wait_for

DEMO = HERE / "version1/demo"
ANSWERS = json.loads((DEMO / "answers.json").read_text())
SHIFT_SECONDS = int(time.time()) - ANSWERS["stopped_at"]


def as_if_just_written(text):
    """Moves every timestamp to the present. Otherwise the silences would have expired, and the rest been pruned."""

    def shifted(match):
        is_a_time = abs(int(match[0]) - ANSWERS["stopped_at"]) < 2 * 86400
        return str(int(match[0]) + SHIFT_SECONDS * is_a_time)

    return re.sub(r"(?<![\w.])\d{10}(?=\.\d)", shifted, text)


def answered(name):
    return json.loads(as_if_just_written(json.dumps(ANSWERS[name])))


def holds(new, old):
    """True if `new` is `old`, perhaps with more fields. A finding's id and the keys of its evidence may change."""
    if isinstance(old, dict) and isinstance(new, dict):
        free = ("id", "evidence") if "next_step" in old else ()
        return all(key in new and holds(new[key], value) for key, value in old.items() if key not in free)
    if isinstance(old, list) and isinstance(new, list):
        return len(new) == len(old) and all(map(holds, new, old))
    if isinstance(old, float) and isinstance(new, int | float):
        return abs(new - old) < 1e-3
    return new == old


def absent(new, old):
    assert old
    return [item for item in old if not any(holds(candidate, item) for candidate in new)]


def blame(finding):
    cables = [sorted(map(str, (link["from"], link["to"]))) for link in finding["links"]]
    return finding["kind"], cables, finding["nodes"]


def faults(findings):
    return [blame(finding) for finding in findings if finding["severity"] != "info"]


def lines(text):
    return sorted(text.splitlines())


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recording")
    with tarfile.open(DEMO / "recording.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (folder / member.name.rpartition("/")[2]).write_bytes(archive.extractfile(member).read())
    return folder


@contextlib.contextmanager
def serving(folder, starts=1, change=""):
    """Yields a client of a collector that has opened the store `starts` times, after the SQL in `change`."""
    (folder / "data").mkdir()
    with contextlib.closing(sqlite3.connect(folder / "data/netmon.db")) as store:
        store.executescript(as_if_just_written((DEMO / "store.sql").read_text()) + change)
    (folder / "collector.toml").write_text("[thresholds]\nstate_seconds = 1\nstale_seconds = 3600\n")
    with Processes(folder) as processes:
        for start in range(1, starts + 1):
            collector = processes.collector("--config", folder / "collector.toml")
            with httpx.Client(base_url=collector.url, trust_env=False, timeout=60) as http:
                http.get("/healthz").raise_for_status()
                if start == starts:
                    yield http
            assert processes.stop(collector) == 0


@pytest.fixture(scope="module", params=[1, 2], ids=["first start", "second start"])
def http(request, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("store"), request.param) as client:
        yield client


def test_every_history_row_comes_back(http):
    rows, old = http.get("/api/v1/history?limit=10000").json(), answered("history")
    assert not absent(rows, [row for row in old if row["until"]])
    for row in rows + old:  # an open finding's wording and figures move on
        row["finding"] = {"blame": blame(row["finding"]), "since": row["finding"]["since"]}
    assert not absent(rows, old)


def test_open_findings_stay_open(http):
    expected = faults(row["finding"] for row in ANSWERS["history"] if row["until"] is None)
    wait_for(lambda: not absent(faults(http.get("/health/fabric").json()["findings"]), expected), expected)


@pytest.mark.parametrize("name", ["probes", "silences"])
def test_every_one_comes_back_of(http, name):
    assert not absent(http.get(f"/api/v1/{name}").json(), answered(name))


def test_the_topology_the_routes_and_every_node_come_back(http, recording):
    known, context = http.get("/api/v1/recording").json(), json.loads((recording / "context.json").read_text())
    assert known["topology"] == (recording / "topology.txt").read_text()
    assert lines(known["routes"]) == lines((recording / "routes.txt").read_text())
    nodes = {node["name"]: node for node in known["context"]["nodes"]}
    for old in context["nodes"]:
        assert not absent(nodes[old["name"]]["ports"], old["ports"])
        assert nodes[old["name"]]["best_nvlinks"] == old["best_nvlinks"]


def test_the_sweeper_is_still_known(tmp_path):
    [sweeper] = [report["node"] for report in as_json(Cluster().advance(1, 1.0)) if report.get("switch_ports")]
    with serving(tmp_path) as http:
        assert [http.delete("/api/v1/roster", params={"name": sweeper}).status_code for _ in range(2)] == [200, 404]


def test_the_lost_cable_the_vanished_port_and_the_lost_nvlink_are_found_again(tmp_path):
    """The stored findings are deleted first, so only what the store knows of the fabric can name them."""
    open_ones = [row["finding"] for row in ANSWERS["history"] if row["until"] is None]
    expected = [blame(finding) for finding in open_ones if finding["kind"] in ("link_down", "nvlink_down")]
    assert len(expected) == 3
    cluster = Cluster()
    cluster.plant("link_down")
    with serving(tmp_path, change="DELETE FROM findings;") as http:

        def all_are_named():
            reports = as_json(cluster.advance(1, time.time()))
            del reports[8]["ports"][3]
            reports[9]["gpus"][2]["nvlinks"]["states"][5] = 0
            http.post("/api/v1/reports", json=reports).raise_for_status()
            time.sleep(0.2)
            return not absent(faults(http.get("/health/fabric").json()["findings"]), expected)

        wait_for(all_are_named, expected)


def test_the_recording_gives_the_same_answer(recording):
    done = call("netmon replay --json", recording)
    assert done.returncode == 0, done.stderr
    health, old = json.loads(done.stdout), ANSWERS["replay"]
    assert holds(health, {key: old[key] for key in ("status", "as_of", "simulated", "coverage")})
    assert not absent(faults(health["findings"]), faults(old["findings"]))


@pytest.mark.parametrize(("remembers", "exit_status", "named"), [(True, 2, ["gpu01/mlx5_3/1"]), (False, 0, [])])
def test_the_check_misses_a_port_that_only_the_state_file_knows(tmp_path, remembers, exit_status, named):
    make_sysfs(root := tmp_path.resolve() / "sys", adapters=3)
    (tmp_path / "agent.toml").write_text(PORTS_ONLY)
    if remembers:
        name = f"check-gpu01-{hashlib.sha256(bytes(root)).hexdigest()[:12]}.json"
        (tmp_path / name).write_text(as_if_just_written((DEMO / "check-state.json").read_text()))
    line = "netmon-agent check --node gpu01 --format json --sysfs-root sys --state-dir . --config agent.toml"
    done = call(line, cwd=tmp_path)
    down = [finding for finding in json.loads(done.stdout)["findings"] if finding["kind"] == "link_down"]
    assert (done.returncode, [link["from"] for finding in down for link in finding["links"]]) == (exit_status, named)
