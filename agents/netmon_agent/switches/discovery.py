"""Walks the fabric by directed routes, level by level. It remembers what it found, and asks again only what is due.

Every walk checks the route to each switch, so a route that has broken costs a detour and never a new discovery.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from netmon.topology.graph import End
from netmon_agent.sources.mad import MAX_HOPS, Channel, Query
from netmon_agent.sources.umad import MadError
from netmon_agent.switches import subnet
from netmon_agent.switches.devices import Device
from netmon_agent.switches.subnet import NodeInfo

_DEAD_END_SECONDS = 60.0  # Asking a far end that stays silent costs a timeout each time.
_SILENT = "the link is up, but its far end does not answer"
_Port = tuple[Device, int]


class DeadEnd(NamedTuple):
    reason: str
    retry_at: float


class Walker:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self.devices: dict[str, Device] = {}
        self.dead_ends: dict[End, DeadEnd] = {}
        self.has_changed = False  # The topology may have. Whoever builds it clears this.
        # The next walk reads these ports' link states, and asks who is at the far end of these.
        self.due_links: set[End] = set()
        self.due_peers: set[End] = set()
        self._reached: dict[str, Device] = {}
        self._confirmed: set[End] = set()  # This walk has seen the cables at these ports.

    @property
    def switches(self) -> list[Device]:
        return [device for device in self.devices.values() if device.is_switch]

    def find_first_switch(self) -> tuple[NodeInfo, bytes]:
        """Raises MadError if there is none."""
        local = self._ask_node(b"")
        route = b"" if local is None or local.type_ == subnet.SWITCH else bytes([local.port])
        first = self._ask_node(route) if route else local
        if first is None:
            raise MadError(
                "no switch answers on this port: its link is down, this is a virtual function, or the subnet needs "
                "another M_Key (NETMON_M_KEY). Choose another port with --device and --port, or use --ufm"
            )
        if first.type_ != subnet.SWITCH:
            raise MadError("this port is cabled straight to another adapter, so there is no switch to read")
        return first, route

    def walk(self, first: tuple[NodeInfo, bytes]) -> None:
        self._reached, self._confirmed = {}, set()
        level = self._meet([(*first, False)])
        if not level:
            raise MadError("the first switch has stopped answering")
        while level:
            self._read_links(level)
            level = self._follow(level) or self._silent_switches()
        self._read_links([device for device in self._reached.values() if device.is_switch], is_last=True)
        for guid in self.devices.keys() - self._reached.keys():
            for port in list(self.devices[guid].peers):
                self._unplug(self.devices[guid], port)
            self.has_changed = True
        self.devices = self._reached
        self.dead_ends = {end: own for end, own in self.dead_ends.items() if end.guid in self.devices}
        self.due_links = {end for end in self.due_links if end.guid in self.devices}
        self.due_peers = {end for end in self.due_peers if end.guid in self.devices}

    def read_addresses(self, devices: Sequence[Device]) -> None:
        for device, answer in zip(devices, self._channel.get([own.address_query() for own in devices]), strict=True):
            if answer:
                self._note(device, device.description, subnet.address_of(answer[0]))

    def _note(self, device: Device, description: str, address: subnet.Address) -> None:
        self.has_changed |= (description, address.lid) != (device.description, device.address.lid)
        device.description, device.address = description, address

    def _ask_node(self, route: bytes) -> NodeInfo | None:
        [answer] = self._channel.get([(route, route, subnet.NODE_INFO, 0)])
        return subnet.node_of(answer[0]) if answer else None

    def _read_links(self, switches: Iterable[Device], is_last: bool = False) -> None:
        """The last call is for the far ends of links that changed, which an earlier level may have passed by."""
        self._read_ports(
            [
                (switch, port)
                for switch in switches
                for port in range(1, switch.info.port_count + 1)
                if (switch.guid, port) in self.due_links or (port in switch.unanswered and not is_last)
            ]
        )

    def _read_ports(self, ports: Sequence[_Port]) -> None:
        self.due_links.difference_update([(switch.guid, port) for switch, port in ports])
        answers = self._channel.get([switch.query(subnet.PORT_INFO, port) for switch, port in ports])
        for (switch, port), answer in zip(ports, answers, strict=True):
            if answer is None:
                switch.unanswered.add(port)
                continue
            switch.unanswered.discard(port)
            before, link = switch.links.get(port), subnet.link_of(answer[0], switch.address)
            if link == before:
                continue
            switch.links[port], near, far = link, End(switch.guid, port), switch.peers.get(port)
            self.has_changed |= link.is_up or far is not None
            self.dead_ends.pop(near, None)
            if far and before and self.devices[far.guid].is_switch:
                self.due_links.add(far)
            if not link.is_up:
                self._unplug(switch, port)
            elif before and near not in self._confirmed:
                self.due_peers.add(near)

    def _follow(self, level: Sequence[Device]) -> list[Device]:
        """Returns the switches one hop further on."""
        asked: list[_Port] = []
        detours: dict[str, list[_Port]] = {}
        now = time.monotonic()
        for switch in level:
            for port, link in switch.links.items():
                near, far = (switch.guid, port), switch.peers.get(port)
                if near in self.due_peers:
                    self.due_peers.remove(near)
                    asked += [(switch, port)] if link.is_up and near not in self._confirmed else []
                elif far is None:
                    is_due = link.is_up and self.dead_ends.get(End(*near), DeadEnd("", 0.0)).retry_at <= now
                    asked += [(switch, port)] if is_due else []
                elif far.guid in detours:
                    detours[far.guid].append((switch, port))
                elif far.guid not in self._reached and self.devices[far.guid].is_switch:
                    detours[far.guid] = []
                    asked.append((switch, port))
        found = self._probe(asked)
        if others := [own for guid, ports in detours.items() if guid not in self._reached for own in ports]:
            self._read_ports(others)  # If that switch has died, this spares a timeout for each of its cables.
            found += self._probe([(switch, port) for switch, port in others if switch.links[port].is_up])
        for switch in level:
            for port, far in switch.peers.items():
                if far.guid not in self._reached and not (adapter := self.devices[far.guid]).is_switch:
                    adapter.route, self._reached[far.guid] = switch.route + bytes([port]), adapter
        return found

    def _silent_switches(self) -> list[Device]:
        """Returns the known switches that answer on no route, though a link to them is up. They keep their place."""
        found = []
        for switch in [device for device in self._reached.values() if device.is_switch]:
            for port, far in switch.peers.items():
                if far.guid not in self._reached and len(switch.route) < MAX_HOPS:
                    found.append(silent := self.devices[far.guid])
                    silent.route, self._reached[far.guid] = switch.route + bytes([port]), silent
        return found

    def _probe(self, ports: Sequence[_Port]) -> list[Device]:
        """Asks who is at the far end of each port. Returns the switches that this walk had not reached."""
        ports = [(switch, port) for switch, port in ports if len(switch.route) < MAX_HOPS]
        routes = [switch.route + bytes([port]) for switch, port in ports]
        peers = [switch.peers.get(port) for switch, port in ports]
        queries = [(far.guid if far else way, way, subnet.NODE_INFO, 0) for far, way in zip(peers, routes, strict=True)]
        infos = [subnet.node_of(answer[0]) if answer else None for answer in self._channel.get(queries)]
        answered: list[tuple[_Port, NodeInfo, bytes]] = []
        claimed: set[End] = set()
        for own, info, route in zip(ports, infos, routes, strict=True):
            if info is None:
                continue
            far = End(info.own_guid, info.port if info.type_ == subnet.SWITCH else 0)
            if far in claimed or self._has_a_twin(own, info):
                self._give_up(own, f"its far end, {far.guid}, was already seen on another cable")
            else:
                claimed.add(far)
                answered.append((own, info, route))
        found = self._meet([(info, route, info.type_ != subnet.SWITCH) for _, info, route in answered])
        silent = [own for own, info in zip(ports, infos, strict=True) if info is None]
        for own, info, _ in answered:
            if info.own_guid in self._reached:
                self._plug(*own, self._reached[info.own_guid], info.port)
            else:
                silent.append(own)
        for own in silent:
            self._give_up(own, _SILENT)
        self._read_ports(silent)
        return found

    def _give_up(self, own: _Port, reason: str) -> None:
        self.dead_ends[End(own[0].guid, own[1])] = DeadEnd(reason, time.monotonic() + _DEAD_END_SECONDS)

    def _has_a_twin(self, own: _Port, info: NodeInfo) -> bool:
        """True if another device has the same GUID. A cable that was moved no longer answers at its old place."""
        known, near = self.devices.get(info.own_guid), End(own[0].guid, own[1])
        if known is None:
            return False
        if known.is_switch != (info.type_ == subnet.SWITCH) or near == (known.guid, info.port):
            return True
        old = known.peers.get(info.port if known.is_switch else known.info.port)
        if old is None or old == near:
            return False
        there = self._ask_node(self.devices[old.guid].route[: MAX_HOPS - 1] + bytes([old.port]))
        return there is not None and there.own_guid == known.guid and (there.port == info.port or not known.is_switch)

    def _meet(self, seen: Sequence[tuple[NodeInfo, bytes, bool]]) -> list[Device]:
        """Reads the addresses of the devices that this walk had not reached, and returns the switches among them.

        Each comes with its route, and with whether its description is due though it is known.
        """
        new = {own[0].own_guid: own for own in reversed(seen) if own[0].own_guid not in self._reached}
        new = dict(sorted(new.items(), key=lambda item: item[1][1]))
        queries: list[Query] = []
        for guid, (info, route, is_due) in new.items():
            queries.append((guid, route, subnet.PORT_INFO, 0 if info.type_ == subnet.SWITCH else info.port))
            queries += [(guid, route, subnet.DESCRIPTION, 0)] if is_due or guid not in self.devices else []
        answers = iter(self._channel.get(queries))
        for guid, (info, route, is_due) in new.items():
            device, address = self.devices.get(guid), next(answers)
            named = next(answers) if is_due or device is None else None
            if device:
                description = subnet.text_of(named[0][:64]) if named else device.description
                self._note(device, description, subnet.address_of(address[0]) if address else device.address)
                if not device.is_switch and device.info.port != info.port:
                    self._unplug(device, device.info.port)
                device.info, device.route = info, route
            elif address and named:
                own = subnet.text_of(named[0][:64]), subnet.address_of(address[0])
                device = self.devices[guid] = Device(guid, info.type_ == subnet.SWITCH, info, route, *own)
                device.unanswered = set(range(1, info.port_count + 1)) if device.is_switch else set()
                self.has_changed = True
            if device:
                self._reached[guid] = device
        return [device for guid in new if (device := self._reached.get(guid)) and device.is_switch]

    def read_descriptions(self, switches: Sequence[Device]) -> None:
        answers = self._channel.get([switch.query(subnet.DESCRIPTION) for switch in switches])
        for switch, answer in zip(switches, answers, strict=True):
            if answer:
                self._note(switch, subnet.text_of(answer[0][:64]), switch.address)

    def _plug(self, switch: Device, port: int, other: Device, other_port: int) -> None:
        near, far = End(switch.guid, port), End(other.guid, other_port)
        self._confirmed |= {near, far}
        self.dead_ends.pop(near, None)
        self.dead_ends.pop(far, None)
        if switch.peers.get(port) == far:
            return
        for old in (self._unplug(switch, port), self._unplug(other, other_port)):
            if old and self.devices[old.guid].is_switch:
                self.due_links.add(old)
        switch.peers[port], other.peers[other_port] = far, near
        self.has_changed = True
        if other_port in other.links and other.links[other_port] != switch.links[port]:
            self.due_links.add(far)

    def _unplug(self, device: Device, port: int) -> End | None:
        if far := device.peers.pop(port, None):
            self.devices[far.guid].peers.pop(far.port, None)
            self.dead_ends.pop(far, None)
        return far
