"""A real collector and agents explain unchanged PyTorch jobs, each with a fault on another rank."""

import contextlib
import os
import signal
import time
from pathlib import Path

import pytest

from tests.lab.bare_python import bare_python
from tests.lab.cluster import Cluster
from tests.lab.processes import wait_for
from tests.needs import AGENT

JOBS = Path(__file__).with_name("faulty_jobs.py")
ANSWERS = {
    "healthy": ("healthy", None),
    "late": ("slow", "late_rank"),
    "hot": ("slow", "hot_rank"),
    "pipe": ("undetermined", None),  # Gloo records no send, so the stages would look late.
    "link": ("slow", "network"),
    "stuck": ("hung", "stuck_rank"),
    "stopped": ("hung", "dead_rank"),
    "mismatch": ("hung", "mismatch"),
}


def traced_cluster(folder, **network):
    def host_env(host):
        interfaces = {"GLOO_SOCKET_IFNAME": "eth0", "NCCL_SOCKET_IFNAME": "eth0", "OMP_NUM_THREADS": "1"}
        return {"NETMON_TRACE_DIR": str(folder / host), "NCCL_HOSTID": host, **interfaces}

    bare_python(folder / "venv")
    return Cluster(folder, ("--interval", "5"), host_env, **network)


def explain(cluster, folder, backend, names, plant=lambda: None):
    """Returns for each job the seconds from its fault to the right answer, and that answer."""

    def ask(name):
        return cluster.get_json(f"/api/v1/why?job={name}")

    def is_right(name, result):
        fault, rank, _ = name.split("-")
        ranks = [] if fault in ("healthy", "link", "pipe") else [int(rank)]
        found = result["verdict"], result["cause"], result["ranks"], result["nodes"]
        return found == (*ANSWERS[fault], ranks, [cluster.hosts[rank] for rank in ranks])

    with contextlib.ExitStack() as stack:
        for rank, host in enumerate(cluster.hosts):
            job = [folder / "venv/bin/python", JOBS, backend, folder, rank, *names]
            command = [*cluster.network.inside(host), AGENT, "trace", "--", *job]
            process = cluster.processes.start(host, command, cluster.host_env(host), cwd=folder)
            stack.callback(os.killpg, process.pid, signal.SIGKILL)
        wait_for(lambda: all("No rank holds" in ask(name)["summary"] for name in names), "healthy jobs", 180, 1)
        plant()
        for name in names:
            (folder / f"{name}.begin").touch()
        began_at, answers = time.monotonic(), {}
        while len(answers) < len(names):
            time.sleep(2)
            results, seconds = {name: ask(name) for name in names}, time.monotonic() - began_at
            answers = {name: (seconds, own) for name, own in results.items() if is_right(name, own)} | answers
            assert seconds < 60, "\n".join(f"{name}: {own}" for name, own in results.items() if name not in answers)
        assert all(is_right(name, own) for name, own in results.items()), results
        return answers


@pytest.mark.timed
def test_each_fault_gets_its_cause_and_its_rank_within_a_minute(tmp_path):
    names = ["healthy-0-grid", "late-1-grid", "hot-3-grid", "stuck-0-grid", "stopped-2-grid", "mismatch-1-flat"]
    with traced_cluster(tmp_path) as cluster:
        answers = explain(cluster, tmp_path, "gloo", [*names, "late-2-flat", "stuck-3-flat", "pipe-0-flat"])
        print({name: round(seconds) for name, (seconds, _) in answers.items()})
        assert f"{JOBS}:" in cluster.netmon("why", "stuck-0-grid")["summary"]
