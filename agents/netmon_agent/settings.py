"""The agent's settings file. `make docs` puts each key's comment into docs/settings.md."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated

from msgspec import Meta

from netmon.base.errors import InputError
from netmon.base.settings import Section
from netmon.model.report import DEFAULT_WAIT_TICK_BYTES, Name, Role
from netmon_agent.check.settings import CheckSettings
from netmon_agent.check.slurm.settings import SlurmSettings
from netmon_agent.probes.settings import ProbeSettings

MIN_INTERVAL_SECONDS, MAX_INTERVAL_SECONDS = 0.1, 3600.0
Globs = tuple[str, ...]


def matches(globs: Iterable[str], *names: str) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs for name in names)


class RoleSettings(Section, kw_only=True, frozen=True):
    """The ports that have each role, as globs on `DEVICE` or `DEVICE/PORT`."""

    compute: Globs = ()  # These ports carry jobs' traffic, so a fault on one is critical.
    storage: Globs = ()  # These ports lead to storage. This list wins over `compute`.
    management: Globs = ()  # These ports are for management. This list wins over both others.

    def of(self, device: str, port: int) -> Role | None:
        # Compute comes last, so that `compute = ["*"]` means all the rest.
        for role in ("management", "storage", "compute"):
            if matches(getattr(self, role), device, f"{device}/{port}"):
                return role
        return None


class AgentSettings(Section, kw_only=True, frozen=True):
    # This is the node's name (`--node`). If unset, it is `SLURMD_NODENAME`, or else the short host name.
    node: Name | None = None
    # The agent takes a reading this often (`--interval`).
    interval_seconds: Annotated[float, Meta(ge=MIN_INTERVAL_SECONDS, le=MAX_INTERVAL_SECONDS)] = 5.0
    devices: Globs = ("*",)  # The RDMA devices that match these globs are read.
    exclude_devices: Globs = ()  # What matches these globs, as `DEVICE` or `DEVICE/PORT`, is left unread.
    # The Ethernet interfaces that match these globs are read. If unset, those that lead off the node are.
    interfaces: Globs | None = None
    # One count of `port_xmit_wait` stands for this many bytes. NVIDIA documents 8 for HDR, NDR and XDR switches. An
    # adapter's tick is unconfirmed, and may be 1.
    wait_tick_bytes: Annotated[float, Meta(gt=0, le=65536)] = DEFAULT_WAIT_TICK_BYTES
    # mlxlink reads each cable this often. With 0, it is never run.
    cable_interval_seconds: Annotated[float, Meta(ge=0, le=1800)] = 300.0
    roles: RoleSettings = RoleSettings()
    probe: ProbeSettings = ProbeSettings()
    check: CheckSettings = CheckSettings()
    slurm: SlurmSettings = SlurmSettings()

    def node_name(self) -> str:
        name = self.node or os.environ.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0]
        if not 0 < len(name) <= 255 or not name.isprintable():
            raise InputError(f"{name[:80]!r} cannot be a node's name: give 1 to 255 printable characters with --node")
        return name
