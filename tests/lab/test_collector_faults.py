"""What goes wrong around a collector, with real processes. Only the adapters and the switches are made up."""

import contextlib
import json
import os
import resource
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx
import pytest

from tests.agent.fake_sysfs import write
from tests.collector.two_switches import ROUTES, TOPOLOGY, Sweeper
from tests.fleet import Node
from tests.lab.processes import run, wait_for
from tests.lab.relay import Relay
from tests.lab.site import Site, serious
from tests.needs import NETMON, need, need_programs, need_root

RESULT = {"verdict": "healthy", "summary": "The rate holds"}
SENT = 'netmon_port_transmit_bytes_total{node="gpu01",device="mlx5_0"'


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as started:
        yield started


def set_state(site, node, state):
    write(site.sysfs(node) / "class/infiniband/mlx5_0/ports/1", {"state": state})


def sweep_until(site, sweeper, condition, what):
    return wait_for(lambda: site.post("reports", sweeper.report(time.time())) and condition(), what)


def ids(site, *kinds):
    findings = site.get("/health/fabric")["findings"]
    return {finding["id"]: finding["since"] for finding in findings if finding["kind"] in kinds}


def kill_while_it_writes(site, collector):
    """Returns the ids of the results that it had acknowledged."""
    stored = []

    def keep_pushing():
        with contextlib.suppress(httpx.TransportError):
            while True:
                stored.append(site.post("runs", RESULT | {"notes": ["x" * 50_000] * 4})["id"])

    writers = [threading.Thread(target=keep_pushing) for _ in range(3)]
    for writer in writers:
        writer.start()
    wait_for(lambda: len(stored) >= 5, "some writes")
    site.stop(collector, signal.SIGKILL)
    for writer in writers:
        writer.join()
    return stored


def test_kill_9_loses_nothing_and_clears_nothing(site):
    collector, sweeper = site.serve(), Sweeper("DOWN")
    site.node("gpu01"), site.node("gpu02")
    site.ask("/api/v1/topology", "PUT", content=TOPOLOGY).raise_for_status()
    site.ask("/api/v1/routes", "PUT", content=ROUTES).raise_for_status()
    site.wait_until("healthy", nodes=2)
    set_state(site, "gpu02", "1: DOWN")
    sweep_until(site, sweeper, lambda: len(ids(site, "link_down")) == 2, "both links to be down")
    down = ids(site, "link_down")
    site.post("silences", {"nodes": ["gpu09"], "seconds": 3600})
    [silence] = site.get("/api/v1/silences")
    last_reading = site.readings("gpu01")[-1]
    stored = kill_while_it_writes(site, collector)

    site.serve()
    assert [episode["finding"]["evidence"] for episode in site.episodes("coverage_lost")] == [{"cause": "died"}]
    assert (ids(site, "link_down"), site.get("/api/v1/silences")) == (down, [silence])
    coverage = site.get("/health/fabric")["coverage"]
    assert (coverage["nodes"], coverage["topology"], coverage["routes"]) == (2, True, True)
    assert {site.get(f"/api/v1/probes/{probe}")["result"]["verdict"] for probe in stored} == {"healthy"}

    # The host's link is mended. Nobody speaks for the switches, so theirs stays down, and that is said.
    set_state(site, "gpu02", "4: ACTIVE")
    health = site.wait_until("degraded", "link_down", "node_stale")
    link, silent = serious(health["findings"])
    assert (link["links"][0]["from"], link["since"], silent["id"]) == (
        "leaf1/3",
        down[link["id"]],
        "node_stale:sm/sweeper",
    )
    sweeper.uplink = "ACTIVE"
    sweep_until(site, sweeper, lambda: site.get("/health/fabric")["status"] == "healthy", "the sweeper's word")
    closed = {e["finding"]["id"]: e["finding"]["since"] for e in site.episodes("link_down") if e["until"]}
    assert closed == down
    assert site.readings("gpu01")[0] > last_reading


