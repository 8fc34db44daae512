"""Builds each fabric's topology from infiniband_exporter's `uplink_info`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from netmon.base.errors import InputError
from netmon.base.text import printable
from netmon.formats.ibnetdiscover import format_records
from netmon.formats.topology import parse_topology
from netmon.formats.wiring import NodeType, Wiring
from netmon.importers.prometheus import names
from netmon.importers.prometheus.samples import Series
from netmon.model.links import LANE_GBPS, normal_guid
from netmon.model.report import DEFAULT_FABRIC
from netmon.topology.graph import End, Topology

HEADING = "# netmon built this topology from infiniband_switch_uplink_info.\n"
_TYPES: dict[str, NodeType] = {"SW": "switch", "CA": "adapter", "RT": "router"}
_MAX_FABRICS = 32


class _Device(NamedTuple):
    type_: NodeType
    description: str
    lid: int | None


@lru_cache(maxsize=1 << 16)
def end_of(guid: str, port: str) -> End | None:
    try:
        return End(normal_guid(guid), int(port)) if port.isdecimal() and 0 < int(port) < 255 else None
    except InputError:
        return None


class Cabling:
    """A cable stays until another takes its port, since the exporter does not list one that is down."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self.reset(texts)

    def reset(self, texts: Mapping[str, str]) -> None:
        """`texts` has the topologies that are known, by fabric. Only those that this class wrote may change."""
        self.texts = dict(texts)
        self.topologies = {name: parse_topology(text) for name, text in texts.items()}
        self.fabric_of = {guid: name for name, own in self.topologies.items() for guid in own.switches}
        self._given = {name for name, text in texts.items() if not text.startswith(HEADING)}
        self._devices: dict[str, _Device] = {}
        self._peers: dict[End, End] = {}
        self._gbps: dict[End, float] = {}
        self._is_changed = False
        for topology in (own for name, own in self.topologies.items() if name not in self._given):
            self._recall(topology)

    def _recall(self, topology: Topology) -> None:
        self._devices |= {guid: _Device("switch", own.description, own.lid) for guid, own in topology.switches.items()}
        for guid, own in topology.adapters.items():
            self._devices[guid] = _Device("router" if own.kind == "router" else "adapter", own.description, own.lid)
        for end in (End(guid, port) for guid in topology.switches for port in topology.cabled_ports(guid)):
            if cable := topology.cable(end):
                self._connect(cable.a, cable.b)
                self._gbps[end] = cable.rate_gbps or 0.0

    def note_rate(self, end: End, rate_gbps: float) -> None:
        if rate_gbps > self._gbps.get(end, 0.0):
            self._gbps[end], self._is_changed = rate_gbps, True

    def note(self, series: Iterable[Series]) -> None:
        by_exporter, lids = defaultdict[str, set[str]](set), {}
        for own in sorted(
            (s for s in series if s.name in (names.UPLINK, names.SWITCH_INFO)), key=lambda s: s.times[-1]
        ):
            label = own.labels.get
            near, far = (
                end_of(label("guid", ""), label("port", "1")),
                end_of(label("uplink_guid", ""), label("uplink_port", "")),
            )
            if near and own.name == names.SWITCH_INFO:
                lids[near.guid] = _lid(label("lid", ""))
            elif near and far and near != far and (type_ := _TYPES.get(label("uplink_type", ""))):
                known = self._devices.get(near.guid)
                self._describe(near.guid, _Device("switch", label("switch", ""), known.lid if known else None))
                self._describe(far.guid, _Device(type_, label("uplink", ""), _lid(label("uplink_lid", ""))))
                self._connect(near, far)
                by_exporter[label("instance", "")].update((near.guid, far.guid) if type_ == "switch" else [near.guid])
        for guid in lids.keys() & self._devices.keys():
            self._describe(guid, self._devices[guid]._replace(lid=lids[guid]))
        for instance, guids in sorted(by_exporter.items(), key=lambda item: (-len(item[1]), item[0])):
            fabric = min((self.fabric_of[guid] for guid in guids & self.fabric_of.keys()), default=None)
            self.fabric_of = dict.fromkeys(guids, fabric or self._new_name(instance)) | self.fabric_of

    def _new_name(self, instance: str) -> str:
        """An exporter sees one subnet. The largest is the default fabric, and others have their exporters' names."""
        taken = {*self.fabric_of.values(), *self.texts}
        has_only_names = DEFAULT_FABRIC in self._given and not self.topologies[DEFAULT_FABRIC].has_ports
        if DEFAULT_FABRIC not in taken or has_only_names or len(taken) >= _MAX_FABRICS:
            return DEFAULT_FABRIC
        name = re.sub(r"[^A-Za-z0-9_.-]+", "-", instance.removesuffix(":9315")).lstrip("_.-")[:50] or "subnet"
        return f"{name}-{len(taken)}" if name in taken else name

    def _describe(self, guid: str, device: _Device) -> None:
        device = device._replace(description=printable(device.description[:255]).strip())
        if self._devices.get(guid) != device:
            self._devices[guid], self._is_changed = device, True

    def _connect(self, near: End, far: End) -> None:
        if self._peers.get(near) != far:
            for old in [self._peers.pop(end) for end in (near, far) if end in self._peers]:
                self._peers.pop(old, None)
            self._peers[near], self._peers[far], self._is_changed = far, near, True

    def rebuild(self) -> None:
        wirings: dict[str, Wiring] = defaultdict(Wiring)
        for near, far in sorted(self._peers.items()) if self._is_changed else ():
            fabric = self.fabric_of.get(near.guid)
            if fabric and fabric not in self._given and fabric == self.fabric_of.get(far.guid, fabric):
                try:
                    for end in (far, near):
                        type_, description, lid = self._devices[end.guid]
                        wirings[fabric].add(0, type_, end, description, lid)
                except InputError:  # Two ports of an adapter have one GUID, and the first stands.
                    continue
                wirings[fabric].connect_both(0, near, far, *_shape(max(self._gbps.get(e, 0.0) for e in (near, far))))
        for fabric, wiring in wirings.items():
            text = HEADING + format_records(topology := wiring.topology("ibnetdiscover"))
            if text != self.texts.get(fabric):
                self.topologies[fabric], self.texts[fabric] = topology, text
        self._is_changed = False

    def given_gbps(self, end: End) -> float | None:
        topology = self.topologies.get(self.fabric_of.get(end.guid, ""))
        cable = topology.cable(end) if topology and topology.has_ports else None
        return cable.rate_gbps if cable else None


def _lid(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 6 else None


def _shape(rate_gbps: float) -> tuple[int | None, str | None]:
    """The exporter gives only a rate, so this is the widest link that has it."""
    shapes = ((lanes, speed) for lanes in (4, 2, 1) for speed, gbps in LANE_GBPS.items() if lanes * gbps == rate_gbps)
    return next(shapes, (None, None))
