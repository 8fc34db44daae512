"""Chooses and opens the local port to sweep from, or explains why there is none."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from netmon.base.errors import InputError
from netmon_agent.sources.mad import PERFORMANCE_CLASS, SUBNET_CLASS, VENDOR_CLASS, Channel, Pacer
from netmon_agent.sources.sysfs import read_text
from netmon_agent.sources.umad import LIBRARY, UMAD_DIRECTORY, MadError, Transport, Umad

SUBNET_QUERIES_PER_SECOND, COUNTER_QUERIES_PER_SECOND = 2000, 20_000
_SM_DISABLED = 0x400
_log = logging.getLogger(__name__)


class LocalPort(NamedTuple):
    device: str
    port: int
    link_layer: str
    active: bool
    rate_gbps: float
    guid: str = ""
    sends_smps: bool = True  # It can send subnet management packets.

    def __str__(self) -> str:
        return f"{self.device}/{self.port}"


class Channels(NamedTuple):
    subnet: Channel
    counters: Channel
    vendor: Channel

    def close(self) -> None:
        for channel in self:
            channel.close()


def channels_over(
    connect: Callable[[int], Transport], timeout_seconds: float, max_rate: int | None, m_key: int = 0
) -> Channels:
    """`connect` opens a transport for a management class. A `max_rate` holds for all queries, and 0 is no limit."""
    slow = fast = Pacer(max_rate) if max_rate else None
    if max_rate is None:
        slow, fast = Pacer(SUBNET_QUERIES_PER_SECOND), Pacer(COUNTER_QUERIES_PER_SECOND)
    with ExitStack() as stack:
        kinds = (SUBNET_CLASS, slow, m_key), (PERFORMANCE_CLASS, fast, 0), (VENDOR_CLASS, slow, 0)
        channels = Channels._make(
            Channel(stack.enter_context(closing(connect(number))), number, timeout_seconds, pacer, key)
            for number, pacer, key in kinds
        )
        stack.pop_all()
    return channels


def read_m_key(environ: Mapping[str, str]) -> int:
    """It comes from the environment, which no process list shows, and no message repeats it."""
    # env NETMON_M_KEY: The sweeper uses this M_Key, written as in `opensm.conf`. A subnet at protection level 2 or 3
    #   needs it.
    text = environ.get("NETMON_M_KEY", "").strip() or "0"
    if re.fullmatch(r"0[xX][0-9a-fA-F]{1,16}|0|[1-9][0-9]{0,19}", text) and not int(text, 0) >> 64:
        return int(text, 0)
    raise InputError("NETMON_M_KEY must be a number of at most 64 bits, in decimal or after 0x, as in opensm.conf")


def open_channels(
    sysfs_root: Path, device: str | None, port: int | None, timeout_seconds: float, max_rate: int | None
) -> Channels:
    m_key, local = read_m_key(os.environ), _local_ports(sysfs_root)
    for_subnet = for_others = device, port
    if local:
        first, second = pair_of(local, choose(local, device, port))
        for_subnet, for_others = (first.device, first.port), (second.device, second.port)
        _log.info("sweeping the %s that %s is on", "fabric" if first == second else "plane", first)
    tried = for_subnet

    def connect(management_class: int) -> Transport:
        nonlocal tried
        tried = for_subnet if management_class == SUBNET_CLASS else for_others
        return Umad(*tried, management_class)

    try:
        return channels_over(connect, timeout_seconds, max_rate, m_key)
    except MadError as error:
        if not local:
            place = sysfs_root / "class" / "infiniband"
            cause = f"there is no InfiniBand port{f' on {device}' if device else ''} in {place}"
        else:
            cause = (
                str(error) if LIBRARY in str(error) else f"cannot open {tried[0]}/{tried[1]}: {_umad_problem(error)}"
            )
        raise MadError(f"{cause}. `sweep --ufm URL` needs no access to the fabric") from None


def pair_of(local: list[LocalPort], chosen: LocalPort) -> tuple[LocalPort, LocalPort]:
    """Returns the port for subnet queries, and the one for all others.

    An XDR adapter is two devices with one port GUID. The one that sends subnet queries has a port for each plane.
    """
    guids = {one.guid for one in local if one.device == chosen.device and (one == chosen or chosen.sends_smps)} - {""}
    others = (one for one in local if one.guid in guids and one.sends_smps != chosen.sends_smps and one.active)
    other = next((one for one in others if one.device != chosen.device), chosen)
    return (chosen, other) if chosen.sends_smps else (other, chosen)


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
            guid, mask = (read_text(path / "gids/0") or "")[20:], read_text(path / "cap_mask") or ""
            sends_smps = not (re.fullmatch(r"0x[0-9a-f]+", mask) and int(mask, 16) & _SM_DISABLED)
            ports.append(
                LocalPort(path.parts[-3], int(path.name), link_layer, "ACTIVE" in state, gbps, guid, sends_smps)
            )
    return ports


def _umad_problem(error: MadError) -> str:
    files = list(UMAD_DIRECTORY.glob("umad*"))
    if not files:
        return f"there is no {UMAD_DIRECTORY}/umad*. Run `modprobe ib_umad`, or pass those devices to the container"
    if not any(os.access(file, os.R_OK | os.W_OK) for file in files):
        return f"this user may not use {UMAD_DIRECTORY}/umad*. Run as root, or grant access with a udev rule"
    return f"{error}. A virtual function, as in most VMs, may not send subnet management queries"
