"""The first release's own commands, installed from the history, against today's collector."""

import json
import shutil
import sys
import time

import httpx
import pytest

from netmon.sim import Cluster
from tests.agent.fake_sysfs import write
from tests.compat.tour import PORTS_ONLY, SHORT_WAITS, as_json, make_sysfs
from tests.lab.processes import Processes, run, wait_for
from tests.needs import NETMON, ROOT, need, need_programs

pytestmark = pytest.mark.lab
RELEASE = "a90fb95"


def must(*command, status=0, **options):
    done = run(*command, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Returns the folder of the first release's commands."""
    need_programs("git")
    folder = tmp_path_factory.mktemp("released")
    source = folder / "netmon.tar.gz"
    archived = run("git", "archive", "--prefix=netmon/", "--output", source, RELEASE, cwd=ROOT)
    need(archived.returncode == 0, f"the commit {RELEASE} in the history (git fetch --unshallow)")
    must(sys.executable, "-m", "venv", folder / "env")
    must(folder / "env/bin/pip", "install", "-q", source)
    assert must(folder / "env/bin/netmon", "--version") == "0.1.0\n"
    yield folder / "env/bin"
    shutil.rmtree(folder)


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NETMON_TOKEN", "a-token-0123456789")
    (tmp_path / "collector.toml").write_text(SHORT_WAITS)
    (tmp_path / "agent.toml").write_text(PORTS_ONLY)
    with Processes(tmp_path) as processes:
        processes.url = processes.collector("--config", "collector.toml").url
        monkeypatch.setenv("NETMON_COLLECTOR", processes.url)
        headers = {"Authorization": "Bearer a-token-0123456789"}
        with httpx.Client(base_url=processes.url, headers=headers, trust_env=False, timeout=60) as processes.http:
            yield processes


def links_of(findings, kind):
    return [(link["from"], link["to"]) for finding in findings if finding["kind"] == kind for link in finding["links"]]


def plant_congestion(site, cluster):
    """Returns the link at fault, and writes the topology and the routes."""
    [link] = cluster.plant("route_imbalance").links
    cluster.start_job(cluster.nodes[:4])
    (site.folder / "topology.txt").write_text(cluster.topology_text())
    (site.folder / "routes.txt").write_text(cluster.routes_text())
    return link


def feed_until_named(site, cluster, link):
    def is_named():
        site.http.post("/api/v1/reports", json=as_json(cluster.advance(1, time.time()))).raise_for_status()
        time.sleep(0.2)
        return link in links_of(site.http.get("/health/fabric").json()["findings"], "route_imbalance")

    wait_for(is_named, "the congested link")


def test_its_agent_reports_and_its_status_and_history_show_a_port_that_went_down(released, site):
    ports = make_sysfs(site.folder / "sys")
    agent = site.agent("n1", site.url, "--sysfs-root", "sys", program=released / "netmon-agent")

    def health(status):
        return wait_for(lambda: site.http.get("/health/fabric").json()["status"] == status, status)

    health("healthy")
    assert json.loads(must(released / "netmon", "status", "--json"))["coverage"]["host_ports"] == 2
    write(ports[1], {"state": "1: DOWN", "phys_state": "2: Polling"})
    health("critical")
    assert "n1/mlx5_1/1" in must(released / "netmon", "status", "--nodes", "n1", status=2)
    wait_for(lambda: site.http.get("/api/v1/history").json(), "a history row")
    rows = json.loads(must(released / "netmon", "history", "--json"))
    assert links_of([row["finding"] for row in rows], "link_down") == [("n1/mlx5_1/1", None)]
    assert site.stop(agent) == 0
    assert 'netmon_reports_total{outcome="refused"} 0' in site.http.get("/metrics").text


def test_it_pushes_a_topology_checks_a_node_and_records_the_congestion(released, site):
    link = plant_congestion(site, cluster := Cluster())
    must(released / "netmon", "topology", "topology.txt", "--routes", "routes.txt", "--push")
    feed_until_named(site, cluster, link)
    health = json.loads(must(released / "netmon", "status", "--json", status=1))
    assert link in links_of(health["findings"], "route_imbalance")

    make_sysfs(site.folder / "sys")
    check = [released / "netmon-agent", "check", "--collector", site.url, "--node", "gpu01", "--format", "json"]
    check += ["--sysfs-root", "sys", "--state-dir", "state", "--config", "agent.toml"]
    # The check gives the collector only 0.3 s, which a busy machine may miss.
    wait_for(lambda: link in links_of(json.loads(run(*check).stdout)["findings"], "route_imbalance"), "its advice")

    must(released / "netmon", "record", "recording")
    for program in (released / "netmon", NETMON):
        health = json.loads(must(program, "replay", "recording", "--json"))
        assert link in links_of(health["findings"], "route_imbalance")


def test_it_starts_lists_and_ends_a_silence(released, site):
    cluster = Cluster()
    site.http.put("/api/v1/topology", content=cluster.topology_text()).raise_for_status()
    site.http.post("/api/v1/reports", json=as_json(cluster.advance(1, time.time()))).raise_for_status()
    wait_for(lambda: site.http.get("/health/fabric").json()["coverage"]["nodes"] == 16, "the nodes")
    silence = [released / "netmon", "silence", "--json"]
    [made] = json.loads(must(*silence, "--nodes", "gpu01", "--link", "leaf1/33", "--for", "1h", "--reason", "work"))
    assert (made["nodes"], made["links"], made["reason"]) == (["gpu01"], ["leaf1/33"], "work")
    assert json.loads(must(*silence, "--end", made["id"])) == []
