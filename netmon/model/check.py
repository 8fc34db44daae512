"""The check of one node: what it reads beyond a report, and the document that it prints."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from netmon.model.health import Finding, Health

CheckName = Literal[
    "ports",
    "rates",
    "errors",
    "nvlinks",
    "pcie",
    "gpu_fabric",
    "clocks",
    "xids",
    "gpudirect",
    "acs",
    "memlock",
    "affinity",
    "sources",
    "collector",
    "probe",
]
Result = Literal["ok", "info", "warning", "critical", "unknown"]


class Xid(NamedTuple):
    """An error that NVIDIA's driver wrote to the kernel's log."""

    code: int
    pci_slot: str  # This is a PCI address without its function.
    age_seconds: float
    fatal: bool


class PciPlace(NamedTuple):
    bridges: tuple[str, ...]  # They run from the root port down to the device.
    numa_node: int | None


class Outcome(NamedTuple):
    """What one rule saw. `known` is False where it could not look."""

    name: CheckName
    observed: str
    expected: str
    findings: Sequence[Finding] = ()
    known: bool = True


class Check(Struct, kw_only=True):
    name: CheckName
    result: Result
    observed: str
    expected: str


class NodeHealth(Health, kw_only=True):
    node: str
    checks: list[Check] = []
