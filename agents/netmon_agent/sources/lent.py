"""Finds the adapters that are lent to a pod or a virtual machine. They have no RDMA device here, yet are not lost."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from netmon.model.report import Unread
from netmon_agent.sources import pci
from netmon_agent.sources.rdma_port import SOURCE
from netmon_agent.sources.sysfs import names_in, read_text

_NETWORK_CLASSES = ("0x02", "0x0c06")


def network_functions(sysfs_root: Path) -> set[Path]:
    """Returns the physical PCI functions that may be RDMA adapters."""
    folder = sysfs_root / "bus/pci/devices"
    classes = {folder / name: read_text(folder / name / "class") for name in names_in(folder)}
    found = (path.resolve() for path, code in classes.items() if code is None or code.startswith(_NETWORK_CLASSES))
    return {function for function in found if not pci.is_virtual(function)}


def lent_adapters(functions: Collection[Path]) -> list[Unread]:
    """Returns an entry for each of these functions that is in use elsewhere. They must have no RDMA device in sight."""
    reasons = {function.name: _whereabouts(function) for function in functions}
    return [Unread(source=SOURCE, subject=name, reason=why, lent=True) for name, why in sorted(reasons.items()) if why]


def _whereabouts(function: Path) -> str | None:
    driver = pci.driver(function)
    if driver and "vfio" in driver:
        return f"the adapter is bound to {driver}, for a virtual machine"
    # The kernel keeps these folders while the device exists in any namespace. A driver that fails removes them.
    if driver and any((function / name).is_dir() for name in ("infiniband", "infiniband_verbs")):
        return "the adapter is in another network namespace, such as a pod's"
    return None
