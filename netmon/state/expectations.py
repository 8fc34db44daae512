"""What each of a node's ports should be doing, going by its own past, its sibling ports and the node's peers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from netmon.model.report import HostPort, Role
from netmon.state.nodes import ROLES, Expectation, HostPortState, Node
from netmon.state.peers import Usual
from netmon.state.roles import infer_roles

_BY_PEERS = "the same port of its peers runs at"


@dataclass(frozen=True)
class Requirements:
    """What an operator or a collector has said of the nodes, which counts before what is inferred."""

    compute_ports: int | None = None
    rate_gbps: float | None = None
    compute_devices: Sequence[str] = ()  # The settings name these devices or ports as compute.
    usual: Mapping[str, Usual] = field(default_factory=dict)


def set_expectations(node: Node, usual: Mapping[str, Usual], required: Requirements) -> None:
    """Gives each port its role, and then its expectation."""
    best_gbps = {key: port.best_gbps for key, port in node.ports.items()}
    roles = _roles(node, best_gbps, usual)
    compute = [port for key, port in node.ports.items() if roles[key] == "compute"]
    has_enough = required.compute_ports is not None and sum(port.is_up for port in compute) >= required.compute_ports
    for key, port in node.ports.items():
        port.columns.role[port.row] = ROLES.index(roles[key])
        # Only compute ports are known to be meant alike.
        siblings = [other for other in compute if other is not port] if roles[key] == "compute" else []
        in_use = bool(best_gbps[key]) or _should_be_up(node, port, siblings, usual.get(key))
        like_gbps = [best_gbps[other.key] for other in siblings if other.port.board_id == port.port.board_id]
        rate = _expected_rate(best_gbps[key], like_gbps, usual.get(key))
        if roles[key] == "compute":
            rate = (required.rate_gbps, "it should run at") if required.rate_gbps else rate
            in_use &= not (has_enough and port.port.state == "DOWN" and not best_gbps[key] and port.port.role_inferred)
        port.expected = Expectation(in_use, *rate)


def only_peers_object(node: Node, port: HostPortState, kind: str) -> bool:
    """True if the port would have no fault of this kind on its node alone. That node may be built differently."""
    if kind != "link_down":
        return kind == "link_degraded" and port.expected.source == _BY_PEERS
    siblings = [other for other in node.ports.values() if other.role == "compute" and other is not port]
    return not (port.best_gbps or _should_be_up(node, port, siblings, None))


def _roles(node: Node, own_gbps: Mapping[str, float], usual: Mapping[str, Usual]) -> dict[str, Role]:
    best_gbps = {key: max(gbps, usual[key].rate_gbps if key in usual else 0) for key, gbps in own_gbps.items()}
    roles = infer_roles([port.port for port in node.ports.values()], best_gbps)
    top_gbps = max((best_gbps[key] for key in node.ports if roles[key] == "compute"), default=0)
    for key, port in node.ports.items():
        # A lone slow port on an unknown board is taken for a degraded one, unless the node's peers have it too.
        by_design = key in usual and 0 < best_gbps[key] == usual[key].rate_gbps < top_gbps
        if by_design and roles[key] == "compute" and not port.port.board_id and not _has_set_role(port.port):
            roles[key] = "storage"
    return roles


def _has_set_role(port: HostPort) -> bool:
    return port.role is not None and not port.role_inferred


def _expected_rate(own_gbps: float, siblings_gbps: Sequence[float], usual: Usual | None) -> tuple[float, str]:
    options = [(own_gbps, "it has run at"), (max(siblings_gbps, default=0.0), "its sibling ports run at")]
    # Several ports of one node do not degrade alike. Such a node is built differently from its peers.
    if usual and usual.nearly_all and own_gbps not in siblings_gbps:
        options.append((usual.rate_gbps, _BY_PEERS))
    return max(options, key=lambda option: option[0])


def _card(port: HostPort) -> str:
    """Returns a name that the two ports of a card share: their PCI device, or else their RDMA device."""
    return port.pci_address.rpartition(".")[0] if port.pci_address else port.device


def _was_never_used(state: HostPortState) -> bool:
    """An imported port has a GUID if the topology shows its cable, and counters once it has been up since its boot."""
    return not (state.guid or state.has_counters or state.best_gbps)


def _should_be_up(node: Node, state: HostPortState, siblings: Sequence[HostPortState], usual: Usual | None) -> bool:
    """Decides for a port that was never seen up at a known rate. Most nodes have ports that nobody cabled."""
    port = state.port
    if port.virtual:  # A new one stays down until someone gives it an address.
        return state.is_up
    if state.is_up or port.state in ("INIT", "ARMED"):
        return True
    if _has_set_role(port):
        return port.role == "compute"
    if usual:
        return usual.rate_gbps > 0
    if state.role != "compute":
        return False
    up = [other for other in siblings if other.is_up]
    if not up:
        first_of_card = not any(_card(other.port) == _card(port) and other.key < port.key for other in siblings)
        return port.link_layer != "Ethernet" and first_of_card
    # Prometheus does not say which ports share a card. An unused port is spare if it has a like, or is one of two.
    if node.is_imported and _was_never_used(state) and (len(up) == 1 or any(map(_was_never_used, siblings))):
        return False
    spare_of_card = any(_card(other.port) == _card(port) for other in up)
    return not spare_of_card and not 0 < len(node.gpus) <= len(up)
