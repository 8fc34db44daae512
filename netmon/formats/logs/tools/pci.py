"""Reads PCIe links and ACS from `lspci -vv`, whole or through grep, and from the kernel's log."""

from __future__ import annotations

import re

from netmon.formats.logs.tools.base import PCI_ADDRESS, Parser
from netmon.model.links import pcie_generation
from netmon.model.report import PcieLink
from netmon.model.tools import PciDevice

_HEADING = re.compile(rf"(?<!\S)({PCI_ADDRESS}) ([A-Z\d][\w /()+-]{{2,50}}?)(?: \[\w{{4}}\])?: (.*)")
_LINK = re.compile(r"\bLnk(Cap|Sta): .*?Speed ([\d.]{1,5}|unknown)(?:GT/s)?( \(\w+\))?, Width x(\d\d?)( \(\w+\))?")
_ACS = re.compile(r"\bACSCtl: SrcValid([+-])")
_BUSES = re.compile(r"secondary=([0-9a-f]{2}), subordinate=([0-9a-f]{2})")
_PORT_TYPE = re.compile(r"Express (?:\(v\d\) )?(Root|Downstream|Upstream) Port")
_RATE = r"([\d.]{1,5}) GT/s(?: PCIe)? x(\d\d?) link"
_AVAILABLE = re.compile(
    rf"(\w+) ({PCI_ADDRESS}): [\d.]+ Gb/s available PCIe bandwidth(?: \(|, (limited) by ){_RATE}(?:.* with {_RATE})?"
)
_ADAPTER = re.compile(r"Mellanox|ConnectX|BlueField|NetXtreme-E|BCM57[456]\d\d|E810|Omni-Path|Elastic Fabric|15b3")
_ADAPTER_DRIVERS = ("mlx5_core", "mlx4_core", "bnxt_en", "ice", "ionic")
_SWITCH = re.compile(r"PLX|PEX ?\d|Broadcom|Mellanox|Switchtec|PMC-Sierra|Microchip")


class Devices(Parser):
    marks = ("LnkSta:", "LnkCap:", "ACSCtl:", "available PCIe bandwidth", ": Mellanox Tech", ": NVIDIA Corporation")

    def line(self, host: str | None, line: str) -> None:
        devices = self._output.pci
        if found := _HEADING.search(line[:300]):
            devices.add(host, found[1], _described(found[1], found[2], found[3]))
        elif "PCIe bandwidth" in line and (found := _AVAILABLE.search(line[:1000])):
            self._logged(host, found)
        elif "Lnk" in line:
            for found in _LINK.finditer(line[:1000]):
                self._link(host, found)
        elif found := _ACS.search(line):
            device = self._device(host, (last := devices.last(host)) is not None and last.redirects is not None)
            is_cut = "ReqRedir" not in line
            device.redirects = found[1] == "+" if is_cut else "ReqRedir+" in line or "CmpltRedir+" in line
        elif (found := _BUSES.search(line)) and (last := devices.last(host)):
            last.buses = range(int(found[1], 16), int(found[2], 16) + 1)
        elif (found := _PORT_TYPE.search(line)) and (last := devices.last(host)):
            last.role = "root" if found[1] == "Root" else "switch"

    def _device(self, host: str | None, is_next: bool) -> PciDevice:
        """Returns the device that a line is about. Through grep, only a repeated line shows that it is the next."""
        devices = self._output.pci
        return (not is_next and devices.last(host)) or devices.add(host, str(devices.added), PciDevice())

    def _link(self, host: str | None, found: re.Match[str]) -> None:
        last, generation, width = self._output.pci.last(host), pcie_generation(found[2]), int(found[4])
        if found[1] == "Cap":
            link = self._device(host, bool(last and (last.link.max_width, last.link.width) != (None, None))).link
            link.max_generation, link.max_width = generation, width
        else:
            device = self._device(host, bool(last and last.link.width is not None))
            device.link.generation, device.link.width = generation, width
            device.is_slow, device.is_narrow = found[3] == " (downgraded)", found[5] == " (downgraded)"

    def _logged(self, host: str | None, found: re.Match[str]) -> None:
        """The kernel gives the narrowest link on the way to the CPU. Its line for any device is of no use alone."""
        driver, address, limited, speed, width, best_speed, best_width = found.groups()
        if driver in _ADAPTER_DRIVERS:
            link = PcieLink(generation=pcie_generation(speed), width=int(width))
            if best_speed or not limited:
                link.max_generation, link.max_width = pcie_generation(best_speed or speed), int(best_width or width)
            self._output.pci.add(host, address, PciDevice(address, "adapter", link, is_slow=bool(limited)))


def _described(address: str, kind: str, model: str) -> PciDevice:
    device = PciDevice(address, "other", is_virtual=bool(re.search("QEMU|Red Hat|VMware|Hyper-V|Virtual Func", model)))
    if kind.startswith(("3D", "VGA", "Display", "Processing")) and re.search("NVIDIA|Instinct", model):
        device.role = "gpu"
    elif kind.startswith("Infiniband") or (kind.startswith(("Ethernet", "Network")) and _ADAPTER.search(model)):
        device.role = "adapter"
    elif kind.startswith("PCI bridge"):
        device.role = "switch" if _SWITCH.search(model) else "root"
    return device
