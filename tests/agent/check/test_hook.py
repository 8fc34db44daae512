"""The Slurm hook's decisions, with slurmctld's state in a variable. tests/lab/test_slurm.py runs real Slurm."""

import socket

import pytest

from netmon_agent.check import collector
from netmon_agent.check.slurm import controller, hook, silences
from tests.agent.check.bench import DOWN, HALF_RATE, WELL
from tests.collector.served import Served
from tests.collector.two_switches import TOPOLOGY

pytestmark = pytest.mark.lab
IDLE = controller.NodeState("idle", "none")


class Slurm:
    def __init__(self, node, monkeypatch):
        self.node, self.state = node, IDLE
        monkeypatch.setenv("SLURMD_NODENAME", "n1")
        monkeypatch.delenv("NETMON_COLLECTOR", raising=False)
        monkeypatch.setattr(hook, "_SPREAD_SECONDS", 0)
        monkeypatch.setattr(controller, "_run", self._answer)
        node.configure("[slurm]\nresume_seconds = 0")

    def _answer(self, program, *arguments):
        if program == "scontrol":
            reason = arguments[-1].removeprefix("Reason=")
            self.state = controller.NodeState("drained", reason) if "State=DRAIN" in arguments else IDLE
        return "n1|{}|{}".format(*self.state)

    def run(self, moment="health"):
        """Returns the node's state afterwards."""
        is_unfit = hook.run(moment, self.node.config, True, self.node.root, False)
        assert self.state != IDLE or not is_unfit
        return self.state.state


@pytest.fixture
def slurm(node, monkeypatch):
    return Slurm(node, monkeypatch)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("collector")) as served:
        served.http.put("/api/v1/topology", content=TOPOLOGY.replace("gpu01", "n1")).raise_for_status()
        yield served


@pytest.fixture
def silence(served, slurm, monkeypatch):
    monkeypatch.setenv("NETMON_COLLECTOR", served.url)
    for module in (collector, silences):
        monkeypatch.setattr(module, "_PATIENCE_SECONDS", 10)
    slurm.node.set("mlx5_0", {"gids/0": "fe80:0000:0000:0000:0000:0000:0000:0011"})
    served.skipped_seconds += 100  # Earlier silences have ended.
    return lambda **what: served.post("silences", {"seconds": 100, **what})


@pytest.mark.parametrize(
    ("what", "state"),
    [
        ({"nodes": ["n1"]}, "idle"),
        ({"links": ["n1/mlx5_0/1"]}, "idle"),
        ({"links": ["leaf1/1"]}, "idle"),
        ({"switches": ["leaf1"]}, "idle"),
        ({"nodes": ["n2"], "links": ["leaf1/3"], "switches": ["spine1"]}, "drained"),
    ],
)
def test_a_silenced_fault_drains_nothing_until_the_silence_ends(slurm, served, silence, what, state):
    silence(**what)
    slurm.node.set("mlx5_0", DOWN)
    assert slurm.run("prolog") == state
    served.skipped_seconds += 100
    assert slurm.run("prolog") == "drained"


def test_a_silence_hides_no_other_fault_and_resumes_nothing(slurm, silence):
    silence(switches=["leaf1"])
    slurm.node.set("mlx5_0", DOWN)
    slurm.node.set("mlx5_4", HALF_RATE)
    assert slurm.run() == "drained"
    assert slurm.state.reason.startswith("netmon: mlx5_4/1 runs at 200")
    silence(nodes=["n1"])
    assert slurm.run() == "drained"


def test_silences_can_be_ignored(slurm, silence):
    silence(nodes=["n1"])
    slurm.node.configure("[slurm]\nhonour_silences = false")
    slurm.node.set("mlx5_0", DOWN)
    assert slurm.run() == "drained"


def test_a_collector_that_does_not_answer_holds_no_drain_back(slurm, monkeypatch):
    for module in (collector, silences):
        monkeypatch.setattr(module, "_PATIENCE_SECONDS", 0.02)
    slurm.node.set("mlx5_0", DOWN)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        monkeypatch.setenv("NETMON_COLLECTOR", f"http://127.0.0.1:{mute.getsockname()[1]}")
        assert slurm.run() == "drained"


def test_a_damaged_state_file_starts_the_stable_period_again(slurm):
    slurm.node.set("mlx5_0", DOWN)
    assert slurm.run() == "drained"
    slurm.node.set("mlx5_0", WELL)
    next(slurm.node.state.glob("*.json")).write_text("{")
    assert [slurm.run(), slurm.run()] == ["drained", "idle"]


def test_a_full_counter_keeps_its_node_drained_without_the_state_file(slurm):
    for count in (0, 30_000, 65_535):
        slurm.node.set("mlx5_0", {"counters/symbol_error": count})
        slurm.run()
    next(slurm.node.state.glob("*.json")).unlink()
    assert [slurm.run() for _ in range(3)] == ["drained"] * 3
    slurm.node.set("mlx5_0", {"counters/symbol_error": 0})
    assert slurm.run() == "idle"
