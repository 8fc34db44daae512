import time
from types import SimpleNamespace

import pytest

from netmon_agent import sampler
from netmon_agent.sources import kernel_log, platform
from tests.agent import fake_nvml
from tests.agent.check.bench import FULL_WIDTH, Node

REGISTERED = {"state": 3, "healthSummary": 1}


@pytest.fixture
def node(tmp_path, monkeypatch, capsys):
    """With no GPU and no kernel log, whatever this machine has."""
    fake_nvml.install(monkeypatch)
    monkeypatch.setattr(kernel_log, "KMSG", tmp_path / "kmsg")
    return Node(tmp_path, monkeypatch, capsys)


@pytest.fixture
def gpus(node, monkeypatch):
    gpus = [fake_nvml.hopper(numbers=dict(FULL_WIDTH), fabric=dict(REGISTERED)) for _ in range(2)]
    fake_nvml.install(monkeypatch, *gpus)
    monkeypatch.setattr(platform, "is_virtual", lambda: False)
    return gpus


@pytest.fixture
def wait(monkeypatch):
    """Moves the readings' clocks on. A reboot moves only the monotonic one."""
    ahead = [0.0, 0.0]

    def move(seconds, uptime_seconds=0.0):
        ahead[:] = ahead[0] + seconds + uptime_seconds, ahead[1] + seconds

    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + ahead[0], time=lambda: time.time() + ahead[1])
    monkeypatch.setattr(sampler, "time", clock)
    monkeypatch.setattr("netmon_agent.sources.rdma_port.time", clock)
    return move
