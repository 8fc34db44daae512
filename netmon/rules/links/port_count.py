"""Whether a node has as many compute ports up as it should."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from netmon.model.health import Finding
from netmon.model.report import Report
from netmon.rules.node.gpu_fabric import own_finding

_NUMBERED = re.compile(r"([a-z0-9]+_)(\d{1,2})")
_MAX_CANDIDATES = 6


def too_few_ports(report: Report, compute: Collection[str], expected: int, listed: Sequence[str]) -> Finding | None:
    """`compute` holds port keys, and `listed` the devices or ports that the settings call compute by name."""
    up = [port for port in report.ports if port.key in compute and port.state != "DOWN"]
    if len(up) >= expected:
        return None
    present = {name for port in report.ports for name in (port.device, port.key)}
    absent = [name for name in listed if name not in present]
    down = [port.key for port in report.ports if port.state == "DOWN"]
    hints = [f"down: {', '.join(down)}"] if down else []
    if absent:
        hints.append(f"missing: {', '.join(absent)}")
    elif gaps := _gaps({port.device for port in report.ports}):
        hints.append(f"there is no {', '.join(gaps)}")
    hints += [f"up: {', '.join(port.key for port in up)}"] if up else []
    return own_finding(
        report,
        "link_down",
        "ports",
        "critical",
        summary="; ".join([f"{report.node} has {len(up)} of {expected} compute ports up", *hints]),
        evidence={"ports_up": [port.key for port in up], "ports_expected": expected, "missing": absent},
        next_step="Compare ibstat -l and lspci with a good node's, and look in dmesg for an adapter that failed to "
        "start. If a port that is up was not counted, set roles.compute.",
    )


def _gaps(devices: Collection[str]) -> list[str]:
    """The kernel numbers a driver's devices from 0, so a hole is a hint. Bonds leave holes too."""
    numbered = [(match[1], int(match[2])) for device in devices if (match := _NUMBERED.fullmatch(device))]
    gaps = {(stem, n) for stem, number in numbered for n in range(number)} - set(numbered)
    return [f"{stem}{n}" for stem, n in sorted(gaps)] if len(gaps) <= _MAX_CANDIDATES else []


def fabric_is_dark(report: Report, compute: Collection[str]) -> Finding | None:
    """With every InfiniBand port down, a lone Ethernet port passes for the compute fabric."""
    ports = [port for port in report.ports if port.link_layer == "InfiniBand" and port.role_inferred]
    if len(ports) <= len(compute) or any(port.state != "DOWN" or port.key in compute for port in ports):
        return None
    return own_finding(
        report,
        "link_down",
        "infiniband",
        "warning",
        summary=f"All {len(ports)} InfiniBand ports of {report.node} are down: {', '.join(p.key for p in ports)}",
        evidence={"ports_down": [port.key for port in ports]},
        next_step="If jobs need them, check their switches and set --expect-ports. If not, set exclude_devices.",
    )
