"""Reads where devices sit in the PCIe tree, how its bridges are set, and which kernel modules are loaded."""

from __future__ import annotations

import os
import resource
from pathlib import Path

from netmon.model.check import PciPlace
from netmon_agent.sources import pci
from netmon_agent.sources.sysfs import read_bytes, read_text

# These come from linux/pci_regs.h.
_FIRST_EXTENDED_CAPABILITY, _ACS_ID, _ACS_CONTROL = 0x100, 0x0D, 6
_ACS_REDIRECTS = 0x04 | 0x08  # the bits for redirecting requests and completions
_MAX_CAPABILITIES = 64
# NCCL and NVSHMEM look for these files.
_PEER_MEMORY = (
    "module/nvidia_peermem/version",
    "kernel/mm/memory_peers/nv_mem/version",
    "kernel/mm/memory_peers/nv_mem_nc/version",
    "kernel/mm/memory_peers/nvidia-peermem/version",
)


def pci_place(sysfs_root: Path, address: str | None) -> PciPlace | None:
    if address is None or not (function := (sysfs_root / "bus/pci/devices" / address).resolve()).is_dir():
        return None
    numa = read_text(function / "numa_node") or ""  # -1 where the firmware does not say
    bridges = tuple(filter(None, map(pci.address, reversed(function.parents))))
    return PciPlace(bridges, int(numa) if numa.isdecimal() else None)


def acs_redirects(sysfs_root: Path, bridge: str) -> bool | None:
    """Returns whether a bridge's ACS redirects peer-to-peer traffic.

    Without root it returns None, because the kernel then shows only the start of the configuration space.
    """
    try:
        with (sysfs_root / "bus/pci/devices" / bridge / "config").open("rb", buffering=0) as config:
            offset = _FIRST_EXTENDED_CAPABILITY
            for _ in range(_MAX_CAPABILITIES):
                capability = os.pread(config.fileno(), 8, offset)
                if len(capability) < 8:
                    return None
                header = int.from_bytes(capability[:4], "little")
                if header & 0xFFFF == _ACS_ID:
                    return bool(capability[_ACS_CONTROL] & _ACS_REDIRECTS)
                if (offset := header >> 20 & 0xFFC) < _FIRST_EXTENDED_CAPABILITY:
                    return False
    except OSError:
        pass
    return None


def has_peer_memory(sysfs_root: Path) -> bool:
    return any(read_text(sysfs_root / name) for name in _PEER_MEMORY)


def has_open_driver(sysfs_root: Path) -> bool | None:
    """Returns whether the NVIDIA module is the open one. The kernel marks a proprietary module with the taint P."""
    taint = read_text(sysfs_root / "module/nvidia/taint")
    return None if taint is None else "P" not in taint


def is_virtual() -> bool:
    return b" hypervisor" in read_bytes(Path("/proc/cpuinfo"), 4096)


def memlock_bytes() -> int | None:
    """Returns this process's limit on locked memory, or None if it is unlimited."""
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    return None if limit == resource.RLIM_INFINITY else limit
