import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests import needs

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

FULL_PATH = os.environ.get("PATH", os.defpath)
BASIC_PATH = pytest.StashKey[str]()
left_out = set()  # the ids of the lab's tests that this run deselected


@pytest.fixture(autouse=True)
def _no_settings_from_the_shell(monkeypatch):
    for name in list(os.environ):
        if name.startswith("NETMON_") and name not in ("NETMON_SAMPLES", "NETMON_TRACE_DIR"):
            monkeypatch.delenv(name)


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory(prefix="netmon-path-")
    config.add_cleanup(folder.cleanup)
    for name in needs.BASIC_PROGRAMS.split():
        if program := shutil.which(name):
            Path(folder.name, name).symlink_to(program)
    config.stash[BASIC_PATH] = folder.name


def pytest_itemcollected(item):
    if item.get_closest_marker("timed") or item.path.is_relative_to(needs.ROOT / "tests/lab"):
        item.add_marker("lab")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Hides the system's programs from a test outside the lab. As a hook, it covers fixtures of every scope."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(needs, "in_lab", item.get_closest_marker("lab") is not None)
        patch.setenv("PATH", FULL_PATH if needs.in_lab else item.config.stash[BASIC_PATH])
        # No agent under test may read this machine's real jobs, or ask at NCCL's default port.
        patch.setenv("NETMON_TRACE_DIR", f"{item.config.stash[BASIC_PATH]}/traces")
        patch.setenv("NCCL_RAS_ENABLE", "0")
        return (yield)


def pytest_deselected(items):
    left_out.update(item.nodeid for item in items if item.get_closest_marker("lab"))
    if items and hasattr(items[0].config, "workeroutput"):  # under xdist, only the workers collect
        items[0].config.workeroutput["left_out"] = list(left_out)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    left_out.update(getattr(node, "workeroutput", {}).get("left_out", []))


def pytest_terminal_summary(terminalreporter, config):
    if config.option.markexpr == "not lab" and left_out:
        terminalreporter.section("left out")
        terminalreporter.line(
            f"{len(left_out)} tests need root, a system package, PyTorch or a long time. `make lab` runs them. "
            f"They are in:\n  " + "\n  ".join(sorted({test.partition("::")[0] for test in left_out}))
        )
