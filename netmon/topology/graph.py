"""The fabric's cabling: switches, adapters, and what each port leads to. Nothing changes it once it is built."""

from __future__ import annotations

import re
from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import count
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from netmon.base.text import natural_key
from netmon.model.health import Link, LinkEnd
from netmon.model.links import LANE_GBPS, link_gbps
from netmon.topology.labels import front_label
from netmon.topology.tiers import find_tiers

AdapterKind = Literal["host", "sharp", "router"]
Facing = Literal["host", "up", "down", "sideways", "sharp", "router"]

_MANAGED_SWITCH = re.compile(r"MF\d+;([^:]+):")
_HOST = re.compile(r"([A-Za-z0-9][\w.-]*)(?: +(HCA-\d+|[a-z]\w*\d))?")
_DEVICE_NUMBER = re.compile(r"(?:mlx\d_|(HCA-))(\d{1,3})")
_RAIL_SHARE = 0.8
_SPEEDS = (None, *LANE_GBPS)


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


class Adapter(Struct, kw_only=True, gc=False):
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


class Ends(NamedTuple):
    """Every cabled port, sorted by device and port number, as arrays of whole numbers.

    Objects for the ports of a large fabric would take hundreds of megabytes, and a second to pass between processes.
    """

    starts: Sequence[int]  # For each device, this is the index of its first port. One more entry ends the last.
    devices: Sequence[int]
    ports: Sequence[int]
    peers: Sequence[int]  # This is the index of the far end.
    lanes: Sequence[int]
    speeds: Sequence[int]  # This is an index into _SPEEDS.


class _Packed(Struct, array_like=True):
    source: str
    switches: list[Switch]
    adapters: list[Adapter]
    gaps: list[str]
    cable_count: int
    ends: list[bytes]


