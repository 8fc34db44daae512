"""What each of a node's ports should be doing: from its own past, its sibling ports and the node's peers."""

from __future__ import annotations

from collections.abc import Mapping

from netmon.model.report import HostPort, Role
from netmon.rules.links.cable import Expectation
from netmon.rules.links.roles import infer_roles
from netmon.state.peers import Usual
from netmon.state.tracks import HostTrack, NodeTrack


def roles_of(node: NodeTrack, usual: Mapping[str, Usual]) -> dict[str, Role]:
    tracks = node.ports
    best_gbps = {key: max(t.best_gbps, usual[key].rate_gbps if key in usual else 0) for key, t in tracks.items()}
    roles = infer_roles([track.port for track in tracks.values()], best_gbps)
    top_gbps = max((best_gbps[key] for key in tracks if roles[key] == "compute"), default=0)
    for key, track in tracks.items():
        # A lone slow port of unknown make is taken for a degraded one, unless the node's peers have it too.
        by_design = key in usual and 0 < best_gbps[key] == usual[key].rate_gbps < top_gbps
        if by_design and not track.port.board_id and not _has_set_role(track.port):
            roles[key] = "storage" if roles[key] == "compute" else roles[key]
    return roles


def expectations(node: NodeTrack, usual: Mapping[str, Usual]) -> dict[str, Expectation]:
    """Call with the roles set."""
    return {
        key: Expectation(_in_use(node, track, usual.get(key)), *_expected_rate(node, track, usual.get(key)))
        for key, track in node.ports.items()
    }


def _has_set_role(port: HostPort) -> bool:
    return port.role is not None and not port.role_inferred


def _siblings(node: NodeTrack, track: HostTrack) -> list[HostTrack]:
    """The ports that do the same job. Only compute ports are known to be meant alike."""
    if track.role != "compute":
        return []
    return [other for other in node.ports.values() if other is not track and other.role == "compute"]


def _expected_rate(node: NodeTrack, track: HostTrack, usual: Usual | None) -> tuple[float, str]:
    siblings = [other for other in _siblings(node, track) if other.port.board_id == track.port.board_id]
    options = [(track.best_gbps, "it has run at")]
    options += [(other.best_gbps, "its sibling ports run at") for other in siblings]
    # Several ports of one node do not degrade alike: that node is built differently.
    if usual and usual.nearly_all and not any(other.best_gbps == track.best_gbps for other in siblings):
        options.append((usual.rate_gbps, "the same port of its peers runs at"))
    return max(options, key=lambda option: option[0])


def _card(port: HostPort) -> str:
    """The two ports of a card are two functions of one PCI device, or two ports of one RDMA device."""
    return port.pci_address.rpartition(".")[0] if port.pci_address else port.device


def _in_use(node: NodeTrack, track: HostTrack, usual: Usual | None) -> bool:
    """Whether a port should be up. Most nodes have ports that nobody cabled."""
    port = track.port
    if track.best_gbps or track.is_up or port.state in ("INIT", "ARMED"):
        return True
    if _has_set_role(port):
        return port.role == "compute"
    if usual:
        return usual.rate_gbps > 0
    if track.role != "compute":
        return False
    siblings = _siblings(node, track)
    up = [other for other in siblings if other.is_up]
    if not up:
        first_of_card = not any(_card(o.port) == _card(port) and o.port.key < port.key for o in siblings)
        return port.link_layer != "Ethernet" and first_of_card
    spare_of_card = any(_card(other.port) == _card(port) for other in up)
    return not spare_of_card and not 0 < len(node.gpus) <= len(up)
