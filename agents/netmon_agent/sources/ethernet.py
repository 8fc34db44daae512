"""Reads Ethernet interfaces."""

from __future__ import annotations

import os
import socket
from pathlib import Path

import psutil

from netmon.model.report import Interface
from netmon_agent.settings import AgentSettings, matches
from netmon_agent.sources import ethtool, pci
from netmon_agent.sources.base import Every, Job, Reading, Round, Source

# These drivers connect a container to its host. Other virtual interfaces (bridges, bonds, VLANs) are left out, because
# they count another interface's bytes again.
_UPLINK_DRIVERS = ("veth", "macvlan", "ipvlan", "netkit", "tun")
_REPRESENTOR_DRIVERS = ("mlx5e_rep", "ice_repr")
_BUSLESS_DRIVERS = ("hv_netvsc",)
_MAX_INTERFACES = 512
# These are the columns of /proc/net/dev, in the order of its heading.
_COLUMNS = {"tx_bytes": 8, "rx_bytes": 0, "tx_packets": 9, "rx_packets": 1}
_COLUMNS |= {"tx_errors": 10, "rx_errors": 2, "tx_drops": 11, "rx_drops": 3}
_TRAFFIC_FILE = Path("/proc/net/dev")


class EthernetSource(Source):
    name = "ethernet"

    def __init__(self, settings: AgentSettings, sysfs_root: Path) -> None:
        super().__init__(settings, sysfs_root)
        self._present: set[str] = set()
        self._chosen: dict[str, bool] = {}  # True for a hardware interface
        self._up: dict[str, bool | None] = {}
        self._speeds_mbps: dict[str, int] = {}
        self._choose_again = Every(60)

    def jobs(self) -> dict[str, Job]:
        return {"interfaces": self.read}

    def stand_in(self, subject: str) -> Reading:
        return Reading(interfaces=[Interface(name=name) for name in self._chosen])

    def read(self, turn: Round) -> Reading:
        traffic = _traffic()
        if stale := self._choose_again.due(turn) or traffic.keys() != self._present:
            self._present = set(traffic)
            self._chosen = dict(sorted(self._choose().items())[:_MAX_INTERFACES])
        up = {name: _is_up(name) for name in self._chosen}
        if stale or up != self._up:
            # This is done rarely, because it queries the driver of every interface, including each container's.
            self._speeds_mbps = {name: link.speed for name, link in psutil.net_if_stats().items()}
            self._up = up
        reading = Reading()
        for name, hardware in self._chosen.items():
            counts, speed_mbps = traffic[name].split(), self._speeds_mbps.get(name, 0)
            counters = {counter: int(counts[column]) for counter, column in _COLUMNS.items()}
            # A veth always reports 10 Gb/s, whatever it can carry.
            rate_gbps = speed_mbps / 1000 if up[name] and hardware and speed_mbps > 0 else None
            reading.interfaces.append(Interface(name=name, up=up[name], rate_gbps=rate_gbps, counters=counters))
        return reading

    def _choose(self) -> dict[str, bool]:
        kinds = {name: _kind(name, self.sysfs_root) for name in self._present if name.isprintable()}
        has_rate = {name: kind in ("hardware", "function") for name, kind in kinds.items()}
        if self.settings.interfaces is not None:
            return {name: has_rate[name] for name in kinds if matches(self.settings.interfaces, name)}
        hardware = [name for name, kind in kinds.items() if kind == "hardware"]
        uplinks = [name for name, kind in kinds.items() if kind in ("uplink", "function")]
        if uplinks:
            # The host's end of a container's veth has no address, and neither has a virtual function between two pods.
            addresses = psutil.net_if_addrs()
            own = [n for n in uplinks if n in self._chosen or any(map(_is_routable, addresses.get(n, ())))]
            uplinks = own if own or hardware or len(uplinks) > 1 else uplinks
        return {name: has_rate[name] for name in (*hardware, *uplinks)}


def _traffic() -> dict[str, str]:
    """Returns each interface's counts as text. psutil would parse them all, and a node may have one for each pod."""
    with _TRAFFIC_FILE.open("rb", buffering=0) as file:
        lines = os.fsdecode(file.read()).split("\n")[2:-1]
    return {name.strip(): counts for name, _, counts in (line.rpartition(":") for line in lines)}


def _is_up(name: str) -> bool | None:
    try:
        return ethtool.is_running(name)
    except OSError:  # the interface was just removed
        return None


def _is_routable(address: tuple[object, ...]) -> bool:
    family, text = address[:2]
    return family in (socket.AF_INET, socket.AF_INET6) and not str(text).startswith(("fe80:", "169.254."))


def _kind(name: str, sysfs_root: Path) -> str:
    try:
        if not ethtool.is_ethernet(name):
            return "other"
    except OSError:  # the interface was just removed
        return "other"
    try:
        driver = ethtool.driver(name)
    except OSError:  # a sandbox's interface has no driver to ask
        return "uplink"
    if driver.name in _UPLINK_DRIVERS:
        return "uplink"
    on_a_bus = driver.bus not in ("", "N/A") or driver.name in _BUSLESS_DRIVERS
    if on_a_bus and pci.is_virtual(sysfs_root / "bus/pci/devices" / driver.bus):
        return "function"
    return "hardware" if on_a_bus and driver.name not in _REPRESENTOR_DRIVERS else "other"