class Topology:
    """A fabric's cabling. GUIDs are in `normal_guid`'s form, and an unknown switch or port gives None or nothing."""

    def __init__(
        self,
        source: str,
        switches: Iterable[Switch],
        adapters: Iterable[Adapter] = (),
        cables: Iterable[Cable] = (),
        gaps: Iterable[str] = (),
    ) -> None:
        self._set_devices(source, switches, adapters, gaps)
        self._ends = self._index(cables)
        self.cable_count = sum(1 for _ in self.cables)
        self._name_switches()
        self._name_hosts()
        if self.has_ports:
            self._find_tiers()

    def _set_devices(
        self, source: str, switches: Iterable[Switch], adapters: Iterable[Adapter], gaps: Iterable[str]
    ) -> None:
        self.source = source  # It is ibnetdiscover, iblinkinfo, slurm-tree or slurm-block.
        self.switches = {switch.guid: switch for switch in switches}
        self.adapters = {adapter.guid: adapter for adapter in adapters}
        self.gaps = list(gaps)  # These are the signs that this is only part of a fabric.
        self._guids = [*self.switches, *self.adapters]
        self._numbers = dict(zip(self._guids, count()))
        self._ports_by_facing: dict[str, dict[Facing | None, list[End]]] = {}

    def _index(self, cables: Iterable[Cable]) -> Ends:
        found = {}
        for cable in cables:
            a, b = ((self._numbers[end.guid], end.port) for end in (cable.a, cable.b))
            link = (cable.lanes or 0, _SPEEDS.index(cable.speed))
            found[a], found[b] = (b, *link), (a, *link)
        order = sorted(found)
        index_of, devices = dict(zip(order, count())), [device for device, _ in order]
        columns = (
            (bisect_left(devices, number) for number in range(len(self._guids) + 1)),
            devices,
            (port for _, port in order),
            (index_of[found[end][0]] for end in order),
            (found[end][1] for end in order),
            (found[end][2] for end in order),
        )
        return Ends(*(array("I", column) for column in columns))

    @cached_property
    def _packed(self) -> bytes:
        devices = list(self.switches.values()), list(self.adapters.values())
        ends = [array("I", column).tobytes() for column in self._ends]
        return msgspec.msgpack.encode(_Packed(self.source, *devices, self.gaps, self.cable_count, ends))

    def __getstate__(self) -> bytes:
        return self._packed

    def __setstate__(self, packed: bytes) -> None:
        whole = msgspec.msgpack.decode(packed, type=_Packed)
        self._set_devices(whole.source, whole.switches, whole.adapters, whole.gaps)
        self._ends = Ends(*(array("I", column) for column in whole.ends))
        self._packed, self.cable_count = packed, whole.cable_count

    @property
    def has_ports(self) -> bool:
        """False for a topology.conf, which has names and a hierarchy but no GUIDs, ports or cables."""
        return not self.source.startswith("slurm")

    @property
    def numbered_ends(self) -> tuple[list[str], Ends]:
        """The devices' GUIDs, with the switches first, and the cabled ports as arrays that refer to them by place."""
        return self._guids, self._ends

    def _span(self, guid: str) -> tuple[int, int]:
        number = self._numbers.get(guid)
        return (0, 0) if number is None else (self._ends.starts[number], self._ends.starts[number + 1])

    def _find(self, end: End) -> int | None:
        ports, (start, stop) = self._ends.ports, self._span(end.guid)
        index = bisect_left(ports, end.port, start, stop)
        return index if index < stop and ports[index] == end.port else None

    def _end(self, index: int) -> End:
        return End(self._guids[self._ends.devices[index]], self._ends.ports[index])

    def _cable(self, index: int) -> Cable:
        ends = self._ends
        far = self._end(ends.peers[index])
        return Cable(self._end(index), far, ends.lanes[index] or None, _SPEEDS[ends.speeds[index]])

    def cable(self, end: End) -> Cable | None:
        index = self._find(end)
        return None if index is None else self._cable(index)

    @property
    def cables(self) -> Iterator[Cable]:
        """Each cable once. The links to SHARP nodes are left out, since they are inside a switch."""
        inside = {guid for guid, adapter in self.adapters.items() if adapter.kind == "sharp"}
        cables = (self._cable(index) for index, far in enumerate(self._ends.peers) if index < far)
        return (cable for cable in cables if cable.a.guid not in inside and cable.b.guid not in inside)

    def peer(self, end: End) -> End | None:
        index = self._find(end)
        return None if index is None else self._end(self._ends.peers[index])

    def cabled_ports(self, guid: str) -> Sequence[int]:
        start, stop = self._span(guid)
        return self._ends.ports[start:stop]

    def peers(self, guid: str) -> dict[int, End]:
        """Returns the far end of each of a switch's cabled ports, in the order of the ports."""
        return {self._ends.ports[index]: self._end(self._ends.peers[index]) for index in range(*self._span(guid))}

    def link_end(self, end: End) -> LinkEnd:
        if switch := self.switches.get(end.guid):
            return LinkEnd(switch=switch.name, port=end.port, guid=end.guid, front_label=front_label(switch, end.port))
        if adapter := self.adapters.get(end.guid):
            return LinkEnd(node=adapter.node or end.guid, device=adapter.device, port=end.port, guid=end.guid)
        return LinkEnd(switch=end.guid, port=end.port, guid=end.guid)

    def link(self, end: End) -> Link:
        """Returns the link that this port sends on."""
        peer = self.peer(end)
        return Link.between(self.link_end(end), self.link_end(peer) if peer else None)

    def facing(self, end: End) -> Facing | None:
        """Returns what a switch port leads to. An adapter's port faces up."""
        peer = self.peer(end)
        return self.facing_towards(end.guid, peer.guid) if peer else None

    def facing_towards(self, guid: str, peer_guid: str) -> Facing:
        if peer_guid in self.adapters:
            return self.adapters[peer_guid].kind
        if guid in self.adapters:
            return "up"
        rise = self.switches[peer_guid].tier - self.switches[guid].tier
        return "up" if rise > 0 else "down" if rise < 0 else "sideways"

    def ports(self, guid: str, facing: Facing) -> list[End]:
        if guid not in self._ports_by_facing and guid in self.switches:
            found = self._ports_by_facing[guid] = {}
            for end in (End(guid, port) for port in self.cabled_ports(guid)):
                found.setdefault(self.facing(end), []).append(end)
        return self._ports_by_facing.get(guid, {}).get(facing, [])

    def uplinks(self, guid: str) -> list[End]:
        return self.ports(guid, "up")

    def host_links(self, guid: str) -> list[End]:
        return self.ports(guid, "host")

    def siblings(self, end: End) -> list[End]:
        """Returns the other ports that could carry this switch port's traffic.

        For an uplink they are the switch's other uplinks. For a link down they are the other links into the same
        switch from above, most of which start on other switches. Sideways they are the other cables to the same switch.
        """
        facing, peer = self.facing(end), self.peer(end)
        if peer is None or facing not in ("up", "down", "sideways"):
            return []
        if facing == "up":
            group = self.uplinks(end.guid)
        elif facing == "down":
            group = list(filter(None, map(self.peer, self.uplinks(peer.guid))))
        else:
            peers = self.peers(end.guid)
            group = [other for other in self.ports(end.guid, facing) if peers[other.port].guid == peer.guid]
        return [other for other in group if other != end]

    def oversubscription(self, guid: str) -> float | None:
        """Returns what can enter a switch from below, divided by what its uplinks carry; None with no uplinks."""
        below, above = self.host_links(guid) + self.ports(guid, "down"), self.uplinks(guid)
        if not above:
            return None
        rates = [cable.rate_gbps or 0.0 for end in below + above if (cable := self.cable(end))]
        return sum(rates[: len(below)]) / sum(rates[len(below) :]) if all(rates) else len(below) / len(above)

    def switch_of(self, adapter_guid: str) -> Switch | None:
        """Returns the switch that an adapter's port is plugged into."""
        adapter = self.adapters.get(adapter_guid)
        peer = self.peer(adapter.end) if adapter else None
        return self.switches.get(peer.guid) if peer else None

    def parents(self, guid: str) -> list[Switch]:
        """Returns the switches one step up, in a topology.conf too."""
        return self._parents.get(guid, [])

    def adapters_of(self, node: str) -> list[Adapter]:
        """Returns the adapters whose descriptions name this node."""
        return self._adapters_by_node.get(node, [])

    def leaves_of(self, node: str) -> list[Switch]:
        """Returns the switches, or the block, that a node of this name hangs from. A node with rails has several."""
        cabled = {leaf.guid for adapter in self.adapters_of(node) if (leaf := self.switch_of(adapter.guid))}
        in_order = [self.switches[guid] for guid in sorted(cabled, key=self._numbers.__getitem__)]
        return in_order or self._listed_under.get(node, [])

    @cached_property
    def switches_by_name(self) -> dict[str, Switch]:
        return {switch.name: switch for switch in self.switches.values()}

    @cached_property
    def leaves(self) -> list[Switch]:
        return sorted((switch for switch in self.switches.values() if switch.tier == 0), key=lambda s: s.name)

    @cached_property
    def hosts(self) -> list[Adapter]:
        return [adapter for adapter in self.adapters.values() if adapter.kind == "host"]

    @cached_property
    def nodes(self) -> list[str]:
        return sorted(node for node in {*self._adapters_by_node, *self._listed_under} if self.leaves_of(node))

    @cached_property
    def rails(self) -> dict[str, int]:
        """The rail of each leaf that takes the same adapter from its nodes. Empty if there are no rails."""
        numbers: dict[str, Counter[int | str]] = defaultdict(Counter)
        for adapter in self.hosts:
            leaf = self.switch_of(adapter.guid)
            if leaf and leaf.tier == 0 and adapter.device and len(self.leaves_of(adapter.node or "")) > 1:
                numbers[leaf.guid][device_number(adapter.device)] += 1
        usual = {}
        for guid, counts in numbers.items():
            [(number, count)] = counts.most_common(1)
            if count >= max(2, _RAIL_SHARE * counts.total()):
                usual[guid] = number
        order = sorted(set(usual.values()), key=natural_key)
        if len(order) < 2 or 2 * len(usual) <= len(numbers):
            return {}
        return {guid: order.index(number) for guid, number in usual.items()}

    @cached_property
    def _parents(self) -> dict[str, list[Switch]]:
        found: dict[str, list[Switch]] = {}
        for guid, switch in self.switches.items():
            below = switch.children or {far.guid for end in self.ports(guid, "down") if (far := self.peer(end))}
            for child in below:
                found.setdefault(child, []).append(switch)
        return found

    @cached_property
    def _adapters_by_node(self) -> dict[str, list[Adapter]]:
        found: dict[str, list[Adapter]] = {}
        for adapter in self.hosts:
            if adapter.node:
                found.setdefault(adapter.node, []).append(adapter)
        return found

    @cached_property
    def _listed_under(self) -> dict[str, list[Switch]]:
        """The switches under which a topology.conf lists each node."""
        found: dict[str, list[Switch]] = {}
        for switch in self.switches.values():
            for node in switch.nodes:
                found.setdefault(node, []).append(switch)
        return found

    def _name_switches(self) -> None:
        for switch in self.switches.values():
            managed = _MANAGED_SWITCH.match(switch.description)
            switch.name = (managed[1] if managed else switch.description).strip()
        uses = Counter(switch.name for switch in self.switches.values())
        for switch in self.switches.values():
            if not switch.name or uses[switch.name] > 1:
                switch.name = switch.guid

    def _name_hosts(self) -> None:
        """Reads node names from the descriptions, except where adapters share one, such as a disk image's."""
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
        for guid in self.switches:
            far = [peer.guid for peer in self.peers(guid).values()]
            neighbours[guid] = {other for other in far if other in self.switches and other != guid}
            hosts[guid] = sum(other in host_guids for other in far)
        for guid, tier in find_tiers(neighbours, hosts).items():
            self.switches[guid].tier = tier


def device_number(device: str) -> int | str:
    """Returns 5 for both mlx5_5 and HCA-6, since one cluster may describe the same adapter either way."""
    found = _DEVICE_NUMBER.fullmatch(device)
    return int(found[2]) - bool(found[1]) if found else device
