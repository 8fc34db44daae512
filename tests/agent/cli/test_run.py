import contextlib
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.agent.fake_collector import accept, collector
from tests.agent.fake_sysfs import add_device, eventually
from tests.needs import AGENT


@contextlib.contextmanager
def agent(url, root, log=subprocess.PIPE):
    command = [AGENT, "run", "--collector", url, "--node", "n7", "--interval", "0.1", "--sysfs-root", root]
    with subprocess.Popen(command, stderr=log, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def stop(process, number):
    process.send_signal(number)
    log = process.communicate(timeout=20)[1]
    assert process.returncode == 0, log
    assert "Traceback" not in log
    return log


def test_sampling_goes_on_while_a_push_hangs(tmp_path):
    add_device(tmp_path, "mlx5_0", {"counters/symbol_error": "junk"})
    gate = threading.Event()

    def answer(reports):
        gate.wait(1.5)
        gate.set()
        return accept(reports)

    with collector(answer) as server, agent(server.url, tmp_path) as process:
        eventually(lambda: len(server.attempts) >= 3, seconds=60)
        log = stop(process, signal.SIGINT)
    assert len(server.attempts[1]) >= 3
    assert [report.sequence for report in server.taken] == list(range(1, len(server.taken) + 1))
    report = server.taken[-1]
    assert (report.node, report.interval_seconds, report.ports[0].key) == ("n7", 0.1, "mlx5_0/1")
    assert report.boot_id == Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    assert report.agent_id == server.taken[0].agent_id is not None
    assert log.count("symbol_error") == 1


def test_sigterm_during_a_hung_push(tmp_path):
    gate = threading.Event()
    with (
        collector(lambda reports: (gate.wait(60), accept(reports))[1]) as server,
        agent(server.url, tmp_path) as process,
    ):
        try:
            eventually(lambda: server.attempts, seconds=60)
            assert "undelivered" in stop(process, signal.SIGTERM)
        finally:
            gate.set()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--interval", "nan"], "--interval"),
        (["--collector", "ftp://x"], "ftp://x"),
        (["--sysfs-root", "/no/x"], "/no/x"),
        (["--interval", "soon"], "--interval"),
        (["--node"], "--node"),
        (["--nod", "a"], "--nod"),
    ],
)
def test_bad_usage(options, cause):
    result = subprocess.run([AGENT, "run", *options], capture_output=True, text=True, timeout=60)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert cause in result.stderr


def test_a_running_agent_has_loaded_nothing_heavy(tmp_path, monkeypatch):
    add_device(tmp_path, "mlx5_0")
    monkeypatch.setenv("PYTHONVERBOSE", "1")  # Python then logs each import as: import 'NAME' # LOADER
    with (tmp_path / "log").open("w+") as log, collector() as server, agent(server.url, tmp_path, log) as process:
        eventually(lambda: len(server.taken) >= 2, seconds=60)
        process.terminate()
        assert process.wait(20) == 0
        log.seek(0)
        loaded = set(re.findall(r"import '([\w.]+)' #", log.read()))
    assert {"msgspec", "pynvml", "netmon_agent.cli.run"} <= loaded
    assert not loaded & {"numpy", "rich", "fastapi", "httpx", "torch", "pydantic", "asyncio"}
    assert not loaded & {"netmon.cli", "netmon_agent.cli.check", "netmon_agent.probes.task"}


def test_the_code_that_runs_a_probe_loads_nothing_heavy():
    """The daemon loads it with its first probe, and holds it from then on."""
    script = "import sys, netmon_agent.probes.task; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"numpy", "rich", "fastapi", "httpx", "torch"}


def test_help_names_every_option():
    shown = subprocess.check_output([AGENT, "run", "--node", "a", "--help"], text=True)
    options = ("collector", "node", "interval", "sysfs-root", "probe-interface", "probe-python", "config")
    assert all(f"--{option} " in shown for option in options)
