"""What a test needs from the machine. A user who lacks it gets a skip; CI gets a failure."""

import os
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(sys.executable).parent
NETMON, AGENT = str(BIN / "netmon"), str(BIN / "netmon-agent")


def need(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def need_programs(*names):
    for name in names:
        need(shutil.which(name), f"the program {name} (.ci/run lists the packages)")


def need_root():
    need(os.geteuid() == 0, "root")


def sample(relative):
    samples = Path(os.environ.get("NETMON_SAMPLES", ROOT.parent / "shared" / "samples"))
    need(samples.is_dir(), f"the captures in {samples} (or set NETMON_SAMPLES)")
    return samples / relative