def test_after_kill_9_agents_deliver_their_buffer_and_a_running_probe_has_failed(site):
    collector, agent = site.serve(stale_seconds=600), site.node("gpu01")
    site.post("reports", Node("gpu02").report(time.time()))
    site.wait_until("healthy", nodes=2)
    probe = site.post("probes", {"nodes": ["gpu02"], "plan": {"kind": "ep"}})["id"]
    os.kill(agent.pid, signal.SIGSTOP)
    site.get("/health/fabric")
    before = site.readings("gpu01")
    site.stop(collector, signal.SIGKILL)
    os.kill(agent.pid, signal.SIGCONT)
    wait_for(lambda: "keeping the reports" in agent.log.read_text(), "the agent to notice")

    site.serve(stale_seconds=600)
    wait_for(lambda: "accepts reports again" in agent.log.read_text(), "the agent to return")
    after = site.readings("gpu01")
    # One report may have been on its way when the agent was paused.
    assert after[0] <= before[-1] + 2 and after == list(range(after[0], after[-1] + 1))
    health = site.get("/health/fabric")
    assert (health["status"], health["summary"]) == ("unknown", "Waiting to hear from gpu02 again")
    assert "the collector stopped while it ran" in site.get(f"/api/v1/probes/{probe}")["result"]["summary"]


def test_a_partition_is_stale_and_what_happened_in_it_reaches_the_history(site):
    site.serve()
    with Relay(site.port) as relay:
        site.node("gpu01"), site.node("gpu02", relay.url)
        site.wait_until("healthy", nodes=2)
        relay.is_cut = True
        set_state(site, "gpu02", "1: DOWN")
        health = site.wait_until("degraded", "node_stale")
        assert serious(health["findings"])[0]["nodes"] == ["gpu02"]
        assert site.ask("/health/fabric?nodes=gpu02").status_code == 503
        set_state(site, "gpu02", "4: ACTIVE")
        site.wait_for_reports(10)
        relay.is_cut = False
        site.wait_until("healthy")
        readings = site.readings("gpu02")
        assert readings == list(range(1, len(readings) + 1))
        assert [episode["finding"]["nodes"] for episode in site.episodes("link_down")] == [["gpu02"]]


def test_4096_agents_behind_one_address_reconnect_at_once(site):
    count, (_, most_files) = 4096, resource.getrlimit(resource.RLIMIT_NOFILE)
    need(most_files > count + 200, "a higher limit on open files")
    need(int(Path("/proc/sys/net/core/somaxconn").read_text()) >= count, "net.core.somaxconn of 4096")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    collector = site.serve(stale_seconds=600, prefix=["sh", "-c", 'ulimit -Sn 1024 && exec "$@"', "sh"])
    site.get("/healthz")
    with contextlib.ExitStack() as stack:
        os.kill(collector.pid, signal.SIGSTOP)  # so that all of them are waiting when it looks
        agents = [stack.enter_context(socket.create_connection(("127.0.0.1", site.port), 60)) for _ in range(count)]
        for number, agent in enumerate(agents):
            node = Node(f"gpu{number}", ports=1)
            body = json.dumps([node.report(time.time() - 5), node.report(time.time())]).encode()
            agent.sendall(
                b"POST /api/v1/reports HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
            )
        os.kill(collector.pid, signal.SIGCONT)
        assert {agent.recv(12) for agent in agents} == {b"HTTP/1.1 200"}
    site.wait_until("healthy", nodes=count)
    assert site.accepted() == 2 * count


