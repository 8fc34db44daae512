"""Judges the PCIe links and the ACS settings from lspci, mlxlink and the kernel's log."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from netmon.base.units import count_text
from netmon.explain.counters import some
from netmon.explain.tools.base import Answer, Evidence, at, live_findings
from netmon.model.health import Severity
from netmon.model.report import Gpu, HostPort, PcieLink
from netmon.model.tools import PciDevice
from netmon.rules.node.pcie import carried_bytes_per_s, is_lowered, link_text

_NOUNS = {"adapter": "adapter", "gpu": "GPU", None: "device"}
_MAX_DEVICES = 128  # A report has no more GPUs.


def judge_links(evidence: Evidence) -> Answer:
    answer = Answer()
    for place, listed in evidence.listings(lambda output: output.pci):
        # The functions of one card share its link.
        cards = {key.rpartition(".")[0] or key: own for key, own in reversed(listed.items()) if not own.is_virtual}
        devices = [own for own in reversed(cards.values()) if own.role in _NOUNS and own.link.width]
        if devices:
            answer.facts.append(at(place, f"PCIe links: {_described(devices)}"))
        elif counts := [
            count_text(count, _NOUNS[role])
            for role in ("adapter", "gpu")
            if (count := sum(own.role == role for own in cards.values()))
        ]:
            answer.facts.append(at(place, f"lspci lists {' and '.join(counts)}; sudo lspci -vv shows their links"))
        elif any(own.role for own in listed.values()):
            answer.facts.append(at(place, "lspci lists no GPU or RDMA adapter that netmon knows"))
        _adapters(answer, place, [own for own in devices if own.role == "adapter"], evidence.given.link_gbps)
        _gpus(answer, place, [own for own in devices if own.role == "gpu"][:_MAX_DEVICES])
        _partly_known(answer, place, devices)
    return answer


def _name(device: PciDevice) -> str:
    return f"The {_NOUNS[device.role]} at {device.address}" if device.address else f"One {_NOUNS[device.role]}"


def _gbps(link: PcieLink) -> float:
    return carried_bytes_per_s(link.width, link.generation) * 8 / 1e9


def _described(devices: Sequence[PciDevice]) -> str:
    alike = defaultdict(list)
    for own in devices:
        rate = f", {_gbps(own.link):.0f} Gb/s" if own.role == "adapter" and _gbps(own.link) else ""
        alike[_NOUNS[own.role], link_text(own.link.width, own.link.generation) + rate].append(own.address)
    return "; ".join(
        f"{count_text(len(addresses), noun)} at {link}" + (f" ({some(named)})" if named else "")
        for (noun, link), addresses in list(alike.items())[:8]
        for named in [list(filter(None, addresses))]
    )


def _adapters(answer: Answer, place: str | None, adapters: Sequence[PciDevice], link_gbps: float | None) -> None:
    """Without the port's rate, an adapter is taken to need all that its PCIe link can do."""
    like_cards = defaultdict(list)
    for own in adapters[:_MAX_DEVICES]:
        like_cards[own.link.max_width, own.link.max_generation].append(own)
    for best, cards in like_cards.items():
        gbps = min(carried_bytes_per_s(*best) * 8 / 1e9, link_gbps or math.inf)
        ports = [
            HostPort(device=_name(own), port=1, state="ACTIVE", role="compute", rate_gbps=gbps, pcie=own.link)
            for own in cards
        ]
        for found in live_findings(("pcie_degraded",), ports) if any(is_lowered(own.link) for own in cards) else ():
            answer.adopt(place, found)
    short = [own for own in adapters if 0 < _gbps(own.link) < (link_gbps or 0) and not is_lowered(own.link)]
    if short:
        summary = f"PCIe cannot carry {link_gbps:g} Gb/s for {_described(short)}"
        answer.add(place, "pcie_degraded", "info", summary, "If these are compute adapters, that limits their rate.")


def _gpus(answer: Answer, place: str | None, gpus: Sequence[PciDevice]) -> None:
    if any(is_lowered(own.link) for own in gpus):
        reported = [Gpu(index=index, pcie=own.link) for index, own in enumerate(gpus)]
        for found in live_findings(("pcie_degraded",), gpus=reported):
            _, index, rest = found.summary.split(" ", 2)
            found.summary = f"{_name(gpus[int(index)])} {rest}"  # lspci does not give a GPU's number.
            answer.adopt(place, found)


def _partly_known(answer: Answer, place: str | None, devices: Sequence[PciDevice]) -> None:
    """Judges the links of which grep has dropped the device or the best that it can do."""
    for own in devices:
        link = own.link
        is_narrow = own.is_narrow or (link.width or 0) < (link.max_width or 0)
        if (own.role and link.max_width) or not (is_narrow or own.is_slow or is_lowered(link)):
            continue
        is_chosen = bool(own.role) or len(devices) == 1  # In a list of all devices, many bridges are narrow.
        severity: Severity = "warning" if (is_narrow and is_chosen) or own.role == "adapter" else "info"
        best = f"can do {link_text(link.max_width, link.max_generation)}" if link.max_width else "can do more"
        idle = "" if is_narrow or own.role == "adapter" else ". An idle GPU lowers its speed by itself"
        summary = f"{_name(own)} runs its PCIe link at {link_text(link.width, link.generation)}, and {best}{idle}"
        answer.add(place, "pcie_degraded", severity, summary)


def _matters(bridge: PciDevice, listed: dict[str, PciDevice]) -> bool:
    """False if the listing shows that no GPU or adapter is behind the bridge."""
    ends = [own.address for own in listed.values() if own.role in ("gpu", "adapter") and own.address]
    if bridge.buses is None or not bridge.address or not ends:
        return True
    behind = {f"{bridge.address[:-7]}{bus:02x}" for bus in bridge.buses}  # An address is [DOMAIN:]BUS:DEVICE.FUNCTION.
    return any(address[:-5] in behind for address in ends)


def judge_acs(evidence: Evidence) -> Answer:
    """Traffic between a GPU and an adapter turns round in a PCIe switch, so only a switch's ACS can send it further."""
    answer = Answer()
    step = (
        "On bare metal, turn ACS off in the BIOS, or for each such bridge with setpci -s ADDRESS ECAP_ACS+0x6.w=0000. "
        "A virtual machine needs ACS, and ATS on its adapters."
    )
    for place, listed in evidence.listings(lambda output: output.pci):
        if not (stated := [own for own in listed.values() if own.redirects is not None]):
            continue
        on = [own for own in stated if own.redirects]
        counted = f"{len(on)} of {count_text(len(stated), 'PCIe device')}"
        if switches := [own.address or "?" for own in on if own.role == "switch" and _matters(own, listed)]:
            summary = (
                f"ACS is on at {count_text(len(switches), 'PCIe switch port')} ({some(switches)}), so traffic between "
                "the GPUs and adapters behind them goes through the CPU, and can be slow or hang"
            )
            is_virtual = any(own.is_virtual and own.role != "adapter" for own in listed.values())
            answer.add(place, "misconfigured", "info" if is_virtual else "warning", summary, step)
        elif any(own.role is None for own in on):
            summary = f"ACS is on at {counted}. On a switch between a GPU and its adapter, it slows or hangs GPUDirect"
            answer.add(place, "misconfigured", "warning", summary, f"The whole of lspci -vvv shows which. {step}")
        else:
            harmless = f"ACS is on at {counted}, none of them a switch in front of a GPU or an adapter"
            answer.facts.append(at(place, harmless if on else "ACS is off wherever lspci shows it"))
    return answer
