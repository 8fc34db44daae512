"""Finds the switches, nodes and ports of a fabric that a plan's names stand for."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from netmon.model.links import name_or_guid
from netmon.topology.graph import Adapter, End, Topology, device_number
from netmon.topology.labels import chip_port
from netmon.topology.plan import Plan, PlannedEnd

# A director's chip is described as MF0;core1:MCS8500/L05/U2, and UFM's plans call its ports Blade 05_Port 2/6.
_CHIP = re.compile(r"MF\d+;([^:]+):.*/L(\d{1,3})/U(\d{1,3})")
_BLADE_PORT = re.compile(r"blade ?(\d{1,3})[_ ]?port ?(\d{1,3})/(\d{1,3})")
_ADAPTER_PORT = re.compile(r"(.+?)(?:[/:]p?(\d{1,3}))?")
_NUMBERED_PORT = re.compile(r"(?:port ?|p)?(\d{1,3})")
_IBDM_NAME = re.compile(r"^s(?=[0-9a-f]{16}$)")  # ibdiagnet calls a switch with no name S and its GUID.


class Place(NamedTuple):
    """Where a plan's end is in the fabric."""

    owner: str | None  # This is a switch's GUID or a node's name. It is None if the fabric has no such device.
    end: End | None = None  # It is None if the port's name says nothing here, or if the adapter is absent.
    is_absent: bool = False  # The node is in the fabric, and this adapter of it is not.


def _folded(name: str) -> str:
    return name_or_guid(_IBDM_NAME.sub("", " ".join(name.lower().split())))


def _adapter_key(device: str) -> int | str:
    return device_number(device.lower().replace("hca-", "HCA-"))


def _with_short_names(owners: dict[str, str]) -> dict[str, str]:
    """Adds each name without its domain, where that leaves it unique."""
    uses = Counter(name.partition(".")[0] for name in owners)
    return {short: owner for name, owner in owners.items() if uses[short := name.partition(".")[0]] == 1} | owners


