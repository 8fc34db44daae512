"""Keeps what earlier checks saw in a state file, so that a check judges what changed and never a lifetime total."""

from __future__ import annotations

import hashlib
import os
import tempfile
from pathlib import Path
from urllib.parse import quote

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from netmon.model.counters import FAULT_COUNTERS
from netmon.model.health import Finding
from netmon.model.report import Report
from netmon.model.roster import KnownNode
from netmon_agent.settings import AgentSettings

_ROOT_STATE_DIR = Path("/var/lib/netmon-check")
_MAX_READINGS = 16


class Memory(Struct, kw_only=True):
    view: str = ""  # This is a digest of the settings that decide which ports there are.
    known: KnownNode | None = None  # Unlike the readings, this is kept across a reboot.
    readings: list[Report] = []  # The oldest comes first.
    peers: dict[str, float] = {}  # This is the collector's last answer.
    failed_probe: Finding | None = None


def state_path(settings: AgentSettings, sysfs_root: Path) -> Path:
    """Returns a different file for each node and sysfs tree, since home folders are shared."""
    home = os.path.expanduser("~")  # noqa: PTH111 - Path.home raises for a container's user with no home
    if settings.check.state_dir:
        folder = Path(settings.check.state_dir)
    elif given := os.environ.get("XDG_STATE_HOME"):
        folder = Path(given, "netmon")
    elif os.geteuid() == 0 or home == "~":
        folder = _ROOT_STATE_DIR
    else:
        folder = Path(home, ".local/state/netmon")
    tree = "" if (root := sysfs_root.resolve()) == Path("/sys") else f"-{_digest(os.fsencode(root))}"
    return folder / f"check-{quote(settings.node_name(), safe='')[:200]}{tree}.json"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def load(path: Path, settings: AgentSettings) -> Memory:
    """Returns the saved state, or an empty one if the file is damaged or was written under other port settings."""
    view = _digest(msgspec.json.encode([settings.devices, settings.exclude_devices, settings.roles]))
    try:
        memory = msgspec.json.decode(path.read_bytes(), type=Memory)
    except (OSError, ValueError, msgspec.DecodeError):
        return Memory(view=view)
    return memory if memory.view == view else Memory(view=view)


def age_seconds(reading: Report, now: Report) -> float:
    return (now.monotonic_seconds or 0.0) - (reading.monotonic_seconds or 0.0)


def keep_comparable(memory: Memory, now: Report, window_seconds: float) -> None:
    """Keeps this boot's readings within the window, or else its last one."""
    earlier = memory.readings
    if earlier and [gpu.uuid for gpu in earlier[-1].gpus] != [gpu.uuid for gpu in now.gpus]:
        # Each job sees other GPUs under the same numbers.
        earlier = [replace(reading, gpus=[]) for reading in earlier]
        memory.known = memory.known and replace(memory.known, best_nvlinks={})
    earlier = [reading for reading in earlier if reading.boot_id == now.boot_id and age_seconds(reading, now) > 0]
    memory.readings = [reading for reading in earlier if age_seconds(reading, now) <= window_seconds] or earlier[-1:]


def save(path: Path, memory: Memory) -> str | None:
    """Replaces the file in one step, since checks may overlap. Returns None, or the reason why it could not."""
    readings = [_slim(reading) for reading in memory.readings]
    while len(readings) > _MAX_READINGS:  # They are thinned evenly, so that frequent checks still span the window.
        del readings[min(range(1, len(readings) - 1), key=lambda i: age_seconds(readings[i - 1], readings[i + 1]))]
    try:
        path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
            draft = Path(folder) / path.name
            draft.write_bytes(msgspec.json.encode(replace(memory, readings=readings)))
            draft.replace(path)
    except OSError as error:
        return f"cannot write {path}: {error.strerror}"
    return None


def _slim(report: Report) -> Report:
    ports = [
        replace(port, counters={name: port.counters[name] for name in FAULT_COUNTERS if name in port.counters})
        for port in report.ports
    ]
    gpus = [replace(gpu, nvlinks=gpu.nvlinks and replace(gpu.nvlinks, tx_bytes=[], rx_bytes=[])) for gpu in report.gpus]
    return replace(report, ports=ports, gpus=gpus, interfaces=[], versions={}, jobs=[])
