"""Reads an adapter's PCI address, PCIe link and vital product data."""

from __future__ import annotations

import os
import re
from pathlib import Path

from netmon.model.links import pcie_generation
from netmon.model.report import PcieLink
from netmon_agent.sources.sysfs import names_in, read_bytes, read_text

_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_CONNECTX_7_INFINIBAND = "0x1021", "0x020700"  # These are its PCI device id and class.
_WIDTHS = ("1", "2", "4", "8", "12", "16", "32")  # a virtual function says 0, 63 or 255


def address(function: Path) -> str | None:
    return function.name if _ADDRESS.fullmatch(function.name) else None


def driver(function: Path) -> str | None:
    try:
        return (function / "driver").readlink().name
    except OSError:
        return None


def is_virtual(function: Path) -> bool:
    """True for an SR-IOV virtual function. Inside a virtual machine, one looks like a physical function."""
    return os.path.lexists(function / "physfn")


def card_functions(function: Path) -> list[Path]:
    """Returns the physical functions of the card that this function is on."""
    slot = function.name.rpartition(".")[0]
    names = [name for name in names_in(function.parent) if name.startswith(f"{slot}.")] if address(function) else []
    return [function.parent / name for name in names if not is_virtual(function.parent / name)] or [function]


def link(function: Path) -> PcieLink | None:
    """The paths are plain text, because making a Path costs about as much as reading one of these files."""
    width = _width(f"{function}/current_link_width")
    if width is None:
        return None
    # A card that is newer than its slot is not degraded.
    limits = [_generation(f"{end}/max_link_speed") for end in (function, function.parent)]
    return PcieLink(
        width=width,
        max_width=_width(f"{function}/max_link_width"),
        generation=_generation(f"{function}/current_link_speed"),
        max_generation=min(filter(None, limits)) if limits[0] else None,
    )


def manages_nvswitch(function: Path) -> bool:
    """Returns True for the ConnectX-7 that manages the NVSwitches of an HGX B200 or B300 board.

    Only some of its PCI functions are marked, so all of them are checked. Only root can read the mark.
    """
    functions = card_functions(function)
    if any(products := [read_bytes(own / "vpd", 4096) for own in functions]):
        return any(b"SW_MNG" in product for product in products)
    # As an adapter, this chip has one or two InfiniBand ports. A virtual machine may put four adapters in one slot.
    models = ((read_text(own / "device"), read_text(own / "class")) for own in functions)
    if len(functions) != 4 or any(model != _CONNECTX_7_INFINIBAND for model in models):
        return False
    chips = [read_text(path) for own in functions for path in own.glob("infiniband/*/sys_image_guid")]
    return len(chips) >= 4 and len(set(chips)) == 1 and chips[0] is not None


def _width(path: str) -> int | None:
    text = read_text(path)
    return int(text) if text in _WIDTHS else None


def _generation(path: str) -> int | None:
    """Returns the PCIe generation for a speed such as `16.0 GT/s PCIe`, or `16 GT/s` on older kernels."""
    return pcie_generation((read_text(path) or "").partition(" ")[0])
