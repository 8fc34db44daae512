import contextlib
import json
import os
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from netmon_agent.check import collector, outcomes
from netmon_agent.check.memory import state_path
from netmon_agent.settings import AgentSettings
from tests.agent.check.bench import COMPUTE, DOWN, HALF_RATE
from tests.agent.fake_sysfs import hang
from tests.lab.processes import run

FORMATS = ("slurm", "nagios", "table", "json", "npd")
COULD_NOT_TELL = [0, 3, 3, 3, 2]


def exits(node, *options):
    return [node.run("--format", name, *options)[0] for name in FORMATS]


def test_each_verdicts_exit_codes(node):
    node.set("mlx5_4", {"counters/symbol_error": 0})
    assert exits(node) == [0, 0, 0, 0, 0]
    node.add("mlx5_4", "symbol_error", 500)
    assert exits(node) == [0, 1, 1, 1, 0]
    node.set("mlx5_5", HALF_RATE)
    assert exits(node) == [1, 2, 2, 2, 1]
    for name in FORMATS:
        assert "mlx5_5/1 runs at 200 Gb/s" in node.run("--format", name)[1]
    assert len(node.run("--format", "npd")[1]) <= 81
    assert node.run("--format", "nagios")[1].endswith(" | ports=9 critical=1 warnings=1\n")


@pytest.mark.parametrize(
    "options",
    [
        ("--expect-prots", 8),
        ("--expect-ports", "eight"),
        ("--expect-ports", -1),
        ("--expect-gbps", "nan"),
        ("--expect-gbps", "inf"),
        ("--sysfs-root", "/no/such"),
        ("--config", "/no/such"),
    ],
)
def test_bad_usage_is_could_not_tell(node, options):
    node.set("mlx5_5", DOWN)
    assert exits(node, *options) == COULD_NOT_TELL
    assert node.run("--format", "nagios", *options)[1].startswith("UNKNOWN: ")


def test_a_misspelt_command_or_format_does_not_fail_a_prolog(node, monkeypatch):
    assert node.command("chek", "--format=slurm")[0] == node.command("check", "--fromat", "slurm")[0] == 0
    assert node.command("check", "--format", "slrum")[0] == 3
    assert node.command("chek")[0] == node.command("snapshot", "--format", "slurm")[0] == 2
    monkeypatch.setenv("SLURM_SCRIPT_CONTEXT", "prolog_slurmd")
    assert node.command("check", "--format", "slrum")[0] == 0


def test_a_crash_is_could_not_tell_which_a_setting_makes_a_failure(node, monkeypatch):
    monkeypatch.setattr(outcomes, "gpu_outcomes", lambda *_: 1 / 0)
    assert exits(node) == COULD_NOT_TELL
    assert "ZeroDivisionError" in node.check()["summary"]
    node.configure(check="fail_unknown = true")
    assert exits(node) == [1, *COULD_NOT_TELL[1:]]


def test_a_hung_driver_is_could_not_tell(node):
    hang(node.device("mlx5_4") / "ports/1/state")
    options = ("--sysfs-root", node.root, "--config", node.config, "--expect-ports", 8, "--timeout", 0.3)
    done = run(sys.executable, "-m", "netmon_agent", "check", "--format", "npd", *options)
    assert (done.returncode, done.stdout) == (2, "UNKNOWN: The check did not finish in 0.3 s\n")


def test_it_needs_no_environment_and_loads_nothing_heavy(node):
    python = ("env", "-i", f"XDG_STATE_HOME={node.state}", sys.executable, "-I", "-X", "importtime")
    done = run(*python, "-m", "netmon_agent", "check", "--format", "slurm", "--sysfs-root", node.root)
    assert (done.returncode, done.stdout[:4]) == (0, "OK: ")
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "msgspec" in loaded
    assert not loaded & {"httpx", "rich", "fastapi", "torch"}


