"""Reads the devices under /sys/class/infiniband: InfiniBand, RoCE, EFA and others."""

from __future__ import annotations

import os
import re
from pathlib import Path

from msgspec.structs import replace

from netmon.base.text import natural_key
from netmon.base.units import count_text
from netmon.model.report import HostPort, PcieLink, Unread
from netmon_agent.settings import AgentSettings, matches
from netmon_agent.sources import lent, pci, sriov
from netmon_agent.sources.base import Every, Job, Reading, Round, Source, Unavailable, error_pace
from netmon_agent.sources.pause import PauseDurations
from netmon_agent.sources.rdma_port import SOURCE, RdmaPort
from netmon_agent.sources.sysfs import names_in, read_text
from netmon_agent.sources.wait import WaitCounter, WaitPoller
from netmon_agent.sources.wide_wait import WideWait

_PORT_NUMBER = re.compile(r"[0-9]{1,4}")
_OTHERS = "other adapters"  # This job reports what is not read. No device's name has a space.


class RdmaSource(Source):
    name = SOURCE

    def __init__(self, settings: AgentSettings, sysfs_root: Path) -> None:
        super().__init__(settings, sysfs_root)
        self._folder = sysfs_root / "class/infiniband"
        self._listed: dict[str, int] | None = None
        self._virtual_count = 0  # These virtual functions are left out.
        self._physical: set[Path] = set()
        self._unlisted: list[Path] = []  # These functions may be adapters, and have no RDMA device here.
        self._devices: dict[str, Device] = {}
        self._poller: WaitPoller | None = None

    def jobs(self) -> dict[str, Job]:
        try:
            with os.scandir(self._folder) as entries:
                listed = {entry.name: entry.inode() for entry in entries}
        except FileNotFoundError:
            listed = {}
        if listed != self._listed:
            self._find_devices(listed)
        elsewhere = lent.lent_adapters(self._unlisted)
        if not (self._devices or elsewhere):
            detail = "the settings leave out every RDMA device" if listed else f"no RDMA device in {self._folder}"
            raise Unavailable("absent", detail)
        self._poller = self._poller or WaitPoller(self._wait_counters)
        jobs: dict[str, Job] = {name: device.read for name, device in self._devices.items()}
        if elsewhere or self._virtual_count:
            note = f"left out: {count_text(self._virtual_count, 'virtual function')}" if self._virtual_count else ""
            jobs[_OTHERS] = lambda _: Reading(unread=elsewhere, note=note)
        return jobs

    def _find_devices(self, listed: dict[str, int]) -> None:
        """It only follows links and lists folders, which calls no driver."""
        settings, before = self.settings, self._listed or {}
        functions = {name: (self._folder / name / "device").resolve() for name in listed}
        physical = {name: function for name, function in functions.items() if not pci.is_virtual(function)}
        parents = {name: sriov.parents_of(functions[name], physical) for name in functions.keys() - physical.keys()}
        wanted = [name for name in sorted(listed, key=natural_key) if _wanted(settings, name)]
        # A virtual function is read only where `devices` picks it without its parent, or its parent is out of sight.
        names = [
            name
            for name in wanted
            if not any(matches((*settings.devices, *settings.exclude_devices), own) for own in parents.get(name, ()))
        ]
        # A device that was removed and added again has a new inode, and its old file descriptors no longer work.
        kept = {name: device for name, device in self._devices.items() if listed.get(name) == before[name]}
        devices = {name: kept.get(name) or Device(self.sysfs_root, name, functions[name], settings) for name in names}
        for name in devices.keys() & physical.keys():
            own = devices[name].virtual_functions
            own.physical = sriov.physical_functions(name, physical[name])
            own.visible = {self._folder / child: listed[child] for child in parents if name in parents[child]}
        self._physical |= {*lent.network_functions(self.sysfs_root), *filter(pci.address, physical.values())}
        unlisted = self._physical - set(functions.values())
        self._unlisted = [function for function in unlisted if not matches(settings.exclude_devices, function.name)]
        self._listed, self._devices, self._virtual_count = listed, devices, len(wanted) - len(names)

    def stand_in(self, subject: str) -> Reading:
        ports = self._devices[subject].ports if subject in self._devices else {}
        return Reading(ports=[replace(port.identity) for port in ports.values()])

    def close(self) -> None:
        if self._poller:
            self._poller.stop()
        self._listed, self._devices, self._poller = None, {}, None

    def _wait_counters(self) -> list[WaitCounter]:
        ports = (port for device in self._devices.values() for port in device.ports.values())
        return [port.counters.wait for port in ports if port.counters.wait]


class Device:
    """Reads one adapter. It opens no file before `read`, because only that call is guarded against a hang."""

    def __init__(self, sysfs_root: Path, name: str, function: Path, settings: AgentSettings) -> None:
        self._root, self._name, self._function, self._settings = sysfs_root, name, function, settings
        self._folder = sysfs_root / "class/infiniband" / name
        self._is_examined = self._is_virtual = self._is_on_hyper_v = False
        self._left_out: str | None = None
        self._numbers: list[int] = []
        self._pcie: PcieLink | None = None
        self._ports_pace, self._pcie_pace = Every(60), error_pace(settings.interval_seconds)
        self.virtual_functions = sriov.VirtualFunctions()
        self.ports: dict[int, RdmaPort] = {}  # replaced and never changed in place, because the poller iterates over it

    def read(self, turn: Round) -> Reading:
        if not self._is_examined:
            self._left_out, self._is_examined = self._reason_to_leave_out(self._function), True
            self._is_on_hyper_v = (self._root / "bus/vmbus").is_dir()
        if self._left_out:
            return Reading(note=f"{self._name} is left out: {self._left_out}")
        if ports_are_due := self._ports_pace.due(turn) or not self._numbers:
            self._find_ports(self._function)
        if pcie_is_due := bool(self.ports) and self._pcie_pace.due(turn):
            self._pcie = pci.link(self._function)
        # Hyper-V ties a function to its interface only after the device has appeared, so it is asked more often.
        if ports_are_due or (pcie_is_due and self._is_on_hyper_v):
            self._is_virtual = self._is_virtual or sriov.may_come_and_go(self._function)
        reading = Reading()
        for reader in self.ports.values():
            port, unread = reader.read(turn)
            port.pcie, port.virtual = self._pcie, self._is_virtual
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
        folder = self._folder / "ports" / str(number)
        return RdmaPort(folder, identity, self._settings.interval_seconds, extras, self.virtual_functions)


def _wanted(settings: AgentSettings, device: str) -> bool:
    return device.isprintable() and matches(settings.devices, device) and not matches(settings.exclude_devices, device)
