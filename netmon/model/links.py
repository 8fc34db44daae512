"""GUIDs, link speeds and wait ticks, in the one form that all of netmon's readers use."""

from __future__ import annotations

import re
from functools import lru_cache

from netmon.base.errors import InputError

# One lane adds this much to the rate that sysfs and ibstat print.
LANE_GBPS = {"SDR": 2.5, "DDR": 5, "QDR": 10, "FDR10": 10, "FDR": 14, "EDR": 25, "HDR": 50, "NDR": 100, "XDR": 200}
PORT_STATES = {1: "DOWN", 2: "INIT", 3: "ARMED", 4: "ACTIVE"}
PHYS_STATES = {
    1: "Sleep",
    2: "Polling",
    3: "Disabled",
    4: "PortConfigurationTraining",
    5: "LinkUp",
    6: "LinkErrorRecovery",
    7: "Phy Test",
}
# These cards need an NVLink bridge. Without one, NVML reports their links as inactive, just as it does failed links.
BRIDGE_CARD = re.compile(r"PCIe|\bNVL\b|RTX|Quadro|TITAN|\bA[34]0\b|\bActive\b", re.IGNORECASE)

_PCIE_GENERATIONS = {"2.5": 1, "5": 2, "8": 3, "16": 4, "32": 5, "64": 6, "128": 7}  # by GT/s
_GUID = re.compile(r"(?:0x)?([0-9a-f]{1,16})")
# A short word of hexadecimal digits, such as a1, is taken for a name.
_TYPED_GUID = re.compile(r"0x[0-9a-f]{1,16}|(?:[0-9a-f]:?){15}[0-9a-f]", re.IGNORECASE)
_SWITCHX_TO_SWITCH_IB_2 = {0xC738, 0xC739, 0xC73A, 0xC73B, 0xC839, 0xCB20, 0xCF08}
_QUANTUM = {0xD2F0, 0xD2F2, 0xD2F4}


def normal_guid(text: str) -> str:
    """Returns a GUID as `0x` and 16 lower-case digits, however a tool printed it."""
    found = _GUID.fullmatch(text.strip().lower().replace(":", ""))
    if not found:
        raise InputError(f"{text[:40]!r} is not a GUID")
    return "0x" + found[1].zfill(16)


@lru_cache(maxsize=1 << 16)
def guid_or_text(text: str) -> str:
    """Returns a report's GUID in normal form. A malformed one is kept as it is, since it still identifies its port."""
    try:
        return normal_guid(text)
    except InputError:
        return text


def name_or_guid(text: str) -> str:
    """Returns a name that a person typed, or a GUID in normal form."""
    name = text.strip()
    return normal_guid(name) if _TYPED_GUID.fullmatch(name) else name


def normal_port(text: str) -> str:
    owner, slash, number = text.strip().rpartition("/")
    return name_or_guid(owner) + slash + number


def link_gbps(lanes: int | None, speed: str | None) -> float | None:
    return float(lanes * LANE_GBPS[speed]) if lanes and speed in LANE_GBPS else None


def pcie_generation(gigatransfers_per_s: str) -> int | None:
    return _PCIE_GENERATIONS.get(gigatransfers_per_s.removesuffix(".0"))


def switch_wait_tick_bytes(device_id: int | None, speed: str | None, lanes: int | None) -> float:
    """Returns the bytes that a switch port could have sent in one count of PortXmitWait (NVIDIA's ibdiagnet manual).

    The chip decides, so a Quantum port that runs at EDR still counts 8. The speed stands in for an unknown chip.
    """
    if device_id in _QUANTUM:
        return 8.0
    older = device_id in _SWITCHX_TO_SWITCH_IB_2 or LANE_GBPS.get(speed or "", 50) < 50
    return 32.0 * (lanes or 4) if older else 8.0
