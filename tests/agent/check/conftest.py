import pytest

from netmon_agent.sources import kernel_log
from tests.agent import fake_nvml
from tests.agent.check.bench import Node


@pytest.fixture
def node(tmp_path, monkeypatch, capsys):
    """With no GPU and no kernel log, whatever this machine has."""
    fake_nvml.install(monkeypatch)
    monkeypatch.setattr(kernel_log, "KMSG", tmp_path / "kmsg")
    return Node(tmp_path, monkeypatch, capsys)
