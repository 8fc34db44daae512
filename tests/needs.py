"""What a test needs from the machine. A user who lacks it gets a skip; CI gets a failure.

Only a test marked `lab` may need root or a system package, and only such a test finds one on its PATH.
"""

import os
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(sys.executable).parent
NETMON, AGENT = str(BIN / "netmon"), str(BIN / "netmon-agent")
# All that is on the PATH of a test outside the lab. Every Linux has these.
BASIC_PROGRAMS = """
    awk base64 basename bash cat chmod cp cut date dirname echo env false grep gzip head hostname id kill ln ls mkdir
    mktemp mv nohup od printf readlink rm sed seq setsid sh sleep sort stat tail tee test timeout touch tr true wc yes
"""
in_lab = True  # conftest.py sets it for each test. A benchmark may use the whole lab.


def _skip_or_fail(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def need(present, what):
    """Fails outside the lab even if the thing is present, so that a well-equipped machine hides nothing."""
    if not in_lab:
        pytest.fail(f"this test needs {what}, so mark it with pytest.mark.lab")
    if not present:
        _skip_or_fail(what)


def need_programs(*names):
    for name in names:
        need(shutil.which(name), f"the program {name} (.ci/run lists the packages)")


def need_root():
    need(os.geteuid() == 0, "root")


def sample(relative):
    samples = Path(os.environ.get("NETMON_SAMPLES", ROOT.parent / "shared" / "samples"))
    if not samples.is_dir():
        _skip_or_fail(f"the captures in {samples} (or set NETMON_SAMPLES)")
    return samples / relative
