"""A node to check: a copy of the H100 capture, with its own settings and state."""

import json
import shutil
import sys

import pytest

from netmon_agent.cli.main import main
from tests.agent.fake_sysfs import write
from tests.needs import sample

HALF_RATE = {"rate": "200 Gb/sec (2X NDR)"}
DOWN = {"state": "1: DOWN", "phys_state": "2: Polling", "rate": "10 Gb/sec (4X SDR)"}
WELL = {"state": "4: ACTIVE", "phys_state": "5: LinkUp", "rate": "400 Gb/sec (4X NDR)"}
FULL_WIDTH = {"GetCurrPcieLinkWidth": 16}
COMPUTE = [f"mlx5_{number}" for number in (0, 1, 4, 5, 6, 7, 8, 9)]


class Tree:
    def __init__(self, root):
        self.root = root
        shutil.copytree(sample("sysfs/gpud-h100"), root, copy_function=shutil.copyfile)
        for folder in (root, *root.rglob("*/")):
            folder.chmod(0o755)

    def device(self, name):
        return self.root / "class/infiniband" / name

    def set(self, name, files):
        write(self.device(name) / "ports/1", files)

    def add(self, name, counter, count):
        now = int((self.device(name) / "ports/1/counters" / counter).read_text())
        self.set(name, {f"counters/{counter}": now + count})

    def remove(self, name):
        shutil.rmtree(self.device(name))


class Node(Tree):
    def __init__(self, folder, monkeypatch, capsys):
        super().__init__(folder / "sys")
        self.config, self.state = folder / "agent.toml", folder / "state"
        self._monkeypatch, self._capsys = monkeypatch, capsys
        self.configure()

    def configure(self, text="", check=""):
        self.config.write_text(
            f'node = "n1"\n{text}\n[check]\nstate_dir = "{self.state}"\n{check}\n'
            "[check.thresholds]\nstate_seconds = 0.01\n"
        )

    def command(self, *arguments):
        """The exit status and standard output."""
        self._monkeypatch.setattr(sys, "argv", ["netmon-agent", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        return exit_.value.code, self._capsys.readouterr().out

    def run(self, *options):
        return self.command("check", "--sysfs-root", self.root, "--config", self.config, *options)

    def check(self, *options):
        code, out = self.run("--format", "json", *options)
        health = json.loads(out)
        assert code == ["healthy", "degraded", "critical", "unknown"].index(health["status"])
        health["by_name"] = {check["name"]: check for check in health["checks"]}
        health["faults"] = [(f["kind"], f["severity"]) for f in health["findings"] if f["severity"] != "info"]
        return health

    def edit_state(self, change):
        (path,) = self.state.glob("*.json")
        memory = json.loads(path.read_text())
        change(memory)
        path.write_text(json.dumps(memory))