@contextlib.contextmanager
def saying(peers, findings=()):
    """A collector on loopback. tests/lab/test_slurm.py asks the real one."""
    health = {"status": "critical", "summary": "", "as_of": 0, "coverage": {}, "findings": list(findings)}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = {"/api/v1/peers?node=n1": (200, peers), "/health/fabric?nodes=n1": (503, health)}[self.path]
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, pytest.MonkeyPatch.context() as patch:
        patch.setattr(collector, "_PATIENCE_SECONDS", 10)  # a busy machine is no late collector
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


PEERS = {f"{name}/1": 400 for name in COMPUTE}


def test_what_only_the_collector_says_is_at_most_degraded(node):
    finding = {"id": "x", "kind": "oversubscription", "severity": "critical", "summary": "full", "next_step": ""}
    with saying(PEERS, [finding]) as url:
        assert node.check("--collector", url)["faults"] == [("oversubscription", "warning")]


@pytest.mark.parametrize(
    "cause", [{"kind": "switch_down", "switches": ["leaf1"]}, {"kind": "link_down", "nodes": ["n1", "n2", "n3"]}]
)
def test_a_larger_cause_explains_a_ports_fault_and_does_not_outlast_it(node, cause):
    link = {"from": "n1/mlx5_5/1", "to": "leaf1/1", "from_end": {"node": "n1", "device": "mlx5_5", "port": 1}}
    finding = {"id": "x", "severity": "critical", "summary": "leaf1 is down", "next_step": "", "links": [link]}
    with saying(PEERS, [finding | cause]) as url:
        assert node.check("--collector", url)["status"] == "healthy"
        node.set("mlx5_5", DOWN)
        health = node.check("--collector", url)
    assert health["faults"] == [("link_down", "critical")]
    assert health["summary"].endswith("(the collector says: leaf1 is down)")


def test_peers_clear_an_unused_port_even_once_the_collector_is_gone(node):
    node.set("mlx5_9", DOWN)
    assert node.check()["status"] == "critical"
    with saying(PEERS | {"mlx5_9/1": 0}) as url:
        assert node.check("--collector", url)["status"] == "healthy"
    health = node.check("--collector", url)
    assert (health["status"], health["by_name"]["collector"]["result"]) == ("healthy", "unknown")


def test_peers_alone_make_a_slow_port_a_warning(node):
    node.configure('devices = ["mlx5_0"]')
    node.set("mlx5_0", HALF_RATE)
    with saying(PEERS) as url:
        health = node.check("--collector", url)
    assert health["faults"] == [("link_degraded", "warning")]
    assert "its peers runs at 400" in health["summary"]


def test_a_silent_or_misspelt_collector_changes_no_verdict(node):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        urls = (f"http://127.0.0.1:{silent.getsockname()[1]}", "htp://127.0.0.1")
        assert [node.check("--collector", url)["status"] for url in urls] == ["healthy"] * 2
        node.set("mlx5_5", DOWN)
        assert [node.check("--collector", url)["status"] for url in urls] == ["critical"] * 2


@pytest.mark.lab
@pytest.mark.timed  # A probe is refused while another test has one, or a Slurm job, on this machine.
def test_a_slow_probe_is_retested_and_stands_until_one_passes(node):
    probe = '[probe]\nbackend = "gloo"'
    node.configure(probe, check="expect_probe_gbytes_per_s = 1e5")
    health = node.check("--deep")
    assert health["faults"] == [("slow_node", "critical")]
    assert len(health["findings"][0]["evidence"]["bus_gbytes_per_s"]) == 2
    assert node.check()["faults"] == [("slow_node", "critical")]
    node.configure(probe, check="expect_probe_gbytes_per_s = 1e-5")
    assert node.check("--deep")["status"] == node.check()["status"] == "healthy"


def test_a_probe_that_cannot_run_is_could_not_tell(node):
    health = node.check("--deep", "--probe-python", "/no/python")
    assert health["status"] == "unknown"
    assert "/no/python" in health["summary"]


def test_a_user_with_no_home_leaves_nothing_in_the_working_folder(monkeypatch, tmp_path):
    for name in ("HOME", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name in ("getuid", "geteuid"):
        monkeypatch.setattr(os, name, lambda: 1_234_567)
    assert state_path(AgentSettings(), tmp_path).is_absolute()
