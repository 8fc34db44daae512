import socket

import pytest

from netmon.base.errors import InputError
from netmon_agent.cli import config
from netmon_agent.settings import AgentSettings

TEXT = 'node = "a"\r\ninterval_seconds = 2\r\n[probe]\r\ninterface = "ib0"\r\npython = "/p"\r\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_override_the_default_file(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(config, "DEFAULT_CONFIG", tmp_path / "agent.toml")
    assert config.load_settings(None) == AgentSettings()
    config.DEFAULT_CONFIG.write_bytes(TEXT.encode(encoding))
    settings = config.load_settings(None, node="b", probe_interface="eth0")
    assert (settings.node, settings.interval_seconds) == ("b", 2)
    assert (settings.probe.interface, settings.probe.python) == ("eth0", "/p")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("intervall = 5", "intervall"),
        ("interval_seconds = 0", "interval_seconds"),
        ('devices = "mlx5_0"', "devices"),
        ('[roles]\nbackup = ["x"]', "backup"),
        ("node = ", "agent.toml"),
    ],
)
def test_a_bad_file_names_the_cause(tmp_path, text, cause):
    (path := tmp_path / "agent.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        config.load_settings(path)


def test_the_nodes_name(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "gpu01.example.org")
    monkeypatch.delenv("SLURMD_NODENAME", raising=False)
    assert AgentSettings().node_name() == "gpu01"
    monkeypatch.setenv("SLURMD_NODENAME", "n3")
    assert (AgentSettings().node_name(), AgentSettings(node="a").node_name()) == ("n3", "a")
    with pytest.raises(InputError, match="--node"):
        AgentSettings(node="x" * 256).node_name()
