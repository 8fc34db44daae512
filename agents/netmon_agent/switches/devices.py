"""What a sweeper remembers of the fabric's devices from one sweep to the next."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from netmon.formats.wiring import NodeType, Wiring
from netmon.topology.graph import End, Topology
from netmon_agent.sources.mad import Query
from netmon_agent.sources.pma import Abilities
from netmon_agent.switches import subnet
from netmon_agent.switches.subnet import Address, LinkState, NodeInfo


@dataclass(eq=False)
class Device:
    """A switch, or one port of an adapter or a router."""

    guid: str
    is_switch: bool
    info: NodeInfo
    route: bytes
    description: str
    address: Address
    links: dict[int, LinkState] = field(default_factory=dict)  # Only a switch has these. Each is as it was last read.
    unanswered: set[int] = field(default_factory=set)  # The last query for the links of these ports failed.
    peers: dict[int, End] = field(default_factory=dict)
    abilities: Abilities | None = None

    def query(self, attribute: int, modifier: int = 0) -> Query:
        return self.guid, self.route, attribute, modifier

    def address_query(self) -> Query:
        return self.query(subnet.PORT_INFO, 0 if self.is_switch else self.info.port)


def topology_of(devices: Mapping[str, Device]) -> Topology:
    wiring = Wiring()
    for guid, device in devices.items():
        info = device.info
        type_: NodeType = "switch" if device.is_switch else "router" if info.type_ == subnet.ROUTER else "adapter"
        wiring.add(0, type_, End(guid, info.port), device.description, device.address.lid, info.guid)
        if device.is_switch:
            wiring.switches[guid].device_id, wiring.switches[guid].port_count = info.device_id or None, info.port_count
    for guid, device in devices.items():
        for port, far in device.peers.items():
            link = device.links.get(port)
            lanes, speed = (link.lanes, link.speed) if link else (None, None)
            wiring.connect(0, End(guid, port), far, lanes, speed)
    return wiring.topology("ibnetdiscover")
