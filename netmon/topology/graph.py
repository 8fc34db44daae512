"""The fabric's cabling: switches, adapters, and what each port leads to. Nothing changes it once it is built."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Literal, NamedTuple

from msgspec import Struct

from netmon.model.health import Link, LinkEnd
from netmon.model.links import link_gbps, switch_wait_tick_bytes
from netmon.topology.tiers import find_tiers

AdapterKind = Literal["host", "sharp", "router"]
Facing = Literal["host", "up", "down", "sideways", "sharp", "router"]

_MANAGED_SWITCH = re.compile(r"MF\d+;([^:]+):")
_HOST = re.compile(r"([A-Za-z0-9][\w.-]*)(?: +(HCA-\d+|[a-z]\w*\d))?")
_DEVICE_NUMBER = re.compile(r"(?:mlx\d_|(HCA-))(\d{1,3})")
_RAIL_SHARE = 0.8


class End(NamedTuple):
    """A switch's GUID and a port number, or an adapter's port GUID and that port's number."""

    guid: str
    port: int


class Cable(Struct, frozen=True, gc=False):
    a: End
    b: End
    lanes: int | None = None
    speed: str | None = None

    @property
    def rate_gbps(self) -> float | None:
        return link_gbps(self.lanes, self.speed)


class Switch(Struct, kw_only=True):
    guid: str  # in a topology.conf, the name
    description: str
    lid: int | None = None
    device_id: int | None = None
    port_count: int | None = None
    # Only from a topology.conf, which knows no cables.
    nodes: list[str] = []
    children: list[str] = []
    # Filled in by Topology.
    name: str = ""
    tier: int = 0
    peers: dict[int, End] = {}


class Adapter(Struct, kw_only=True):
    """One port of an adapter, of a switch's SHARP aggregation node, or of a router."""

    guid: str  # the port GUID
    port: int
    description: str
    kind: AdapterKind = "host"
    lid: int | None = None
    node_guid: str | None = None
    # Guessed by Topology from the description. What an agent reports for this GUID is better.
    node: str | None = None
    device: str | None = None

    @property
    def end(self) -> End:
        return End(self.guid, self.port)


