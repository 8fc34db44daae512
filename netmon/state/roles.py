"""Which ports of a node carry the jobs' traffic, so that ports are compared only with their like."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from netmon.model.report import HostPort, Role

_MANAGEMENT_BELOW_GBPS = 100


def infer_roles(ports: Sequence[HostPort], best_gbps: Mapping[str, float] | None = None) -> dict[str, Role]:
    """Returns a role for each port key. `best_gbps` holds what a port is known to have reached, or should reach.

    The compute ports are the set of like ports with the most bandwidth. Speed sets ports apart only where
    the hardware is unknown, and then not a lone slow port: that one is more likely degraded.
    """
    roles = {port.key: port.role for port in ports if port.role and not port.role_inferred}
    rates = {port.key: max(_up_gbps(port), (best_gbps or {}).get(port.key, 0.0)) for port in ports}
    compute = [port for port in ports if roles.get(port.key) == "compute"]
    if not compute:
        groups = _like_ports([port for port in ports if port.key not in roles], rates)
        compute = max(groups, key=lambda group: sum(rates[port.key] for port in group), default=[])
        roles.update((port.key, "compute") for port in compute)
    for port in ports:
        slow = port.link_layer == "Ethernet" and rates[port.key] < _MANAGEMENT_BELOW_GBPS
        roles.setdefault(port.key, "management" if slow else "storage")
    return roles


def _up_gbps(port: HostPort) -> float:
    # A port that is down prints a rate of 10.
    return (port.rate_gbps or 0.0) if port.state != "DOWN" else 0.0


def _like_ports(ports: Sequence[HostPort], rates: Mapping[str, float]) -> list[list[HostPort]]:
    by_hardware = defaultdict(list)
    for port in ports:
        by_hardware[port.link_layer, port.board_id].append(port)
    groups = []
    for (_, board_id), alike in by_hardware.items():
        for group in _by_subnet(alike):
            groups += [group] if board_id else _by_speed(group, rates)
    return groups


def _by_subnet(ports: list[HostPort]) -> list[list[HostPort]]:
    """Groups ports by subnet, unless each rail has its own. A port with no subnet, as when down, joins the largest."""
    subnets = defaultdict(list)
    for port in ports:
        if port.subnet:
            subnets[port.subnet].append(port)
    groups = sorted(subnets.values(), key=len, reverse=True)
    if not groups or len(groups[0]) == len(groups[-1]):
        return [ports]
    return [groups[0] + [port for port in ports if not port.subnet], *groups[1:]]


def _by_speed(ports: list[HostPort], rates: Mapping[str, float]) -> list[list[HostPort]]:
    top_gbps = max(rates[port.key] for port in ports)
    slow = [port for port in ports if 0 < rates[port.key] < top_gbps]
    if len(slow) < 2 or len({rates[port.key] for port in slow}) > 1:
        return [ports]
    return [[port for port in ports if port not in slow], slow]
