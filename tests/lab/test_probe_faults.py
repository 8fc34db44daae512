"""Probes that break, with real agents and workers on loopback."""

import json
import os
import signal
import socket

import httpx
import psutil
import pytest

from netmon_agent.probes.session import Session
from netmon_agent.probes.settings import ProbeSettings
from tests.lab.processes import Processes, is_gone, run, run_json, wait_for
from tests.needs import AGENT, NETMON

NAMES = ["f1", "f2", "f3"]
LONG = ("--probe", "alltoall", "--size", "64M", "--measure-seconds", 30, "--steps", "2,3")


class Trio:
    def __init__(self, processes):
        self.processes, self.collector = processes, processes.collector()
        self.url = self.collector.url
        self.settings = processes.folder / "agent.toml"
        self.settings.write_text("[probe]\nsilence_seconds = 8\n")
        self.agents = {}

    def ready(self):
        for name in NAMES:
            if name not in self.agents or self.agents[name].poll() is not None:
                self.agents[name] = self.processes.agent(name, self.url, "--config", self.settings)
        return self

    def get(self, path):
        return httpx.get(self.url + path, trust_env=False).json()

    def start(self, *options):
        """Returns the command and each node's worker, once the ranks have met."""
        command = [NETMON, "scale-test", "--collector", self.url, "--nodes", ",".join(NAMES), "--json", *options]
        client = self.processes.start("scale-test", command)
        wait_for(lambda: "measuring" in client.log.read_text() or client.poll() is not None, "the probe", 90)
        assert client.poll() is None, client.out.read_text()
        return client, {name: psutil.Process(agent.pid).children()[0] for name, agent in self.agents.items()}

    def failure(self, client, workers):
        assert client.wait(90) == 0
        result = json.loads(client.out.read_text())
        assert (result["verdict"], result["failed"], result["findings"]) == ("undetermined", True, [])
        wait_for(lambda: all(map(is_gone, workers.values())), "the workers to be gone", 30)
        assert not [f for f in self.get("/health/fabric")["findings"] if f["kind"] != "node_stale"]
        return result


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("trio")) as processes:
        yield Trio(processes)


@pytest.fixture
def trio(started):
    return started.ready()


@pytest.mark.parametrize(("victim", "number"), [("f2", signal.SIGKILL), ("f3", signal.SIGSTOP), ("f1", signal.SIGSTOP)])
def test_a_dead_or_frozen_rank_is_named_and_nothing_is_left(trio, victim, number):
    client, workers = trio.start(*LONG)
    workers[victim].send_signal(number)
    result = trio.failure(client, workers)
    assert result["failed_nodes"] == [victim]
    assert f"rank {NAMES.index(victim)} on {victim}" in result["summary"]


def test_a_worker_drops_root_listens_on_one_address_and_dies_with_its_agent(trio):
    client, workers = trio.start(*LONG)
    assert workers["f1"].uids().effective != 0
    listening = {c.laddr.ip for c in workers["f1"].net_connections() if c.status == psutil.CONN_LISTEN}
    assert listening == {"127.0.0.1"}
    assert trio.processes.stop(trio.agents["f2"]) == 0
    assert trio.failure(client, workers)["failed_nodes"] == ["f2"]
    assert "the agent on f2 was stopped" in trio.agents["f2"].log.read_text()


def test_a_killed_agent_leaves_no_worker_and_sigterm_to_the_command_cancels_the_rest(trio):
    client, workers = trio.start(*LONG)
    client.send_signal(signal.SIGTERM)
    trio.agents["f3"].kill()
    assert client.wait(30) == 130
    wait_for(lambda: all(map(is_gone, workers.values())), "the workers to be gone", 30)
    trio.agents["f3"].wait()
    assert trio.get("/api/v1/probes")[0]["result"]["failed"]


def test_sigterm_to_the_collector_fails_the_probe_and_its_return_ends_the_workers(trio):
    client, workers = trio.start(*LONG)
    assert trio.processes.stop(trio.collector) == 0
    trio.collector = trio.processes.collector(port=httpx.URL(trio.url).port)
    assert trio.failure(client, workers)["summary"].endswith("the collector was stopped")


def test_a_rank_that_never_starts_is_named_by_the_deadline():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    env = {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    result = run_json(AGENT, "probe", "alltoall", "--deadline", 20, "--node", f"lonely{os.getpid()}", env=env)
    assert (result["verdict"], result["summary"].partition(": ")[2]) == ("undetermined", "rank 1 never joined")


def test_the_node_caps_the_size(tmp_path):
    (tmp_path / "agent.toml").write_text("[probe]\nmax_buffer_bytes = 1000000\n")
    done = run(AGENT, "probe", "allreduce", "--strict", "--config", tmp_path / "agent.toml", "--node", tmp_path.name)
    assert (done.returncode, "probe.max_buffer_bytes is 1000000" in done.stdout) == (3, True)


def test_the_node_caps_the_deadline():
    with Session(ProbeSettings(max_deadline_seconds=60), None, {}, deadline_seconds=7200) as session:
        assert session.seconds_left <= 60


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--size", "lots"], "--size"),
        (["--tokens", "0"], "--tokens"),
        (["--steps", "4"], "--steps"),
        (["--probe-python", "/nonexistent"], "cannot start"),
        (["--probe-interface", "nonesuch"], "no interface nonesuch"),
    ],
)
def test_bad_options_exit_2_with_the_cause(options, cause, tmp_path):
    done = run(AGENT, "probe", "ep", "--node", tmp_path.name, *options)
    assert (done.returncode, done.stdout, cause in done.stderr, "Traceback" in done.stderr) == (2, "", True, False)