class Topology:
    """GUIDs are in `normal_guid`'s form. A question about an unknown switch or port gets None or nothing."""

    def __init__(
        self,
        source: str,
        switches: Iterable[Switch],
        adapters: Iterable[Adapter] = (),
        cables: Iterable[Cable] = (),
        gaps: Iterable[str] = (),
    ) -> None:
        self.source = source  # ibnetdiscover, iblinkinfo, slurm-tree or slurm-block
        self.switches = {switch.guid: switch for switch in switches}
        self.adapters = {adapter.guid: adapter for adapter in adapters}
        self.gaps = list(gaps)  # the signs that this is only part of a fabric
        self.cables: list[Cable] = []  # without the links to SHARP nodes, which are inside a switch
        self._cable_at: dict[End, Cable] = {}
        for cable in cables:
            self._connect(cable)
        self._name_switches()
        self._name_hosts()
        if self.has_ports:
            self._find_tiers()
        self._ports: dict[tuple[str, Facing | None], list[End]] = {}
        for switch in self.switches.values():
            for port in sorted(switch.peers):
                end = End(switch.guid, port)
                self._ports.setdefault((switch.guid, self.facing(end)), []).append(end)

    @property
    def has_ports(self) -> bool:
        """False for a topology.conf: it has names and a hierarchy, but no GUIDs, ports or cables."""
        return not self.source.startswith("slurm")

    def cable(self, end: End) -> Cable | None:
        return self._cable_at.get(end)

    def peer(self, end: End) -> End | None:
        cable = self._cable_at.get(end)
        if cable is None:
            return None
        return cable.b if cable.a == end else cable.a

    def link_end(self, end: End) -> LinkEnd:
        if switch := self.switches.get(end.guid):
            return LinkEnd(switch=switch.name, port=end.port, guid=end.guid)
        if adapter := self.adapters.get(end.guid):
            return LinkEnd(node=adapter.node or end.guid, device=adapter.device, port=end.port, guid=end.guid)
        return LinkEnd(switch=end.guid, port=end.port, guid=end.guid)

    def link(self, end: End) -> Link:
        """The link that this port sends on."""
        peer = self.peer(end)
        return Link.between(self.link_end(end), self.link_end(peer) if peer else None)

    def facing(self, end: End) -> Facing | None:
        """What a switch port leads to. An adapter's port faces up."""
        peer = self.peer(end)
        if peer is None:
            return None
        if peer.guid in self.adapters:
            return self.adapters[peer.guid].kind
        if end.guid in self.adapters:
            return "up"
        rise = self.switches[peer.guid].tier - self.switches[end.guid].tier
        return "up" if rise > 0 else "down" if rise < 0 else "sideways"

    def ports(self, guid: str, facing: Facing) -> list[End]:
        return self._ports.get((guid, facing), [])

    def uplinks(self, guid: str) -> list[End]:
        return self.ports(guid, "up")

    def host_links(self, guid: str) -> list[End]:
        return self.ports(guid, "host")

    def siblings(self, end: End) -> list[End]:
        """The other ports that could carry this switch port's traffic.

        Going up, the switch's other uplinks. Going down, the other links into the same switch from above,
        most of which start on other switches. Sideways, the other cables to the same switch.
        """
        facing, peer = self.facing(end), self.peer(end)
        if peer is None or facing not in ("up", "down", "sideways"):
            return []
        if facing == "up":
            group = self.uplinks(end.guid)
        elif facing == "down":
            group = [self.switches[peer.guid].peers[uplink.port] for uplink in self.uplinks(peer.guid)]
        else:
            peers = self.switches[end.guid].peers
            group = [other for other in self.ports(end.guid, facing) if peers[other.port].guid == peer.guid]
        return [other for other in group if other != end]

    def oversubscription(self, guid: str) -> float | None:
        """What can enter a switch from below, over what its uplinks carry. None with no uplinks."""
        below, above = self.host_links(guid) + self.ports(guid, "down"), self.uplinks(guid)
        if not above:
            return None
        rates = [self._cable_at[end].rate_gbps or 0.0 for end in below + above]
        return sum(rates[: len(below)]) / sum(rates[len(below) :]) if all(rates) else len(below) / len(above)

    def wait_tick_bytes(self, end: End) -> float | None:
        switch, cable = self.switches.get(end.guid), self.cable(end)
        return switch_wait_tick_bytes(switch.device_id, cable.speed, cable.lanes) if switch and cable else None

    def switch_of(self, adapter_guid: str) -> Switch | None:
        """The switch that an adapter's port is plugged into."""
        adapter = self.adapters.get(adapter_guid)
        peer = self.peer(adapter.end) if adapter else None
        return self.switches.get(peer.guid) if peer else None

    def parents(self, guid: str) -> list[Switch]:
        """The switches one step up, in a topology.conf too."""
        return self._parents.get(guid, [])

    def leaves_of(self, node: str) -> list[Switch]:
        """The switches (or the block) that a node hangs from, going by names. A node with rails has several."""
        return self._leaves_by_node.get(node, [])

    @cached_property
    def leaves(self) -> list[Switch]:
        return sorted((switch for switch in self.switches.values() if switch.tier == 0), key=lambda s: s.name)

    @cached_property
    def hosts(self) -> list[Adapter]:
        return [adapter for adapter in self.adapters.values() if adapter.kind == "host"]

    @cached_property
    def nodes(self) -> list[str]:
        return sorted(self._leaves_by_node)

    @cached_property
    def rails(self) -> dict[str, int]:
        """The rail of each leaf that takes the same adapter from its nodes. Empty if there are no rails."""
        numbers: dict[str, Counter[int | str]] = defaultdict(Counter)
        for adapter in self.hosts:
            leaf = self.switch_of(adapter.guid)
            if leaf and leaf.tier == 0 and adapter.device and len(self.leaves_of(adapter.node or "")) > 1:
                numbers[leaf.guid][_device_number(adapter.device)] += 1
        usual = {}
        for guid, counts in numbers.items():
            [(number, count)] = counts.most_common(1)
            if count >= max(2, _RAIL_SHARE * counts.total()):
                usual[guid] = number
        order = sorted(set(usual.values()), key=lambda number: str(number).zfill(20))
        if len(order) < 2 or 2 * len(usual) <= len(numbers):
            return {}
        return {guid: order.index(number) for guid, number in usual.items()}

    @cached_property
    def _parents(self) -> dict[str, list[Switch]]:
        found: dict[str, list[Switch]] = {}
        for guid, switch in self.switches.items():
            below = switch.children or {switch.peers[end.port].guid for end in self.ports(guid, "down")}
            for child in below:
                found.setdefault(child, []).append(switch)
        return found

    @cached_property
    def _leaves_by_node(self) -> dict[str, list[Switch]]:
        found: dict[str, list[Switch]] = {}
        for guid, switch in self.switches.items():
            cabled = {self.adapters[switch.peers[end.port].guid].node for end in self.host_links(guid)}
            for node in switch.nodes or filter(None, cabled):
                found.setdefault(node, []).append(switch)
        return found

    def _connect(self, cable: Cable) -> None:
        inside = False
        for near, far in ((cable.a, cable.b), (cable.b, cable.a)):
            self._cable_at[near] = cable
            if near.guid in self.switches:
                self.switches[near.guid].peers[near.port] = far
            elif self.adapters[near.guid].kind == "sharp":
                inside = True
        if not inside:
            self.cables.append(cable)

    def _name_switches(self) -> None:
        for switch in self.switches.values():
            managed = _MANAGED_SWITCH.match(switch.description)
            switch.name = (managed[1] if managed else switch.description).strip()
        uses = Counter(switch.name for switch in self.switches.values())
        for switch in self.switches.values():
            if not switch.name or uses[switch.name] > 1:
                switch.name = switch.guid

    def _name_hosts(self) -> None:
        """A description that several adapters share, as a disk image's host name is, names no node."""
        uses = Counter((adapter.description, adapter.port) for adapter in self.hosts)
        for adapter in self.hosts:
            found = _HOST.fullmatch(adapter.description)
            if not found or found[1].startswith("localhost"):
                continue
            if not found[2] or uses[adapter.description, adapter.port] == 1:
                adapter.node, adapter.device = found[1], found[2]

    def _find_tiers(self) -> None:
        neighbours, hosts = {}, {}
        host_guids = {adapter.guid for adapter in self.hosts}
        for guid, switch in self.switches.items():
            far = [peer.guid for peer in switch.peers.values()]
            neighbours[guid] = {other for other in far if other in self.switches and other != guid}
            hosts[guid] = sum(other in host_guids for other in far)
        for guid, tier in find_tiers(neighbours, hosts).items():
            self.switches[guid].tier = tier


def _device_number(device: str) -> int | str:
    """One cluster may describe the same adapter as mlx5_5 on some nodes and as HCA-6 on others."""
    found = _DEVICE_NUMBER.fullmatch(device)
    return int(found[2]) - bool(found[1]) if found else device
