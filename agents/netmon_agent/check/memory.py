"""Keeps what earlier checks saw in a state file, so that a check judges what changed and never a lifetime total."""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from netmon.model.health import Finding
from netmon.model.report import Report
from netmon.model.roster import KnownEvent, KnownNode
from netmon_agent.check.unseen import is_of_a_gpu
from netmon_agent.settings import AgentSettings

_ROOT_STATE_DIR = Path("/var/lib/netmon-check")


class Memory(Struct, kw_only=True):
    view: str = ""  # This is a digest of the settings that decide which ports there are.
    known: KnownNode | None = None  # It has the events up to the last saved reading, and is kept across a reboot.
    readings: list[Report] = []  # The oldest comes first. Earlier releases saved several, and no events.
    gap_seconds: float = 0.0  # This is the time since the check before, or 0 if there is none to compare with.
    faults: list[Finding] = []  # These stand until a check can see that they are over.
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
    """Keeps the readings that can be compared with a new one, and notes how long ago the last of them was."""
    earlier, known = memory.readings, memory.known
    uuids = {gpu.index: gpu.uuid for gpu in earlier[-1].gpus} if earlier else {}
    if any(gpu.uuid and uuids.get(gpu.index) not in (None, gpu.uuid) for gpu in now.gpus):
        # Each job sees other GPUs under the same numbers.
        earlier = [replace(reading, gpus=[]) for reading in earlier]
        known = known and replace(known, best_nvlinks={}, gpu_events={})
        memory.faults = [fault for fault in memory.faults if not is_of_a_gpu(fault)]
    earlier = [reading for reading in earlier if reading.boot_id == now.boot_id and age_seconds(reading, now) > 0]
    gap_seconds = age_seconds(earlier[-1], now) if earlier else 0.0
    if known and gap_seconds <= window_seconds < memory.gap_seconds:
        # What was counted at some time in a long gap must not pass for the last few minutes' worth.
        known = with_event_times(known, lambda at: at - window_seconds)
    memory.readings = [reading for reading in earlier if age_seconds(reading, now) <= window_seconds] or earlier[-1:]
    memory.known, memory.gap_seconds = known, gap_seconds


def with_event_times(known: KnownNode, change: Callable[[float], float]) -> KnownNode:
    def changed(events: list[KnownEvent]) -> list[KnownEvent]:
        return [replace(event, seen_at=change(event.seen_at)) for event in events]

    ports = [replace(port, events=changed(port.events)) for port in known.ports]
    return replace(known, ports=ports, gpu_events={index: changed(own) for index, own in known.gpu_events.items()})


def save(path: Path, memory: Memory) -> str | None:
    """Replaces the file in one step, since checks may overlap. Returns None, or the reason why it could not."""
    try:
        path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
            draft = Path(folder) / path.name
            draft.write_bytes(msgspec.json.encode(replace(memory, readings=list(map(_slim, memory.readings)))))
            draft.replace(path)
    except OSError as error:
        return f"cannot write {path}: {error.strerror}"
    return None


def _slim(report: Report) -> Report:
    gpus = [replace(gpu, nvlinks=gpu.nvlinks and replace(gpu.nvlinks, tx_bytes=[], rx_bytes=[])) for gpu in report.gpus]
    interfaces = [replace(interface, counters={}) for interface in report.interfaces]
    return replace(report, gpus=gpus, interfaces=interfaces, versions={}, jobs=[])
