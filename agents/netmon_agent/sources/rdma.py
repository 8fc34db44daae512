"""Reads the devices under /sys/class/infiniband: InfiniBand, RoCE, EFA and others."""

from __future__ import annotations

import os
import re
from pathlib import Path

from msgspec.structs import replace

from netmon.base.text import natural_key
from netmon.model.report import HostPort, PcieLink, Unread
from netmon_agent.settings import AgentSettings, matches
from netmon_agent.sources import pci
from netmon_agent.sources.base import Every, Job, Reading, Round, Source, Unavailable, error_pace
from netmon_agent.sources.pause import PauseDurations
from netmon_agent.sources.rdma_port import SOURCE, RdmaPort
from netmon_agent.sources.sysfs import names_in, read_text
from netmon_agent.sources.wait import WaitCounter, WaitPoller
from netmon_agent.sources.wide_wait import WideWait

_PORT_NUMBER = re.compile(r"[0-9]{1,4}")


class RdmaSource(Source):
    name = SOURCE

    def __init__(self, settings: AgentSettings, sysfs_root: Path) -> None:
        super().__init__(settings, sysfs_root)
        self._folder = sysfs_root / "class/infiniband"
        self._listed: dict[str, int] = {}
        self._devices: dict[str, Device] = {}
        self._poller: WaitPoller | None = None

    def jobs(self) -> dict[str, Job]:
        try:
            with os.scandir(self._folder) as entries:
                listed = {entry.name: entry.inode() for entry in entries}
        except FileNotFoundError:
            listed = {}
        if listed != self._listed:
            # A device that was removed and added again has a new inode, and its old file descriptors no longer work.
            kept = {name: device for name, device in self._devices.items() if listed.get(name) == self._listed[name]}
            names = sorted((name for name in listed if _wanted(self.settings, name)), key=natural_key)
            self._devices = {name: kept.get(name) or Device(self.sysfs_root, name, self.settings) for name in names}
            self._listed = listed
        if not self._devices:
            detail = "the settings leave out every RDMA device" if listed else f"no RDMA device in {self._folder}"
            raise Unavailable("absent", detail)
        self._poller = self._poller or WaitPoller(self._wait_counters)
        return {name: device.read for name, device in self._devices.items()}

    def stand_in(self, subject: str) -> Reading:
        return Reading(ports=[replace(port.identity) for port in self._devices[subject].ports.values()])

    def close(self) -> None:
        if self._poller:
            self._poller.stop()
        self._listed, self._devices, self._poller = {}, {}, None

    def _wait_counters(self) -> list[WaitCounter]:
        ports = (port for device in self._devices.values() for port in device.ports.values())
        return [port.counters.wait for port in ports if port.counters.wait]


class Device:
    """Reads one adapter. It opens no file before `read`, because only that call is guarded against a hang."""

    def __init__(self, sysfs_root: Path, name: str, settings: AgentSettings) -> None:
        self._root, self._name, self._settings = sysfs_root, name, settings
        self._folder = sysfs_root / "class/infiniband" / name
        self._function: Path | None = None
        self._left_out: str | None = None
        self._numbers: list[int] = []
        self._pcie: PcieLink | None = None
        self._ports_pace, self._pcie_pace = Every(60), error_pace(settings.interval_seconds)
        self.ports: dict[int, RdmaPort] = {}  # replaced and never changed in place, because the poller iterates over it

    def read(self, turn: Round) -> Reading:
        if self._function is None:
            function = (self._folder / "device").resolve()
            self._left_out, self._function = self._reason_to_leave_out(function), function
        if self._left_out:
            return Reading(note=f"{self._name} is left out: {self._left_out}")
        if self._ports_pace.due(turn) or not self._numbers:
            self._find_ports(self._function)
        if self.ports and self._pcie_pace.due(turn):
            self._pcie = pci.link(self._function)
        reading = Reading()
        for reader in self.ports.values():
            port, unread = reader.read(turn)
            port.pcie = self._pcie
            reading.ports.append(port)
            reading.unread += unread
        if not self._numbers:
            reading.unread.append(Unread(source=SOURCE, subject=self._name, reason="it lists no ports"))
        return reading

    def _reason_to_leave_out(self, function: Path) -> str | None:
        verbs = function / "infiniband_verbs"
        usable = {read_text(verbs / name / "ibdev") for name in names_in(verbs)} - {None}
        if usable and self._name not in usable:
            return "a subnet management device"
        for parent in names_in(function / "physfn/infiniband"):
            if _wanted(self._settings, parent) and (self._folder.parent / parent).exists():
                return f"a virtual function of {parent}"
        return "it manages the NVSwitches" if pci.manages_nvswitch(function) else None

    def _find_ports(self, function: Path) -> None:
        numbers = sorted(int(name) for name in names_in(self._folder / "ports") if _PORT_NUMBER.fullmatch(name))
        if numbers != self._numbers:
            wanted = [n for n in numbers if not matches(self._settings.exclude_devices, f"{self._name}/{n}")]
            self.ports = {number: self.ports.get(number) or self._new_port(number, function) for number in wanted}
            self._numbers = numbers

    def _new_port(self, number: int, function: Path) -> RdmaPort:
        identity = HostPort(
            device=self._name,
            port=number,
            role=self._settings.roles.of(self._name, number),
            board_id=read_text(self._folder / "board_id"),
            hca_type=read_text(self._folder / "hca_type"),
            firmware=read_text(self._folder / "fw_ver"),
            pci_address=pci.address(function),
            wait_tick_bytes=self._settings.wait_tick_bytes,
        )
        extras = (PauseDurations(self._root), WideWait(self._root))
        return RdmaPort(self._folder / "ports" / str(number), identity, self._settings.interval_seconds, extras)


def _wanted(settings: AgentSettings, device: str) -> bool:
    return device.isprintable() and matches(settings.devices, device) and not matches(settings.exclude_devices, device)
