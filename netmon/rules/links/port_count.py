"""Whether a node has as many compute ports up as it should."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence

from netmon.model.health import Finding
from netmon.rules.links.cable import CHECK_THE_SETUP, FIND_THE_ADAPTER
from netmon.rules.own import own_finding
from netmon.rules.registry import node_rule
from netmon.state.nodes import HostPortState, Node
from netmon.state.state import State

_NUMBERED = re.compile(r"([a-z0-9]+_)(\d{1,2})")
_MAX_CANDIDATES = 6


@node_rule
def port_count(state: State, node: Node) -> Iterator[Finding]:
    ports = [port for port in node.ports.values() if not port.is_missing and port.port.pci_address not in node.lent]
    if "rdma" in node.failing or any(port.port.state is None or port.key in node.unanswered for port in ports):
        return
    required = state.hosts.requirements
    in_use = sum(port.expected.in_use for port in node.ports.values() if port.role == "compute")
    # An adapter that was lent before it was ever read may be a compute one. From inside a pod, all the host's are lent.
    is_host = any(not port.port.virtual for port in ports)
    in_use += len(set(node.lent) - {port.port.pci_address for port in node.ports.values()}) if is_host else 0
    # With enough ports in use, each bad one has its own finding.
    if required.compute_ports is not None and in_use < required.compute_ports:
        yield from _too_few_ports(node, ports, required.compute_ports, required.compute_devices)
    else:
        yield from _infiniband_is_down(node, ports)


@node_rule
def adapters_in_the_topology(state: State, node: Node) -> Iterator[Finding]:
    """Finds an adapter that was gone before its node first reported. Most nodes must have it, or it may be excluded."""
    for fabric in state.fabrics.values() if node.reported_rows and not (node.lent or node.failing) else ():
        for adapter in fabric.topology.adapters_of(node.name):
            if fabric.host_at(adapter.end) or not state.hosts.peers.most_have(f"{adapter.device}/{adapter.port}"):
                continue
            far = state.switches.port(peer) if (peer := fabric.peer(adapter.end)) else None
            if far is None or far.stale_at <= node.seen_at:  # Otherwise the switch knows better.
                link = fabric.link(adapter.end)
                yield own_finding(
                    node.name,
                    node.seen_at,
                    "link_down",
                    adapter.guid,
                    "warning",
                    links=[link],
                    fabric=fabric.name,
                    summary=f"The topology shows {link.label}, and the agent on {node.name} finds no such adapter",
                    next_step=f"{FIND_THE_ADAPTER} If it was removed on purpose, send a new topology.",
                )


def _too_few_ports(node: Node, ports: Sequence[HostPortState], wanted: int, listed: Sequence[str]) -> Iterator[Finding]:
    up = [port.key for port in ports if port.role == "compute" and port.port.state != "DOWN"]
    if len(up) >= wanted:
        return
    present = {name for port in ports for name in (port.port.device, port.key)}
    absent = [name for name in listed if name not in present]
    down = [port.key for port in ports if port.port.state == "DOWN"]
    hints = [f"down: {', '.join(down)}"] if down else []
    if absent:
        hints.append(f"missing: {', '.join(absent)}")
    elif gaps := _gaps({port.port.device for port in ports}):
        hints.append(f"there is no {', '.join(gaps)}")
    hints += [f"up: {', '.join(up)}"] if up else []
    yield own_finding(
        node.name,
        node.seen_at,
        "link_down",
        "ports",
        "critical",
        summary="; ".join([f"{node.name} has {len(up)} of {wanted} compute ports up", *hints]),
        evidence={"ports_up": up, "ports_expected": wanted, "missing": absent},
        next_step="Compare ibstat -l and lspci with a good node's, and look in dmesg for an adapter that failed to "
        "start. If a port that is up was not counted, set roles.compute.",
    )


def _gaps(devices: Collection[str]) -> list[str]:
    """Returns the names that the numbering skips. The kernel numbers devices from 0, though bonds leave holes too."""
    numbered = [(match[1], int(match[2])) for device in devices if (match := _NUMBERED.fullmatch(device))]
    gaps = {(stem, n) for stem, number in numbered for n in range(number)} - set(numbered)
    return [f"{stem}{n}" for stem, n in sorted(gaps)] if len(gaps) <= _MAX_CANDIDATES else []


def _infiniband_is_down(node: Node, ports: Sequence[HostPortState]) -> Iterator[Finding]:
    """With every InfiniBand port down, a lone Ethernet port would otherwise pass for the compute fabric."""
    infiniband = [port for port in ports if port.port.link_layer == "InfiniBand" and port.port.role_inferred]
    if len(infiniband) <= sum(port.role == "compute" for port in ports):
        return
    if any(port.port.state != "DOWN" or port.role == "compute" for port in infiniband):
        return
    keys = [port.key for port in infiniband]
    if all(port.port.phys_state == "LinkUp" for port in infiniband):
        step = f"{CHECK_THE_SETUP} If no job needs them"
    else:
        step = "If jobs need them, check their switches and set roles.compute or --expect-ports. If not"
    yield own_finding(
        node.name,
        node.seen_at,
        "link_down",
        "infiniband",
        "warning",
        summary=f"All {len(keys)} InfiniBand ports of {node.name} are down: {', '.join(keys)}",
        evidence={"ports_down": keys},
        next_step=f"{step}, set exclude_devices.",
    )