class SmallDisk:
    """The site's data folder as a 1 MiB tmpfs, for the commands that start with `prefix`."""

    def __init__(self, site):
        need_root()
        need_programs("unshare", "nsenter")
        need(subprocess.run(["unshare", "-m", "true"], capture_output=True).returncode == 0, "mount namespaces")
        data = site.folder / "data"
        data.mkdir()
        mount = f'mount -t tmpfs -o size=1m netmon "{data}" && echo mounted && exec sleep 600'
        holder = site.start("disk", ["unshare", "-m", "sh", "-c", mount])
        wait_for(holder.out.read_text, "the mount")
        self.prefix, self.path = ["nsenter", "-m", "-t", holder.pid], Path(f"/proc/{holder.pid}/root{data}")

    def fill(self):
        with pytest.raises(OSError, match="No space left"):
            (self.path / "ballast").write_bytes(bytes(2 << 20))

    def make_room(self):
        (self.path / "ballast").unlink()


def test_on_a_full_disk_monitoring_goes_on_and_the_store_catches_up(site):
    disk = SmallDisk(site)
    collector = site.serve(prefix=disk.prefix)
    site.node("gpu01")
    site.wait_until("healthy")
    disk.fill()

    set_state(site, "gpu01", "1: DOWN")
    site.wait_until("critical", "link_down")
    reply = site.ask("/api/v1/runs", "POST", json=RESULT)
    [pushed] = [probe["id"] for probe in site.get("/api/v1/probes")]
    assert (len(site.episodes("link_down")), reply.status_code, pushed in reply.text) == (1, 503, True)
    assert site.metric("netmon_store_up") == 0
    assert collector.log.read_text().count("disk is full. Monitoring goes on") == 1

    disk.make_room()
    wait_for(lambda: site.episodes("link_down") and site.metric("netmon_store_up") == 1, "the store to be written")
    os.kill(collector.pid, signal.SIGSTOP)
    run("cp", "-r", disk.path, site.folder / "copy")
    with contextlib.closing(sqlite3.connect(site.folder / "copy/netmon.db")) as db:
        assert db.execute("SELECT id FROM probes").fetchall() == [(pushed,)]
        assert db.execute("SELECT count(*) FROM findings WHERE id LIKE 'link%'").fetchone() == (1,)


def test_a_collector_restarts_on_a_full_disk_and_can_be_backed_up_once_there_is_room(site):
    disk, data = SmallDisk(site), site.folder / "data"
    disk.fill()
    first = run(*disk.prefix, NETMON, "serve", "--port", 0, "--data-dir", data, seconds=40)
    assert (first.returncode, first.stderr) == (2, f"netmon: cannot open {data}/netmon.db: database or disk is full\n")
    disk.make_room()
    collector = site.serve(prefix=disk.prefix)
    before = site.post("runs", RESULT)["id"]
    site.stop(collector)
    disk.fill()

    collector = site.serve(prefix=disk.prefix)
    site.get("/healthz")
    assert (site.stop(collector), "stopped without saving" in collector.log.read_text()) == (2, True)

    site.serve(prefix=disk.prefix)
    assert site.ask("/api/v1/runs", "POST", json=RESULT).status_code == 503
    after, earlier = [probe["id"] for probe in site.get("/api/v1/probes")]
    assert (earlier, site.metric("netmon_store_up")) == (before, 0)
    disk.make_room()
    wait_for(lambda: site.episodes("coverage_lost") and site.metric("netmon_store_up"), "the store to be written")
    back_up = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute('VACUUM INTO ?', sys.argv[2:])"
    assert run(*disk.prefix, sys.executable, "-c", back_up, data / "netmon.db", site.folder / "backup.db").stderr == ""
    with contextlib.closing(sqlite3.connect(site.folder / "backup.db")) as db:
        assert db.execute("SELECT id FROM probes ORDER BY started_at").fetchall() == [(before,), (after,)]


