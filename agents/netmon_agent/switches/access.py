"""Chooses the local port to sweep from, and explains why there is none."""

from __future__ import annotations

import logging
import os
import re
from pathlib import Path
from typing import NamedTuple

from netmon_agent.sources.mad import LIBRARY, UMAD_DIRECTORY, MadError, MadPort
from netmon_agent.sources.sysfs import read_text

_log = logging.getLogger(__name__)


class LocalPort(NamedTuple):
    device: str
    port: int
    link_layer: str
    active: bool
    rate_gbps: float

    def __str__(self) -> str:
        return f"{self.device}/{self.port}"


def open_port(
    sysfs_root: Path, device: str | None, port: int | None, timeout_seconds: float, queries_per_second: float
) -> MadPort:
    local = _local_ports(sysfs_root)
    if local:
        chosen = choose(local, device, port)
        device, port = chosen.device, chosen.port
        _log.info("sweeping the fabric that %s is on", chosen)
    try:
        return MadPort(device, port, timeout_seconds=timeout_seconds, queries_per_second=queries_per_second)
    except MadError as error:
        if not local:
            place = sysfs_root / "class" / "infiniband"
            cause = f"there is no InfiniBand port{f' on {device}' if device else ''} in {place}"
        else:
            cause = str(error) if LIBRARY in str(error) else f"cannot open {device}/{port}: {_umad_problem(error)}"
        raise MadError(f"{cause}. `sweep --ufm URL` needs no access to the fabric") from None


def choose(local: list[LocalPort], device: str | None, port: int | None) -> LocalPort:
    """Returns the fastest active InfiniBand port, because storage and management adapters are rarely the fastest."""
    wanted = [one for one in local if device in (None, one.device) and port in (None, one.port)]
    if not wanted:
        raise MadError(f"no port matches --device and --port; this host has {', '.join(map(str, local))}")
    infiniband = [one for one in wanted if one.link_layer == "InfiniBand"]
    if not infiniband:
        raise MadError(
            f"the link layer of {', '.join(map(str, wanted))} is not InfiniBand. RoCE and EFA switches answer no "
            "InfiniBand management queries, so there is nothing to sweep. `netmon-agent run` reports their congestion "
            "from the hosts (CNPs, ECN marks, pause time), and `netmon topology --push` takes Slurm's topology.conf"
        )
    active = [one for one in infiniband if one.active]
    if not active:
        raise MadError(
            f"no InfiniBand port is active ({', '.join(map(str, infiniband))}); is a subnet manager running?"
        )
    return max(active, key=lambda one: one.rate_gbps)


def _local_ports(sysfs_root: Path) -> list[LocalPort]:
    ports = []
    for path in sorted(sysfs_root.glob("class/infiniband/*/ports/*")):
        link_layer, state, rate = (read_text(path / name) or "" for name in ("link_layer", "state", "rate"))
        if link_layer and path.name.isdecimal():
            gbps = int(found[0]) if (found := re.match(r"\d+", rate)) else 0
            ports.append(LocalPort(path.parts[-3], int(path.name), link_layer, "ACTIVE" in state, gbps))
    return ports


def _umad_problem(error: MadError) -> str:
    files = list(UMAD_DIRECTORY.glob("umad*"))
    if not files:
        return f"there is no {UMAD_DIRECTORY}/umad*. Run `modprobe ib_umad`, or pass those devices to the container"
    if not any(os.access(file, os.R_OK | os.W_OK) for file in files):
        return f"this user may not use {UMAD_DIRECTORY}/umad*. Run as root, or grant access with a udev rule"
    return f"{error}. A virtual function, as in most VMs, may not send subnet management queries"
