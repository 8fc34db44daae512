"""Walks the fabric by directed routes, as ibnetdiscover does, but under the sweep's own rate limit."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field

from netmon.base.errors import InputError
from netmon.formats.wiring import NodeType, Wiring
from netmon.model.report import Unread
from netmon.topology.graph import End, Topology
from netmon_agent.sources.mad import MAX_HOPS, MadError, Queries
from netmon_agent.switches import subnet
from netmon_agent.switches.subnet import Address, LinkState, NodeInfo

# A switch that fails this many queries in a row is skipped for the rest of the sweep, because each costs a timeout.
GIVE_UP_AFTER = 3


@dataclass
class FoundSwitch:
    info: NodeInfo
    route: bytes
    address: Address
    links: dict[int, LinkState] = field(default_factory=dict)  # without the ports that did not answer


@dataclass
class Fabric:
    topology: Topology
    switches: list[FoundSwitch]
    unread: list[Unread]

    def label(self, switch: FoundSwitch) -> str:
        return self.topology.switches[switch.info.guid].name


def discover(mad: Queries) -> Fabric:
    walk = _Walk(mad)
    local = subnet.read_node(mad, b"")
    route = b"" if local is None or local.type_ == subnet.SWITCH else bytes([local.port])
    first = subnet.read_node(mad, route)
    if first is None or walk.meet(first, route) is None:
        raise MadError(
            "no switch answers on this port: its link is down, this is a virtual function, "
            "or the subnet is protected by an M_Key. Choose another with --device and --port, or use --ufm"
        )
    if first.type_ != subnet.SWITCH:
        raise MadError("this port is cabled straight to another adapter, so there is no switch to read")
    while walk.waiting:
        walk.explore(walk.waiting.popleft())
    topology = walk.wiring.topology("ibnetdiscover")
    unread = [
        Unread(source="sweep", subject=topology.link_end(end).label, reason=reason) for end, reason in walk.dead_ends
    ]
    return Fabric(topology, walk.switches, unread)


def is_unchanged(mad: Queries, fabric: Fabric) -> bool:
    """Returns True if no switch or link state has changed since discovery. It stops at the first change."""
    for switch in fabric.switches:
        # This route may now lead to a different switch, or the subnet manager may have changed a LID.
        if (subnet.read_node(mad, switch.route), subnet.read_address(mad, switch.route, 0)) != (
            switch.info,
            switch.address,
        ):
            return False
        if _read_links(mad, switch) != switch.links:
            return False
    return True


def _read_links(mad: Queries, switch: FoundSwitch) -> dict[int, LinkState]:
    links, failures = {}, 0
    for port in range(1, switch.info.port_count + 1):
        link = subnet.read_link(mad, switch.route, port, switch.address)
        failures = 0 if link else failures + 1
        if link:
            links[port] = link
        elif failures == GIVE_UP_AFTER:
            break
    return links


class _Walk:
    def __init__(self, mad: Queries) -> None:
        self._mad = mad
        self._cabled: set[End] = set()
        self.wiring = Wiring()
        self.switches: list[FoundSwitch] = []
        self.waiting: deque[FoundSwitch] = deque()
        self.dead_ends: list[tuple[End, str]] = []

    def explore(self, switch: FoundSwitch) -> None:
        switch.links = _read_links(self._mad, switch)
        for port, link in switch.links.items():
            near, route = End(switch.info.guid, port), switch.route + bytes([port])
            if not link.is_up or near in self._cabled:
                continue
            info = subnet.read_node(self._mad, route) if len(route) <= MAX_HOPS else None
            far = self.meet(info, route) if info else None
            if far is None:
                self.dead_ends.append((near, "the link is up, but its far end does not answer"))
            elif far in self._cabled or far == near:
                self.dead_ends.append((near, f"its far end, {far.guid}, was already seen on another cable"))
            else:
                self._cabled |= {near, far}
                self.wiring.connect(0, near, far, link.lanes, link.speed)
                self.wiring.connect(0, far, near, link.lanes, link.speed)

    def meet(self, info: NodeInfo, route: bytes) -> End | None:
        is_switch = info.type_ == subnet.SWITCH
        end = End(info.guid if is_switch else info.port_guid, info.port)
        if is_switch and end.guid in self.wiring.switches:
            return end
        description = subnet.read_description(self._mad, route)
        address = None if description is None else subnet.read_address(self._mad, route, 0 if is_switch else info.port)
        if description is None or address is None:
            return None
        type_: NodeType = "switch" if is_switch else "router" if info.type_ == subnet.ROUTER else "adapter"
        try:
            self.wiring.add(0, type_, end, description, address.lid, info.guid)
        except InputError:  # another device has the same GUID
            return None
        if is_switch:
            added = self.wiring.switches[end.guid]
            added.device_id, added.port_count = info.device_id or None, info.port_count
            self.switches.append(FoundSwitch(info, route, address))
            self.waiting.append(self.switches[-1])
        return end