def test_a_corrupt_database_is_named_and_left_alone_and_a_backup_brings_it_back(site):
    collector, path, backup = site.serve(), site.folder / "data/netmon.db", site.folder / "backup.db"
    pushed = site.post("runs", RESULT)["id"]
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("VACUUM INTO ?", (str(backup),))
    second = run(NETMON, "serve", "--port", 0, "--data-dir", path.parent, seconds=40)
    assert (second.returncode, "another collector is using" in second.stderr) == (2, True)
    assert (site.stop(collector), sorted(p.name for p in path.parent.iterdir())) == (0, ["netmon.db", "netmon.lock"])
    damaged = path.read_bytes()[:8192] + b"\xff" * (path.stat().st_size - 8192)
    path.write_bytes(damaged)

    refused = run(NETMON, "serve", "--port", 0, "--data-dir", path.parent, seconds=40)
    [line] = refused.stderr.splitlines()
    assert (refused.returncode, str(path) in line, "Restore a copy" in line) == (2, True, True)
    assert path.read_bytes() == damaged
    backup.replace(path)
    site.serve()
    assert [probe["id"] for probe in site.get("/api/v1/probes")] == [pushed]


def test_clocks_that_are_off_or_jump_neither_raise_an_alarm_nor_hide_one(site):
    collector = site.serve(prefix=site.clock("collector", 0))
    agent = site.node("gpu01", prefix=site.clock("agent", 600))
    site.wait_until("healthy")
    site.wait_for_reports(2)
    for turn, jump in enumerate((("agent", -600), ("collector", 30 * 86400), ("collector", -3600)), 1):
        site.clock(*jump)
        site.wait_for_reports(2)
        write(site.sysfs("gpu01") / "class/infiniband/mlx5_0/ports/1", {"counters/port_xmit_data": 1000 * turn})
        wait_for(lambda sent=4000 * turn: site.metric(SENT) == sent, "the bytes sent since the jump")
        site.wait_until("healthy")
    assert [e for e in site.episodes("node_stale") if e["until"] - e["finding"]["since"] > 100] == []
    site.stop(agent, signal.SIGKILL)
    site.clock("collector", -7200)
    site.wait_until("unknown", "node_stale")
    assert "the clock jumped" in collector.log.read_text()


def test_two_agents_under_one_name_are_a_finding_but_a_restart_is_not(site):
    site.serve()
    first = site.node("gpu01")
    site.wait_until("healthy")
    site.stop(first, signal.SIGKILL)
    site.node("gpu01")
    site.wait_for_reports(12)
    assert site.episodes("misconfigured") == []

    twin = site.node("gpu01")
    health = site.wait_until("degraded", "misconfigured")
    assert health["summary"].startswith("Two agents on one machine report as gpu01")
    site.stop(twin)

    def other_machine_is_noticed():
        site.ask("/api/v1/reports", "POST", json=Node("gpu01", ports=0).report(time.time()))
        findings = site.get("/health/fabric")["findings"]
        return any(finding["summary"].startswith("Two machines report as gpu01") for finding in findings)

    wait_for(other_machine_is_noticed, "the second machine")


def test_an_adapter_that_vanishes_is_down_until_it_returns_with_fresh_counters(site):
    collector = site.serve()
    adapter = site.sysfs("gpu01") / "class/infiniband/mlx5_1"
    write(adapter / "ports/1", {"counters/symbol_error": 5000, "counters/port_xmit_data": 10**15})
    site.node("gpu01")
    site.wait_until("healthy")
    away = adapter.replace(site.folder / "away")
    [finding] = serious(site.wait_until("critical", "link_down")["findings"])
    assert finding["links"][0]["from"] == "gpu01/mlx5_1/1"

    site.stop(collector)  # the roster must still expect it
    site.serve()
    site.wait_for_reports(8)
    assert ids(site, "link_down") == {finding["id"]: finding["since"]}
    write(away / "ports/1", {"counters/symbol_error": 0, "counters/port_xmit_data": 0})
    away.replace(adapter)
    assert site.wait_until("healthy")["coverage"]["host_ports"] == 2
    assert site.episodes("link_errors") == []