class Names:
    def __init__(self, topology: Topology, plan: Plan) -> None:
        self._topology, self._adapter_names = topology, plan.adapter_names
        owners = {_folded(node): node for node in topology.nodes}
        owners |= {_folded(switch.name): guid for guid, switch in topology.switches.items()}
        self._owners = _with_short_names(owners) | {guid: guid for guid in topology.switches}
        descriptions = Counter(switch.description for switch in topology.switches.values())
        for guid, switch in topology.switches.items():
            if descriptions[switch.description] == 1:
                self._owners.setdefault(_folded(switch.description), guid)
            if chip := _CHIP.fullmatch(switch.description):
                self._owners[f"{_folded(chip[1])} blade {int(chip[2])} chip {int(chip[3])}"] = guid
        self._described = {_folded(own.description): own for own in topology.hosts if own.node and own.device}
        self._adapter_keys = {_adapter_key(own.device) for own in topology.hosts if own.device}
        ends = [end for cable in plan.cables for end in (cable.a, cable.b)]
        self._planned = {owner for end in ends if (owner := self._owner(end))}
        self._find_by_guid(ends)
        # The usual numbering fits only nodes whose adapters are mlx5_0, mlx5_1 and so on, with no other between.
        numbered = (_NUMBERED_PORT.fullmatch(end.port.lower()) for end in ends if self._is_node(end) and not end.end)
        numbers = {int(found[1]) - 1 for found in numbered if found}
        self.numbers_fit = bool(plan.adapter_names) or numbers <= self._adapter_keys
        self._names_most_nodes = 2 * len(self._planned.intersection(topology.nodes)) > len(topology.nodes)
        self.recognised: dict[str, str] = {}  # These switches of the plan were found by their cables alone.
        while self._find_by_cables(plan):
            pass

    @staticmethod
    def device_of(end: PlannedEnd) -> str:
        """Returns one spelling of the device that an end is on. Each chip of a director is a device."""
        blade = _BLADE_PORT.fullmatch(end.port.lower())
        return _folded(end.device) + (f" blade {int(blade[1])} chip {int(blade[2])}" if blade else "")

    def owner_at(self, end: End) -> str:
        adapter = self._topology.adapters.get(end.guid)
        return adapter.node if adapter and adapter.node else end.guid

    def is_planned(self, end: End) -> bool:
        """True if the plan has a name for the device that this port of the fabric is on."""
        return self.owner_at(end) in self._planned

    def may_be_misnamed(self, end: End) -> bool:
        """True if this port's device may be in the plan under another name. Where most nodes' names match, all do."""
        has_a_node_name = self.owner_at(end) != end.guid
        return not self.is_planned(end) and not (has_a_node_name and self._names_most_nodes)

    def place(self, planned: PlannedEnd) -> Place:
        if (owner := self._owner(planned)) is None:
            return Place(None)
        if owner in self._topology.switches:
            port = self._switch_port(owner, planned)
            return Place(owner, End(owner, port) if port else None)
        if adapter := self._described.get(self.device_of(planned)) or self._topology.adapters.get(owner):
            return Place(owner, adapter.end)
        return self._adapter_place(owner, planned)

    def _owner(self, end: PlannedEnd) -> str | None:
        name = self.device_of(end)
        if adapter := self._described.get(name) or self._topology.adapters.get(name):
            return self.owner_at(adapter.end)
        return self._owners.get(name) or (self._owners.get(short) if (short := _without_domain(name)) else None)

    def _is_node(self, end: PlannedEnd) -> bool:
        return bool(self._topology.adapters_of(self._owner(end) or ""))

    def _switch_port(self, guid: str, planned: PlannedEnd) -> int | None:
        if planned.end:
            return planned.end.port
        blade = _BLADE_PORT.fullmatch(planned.port.lower())
        return int(blade[3]) if blade else chip_port(self._topology.switches[guid], planned.port)

    def _adapter_place(self, node: str, planned: PlannedEnd) -> Place:
        adapters = self._topology.adapters_of(node)
        if any(own.end == planned.end for own in adapters):
            return Place(node, planned.end)
        name = planned.port.lower().removeprefix(f"{planned.device.lower()} ")
        if (number := _NUMBERED_PORT.fullmatch(name)) and not planned.end:
            usual = f"mlx5_{int(number[1]) - 1}" if self.numbers_fit and not self._adapter_names else ""
            name = self._adapter_names.get(str(int(number[1])), usual).lower()
        if not (found := _ADAPTER_PORT.fullmatch(name)):
            return Place(node)
        key, port = _adapter_key(found[1]), int(found[2] or 1)
        same = [own for own in adapters if own.device and _adapter_key(own.device) == key and own.port == port]
        return Place(node, same[0].end) if same else Place(node, is_absent=self._is_absent(key, planned, adapters))

    def _is_absent(self, key: int | str, planned: PlannedEnd, adapters: list[Adapter]) -> bool:
        """A plan may say ib0 where the fabric says mlx5_0. Only a name of the fabric's own sort can be missed."""
        if not all(own.device for own in adapters):
            return False
        is_numbered = all(isinstance(_adapter_key(own.device or ""), int) for own in adapters)
        return is_numbered if isinstance(key, int) else key in self._adapter_keys and not is_numbered

    def _find_by_guid(self, ends: list[PlannedEnd]) -> None:
        """Follows a device that was renamed since a known-good topology was saved."""
        for planned in ends:
            guid = planned.end.guid if planned.end and not self._owner(planned) else None
            is_there = guid in self._topology.switches or guid in self._topology.adapters
            if planned.end and is_there and not self.is_planned(planned.end):
                self._adopt(self.device_of(planned), self.owner_at(planned.end))

    def _find_by_cables(self, plan: Plan) -> bool:
        """Recognises a switch with another name or none: most of its planned cables lead to one unplanned switch."""
        votes: dict[str, Counter[str]] = defaultdict(Counter)
        for cable in plan.cables:
            for near, far in ((cable.a, cable.b), (cable.b, cable.a)):
                known = None if self._owner(far) or far.is_switch is False else self.place(near).end
                if known and (peer := self._topology.peer(known)):
                    is_its_port = (
                        peer.guid in self._topology.switches and self._switch_port(peer.guid, far) == peer.port
                    )
                    votes[self.device_of(far)][peer.guid if is_its_port else ""] += 1
        before = len(self.recognised)
        for name, counts in votes.items():
            [(guid, count)] = counts.most_common(1)
            if guid and guid not in self._planned and 2 * count > counts.total():
                self._adopt(name, guid)
                self.recognised[name] = guid
        return len(self.recognised) > before

    def _adopt(self, name: str, owner: str) -> None:
        self._owners[name] = owner
        self._planned.add(owner)


def _without_domain(name: str) -> str | None:
    """Returns gpu01 for gpu01.example.org, and nothing for a name such as leaf.2."""
    found = re.fullmatch(r"([^.]+)(?:\.[a-z][\w-]*)+", name)
    return found[1] if found else None
