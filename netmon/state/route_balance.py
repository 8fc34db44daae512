"""Counts how many hosts each leaf routes over each of its uplinks."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from netmon.state.columns import Array
from netmon.topology.graph import Topology
from netmon.topology.routes import Routes

_ENTRIES_AT_ONCE = 4_000_000  # This keeps each call short enough for an event loop. The next call does the rest.
_UNEVEN_FACTOR, _LEAST_EXCESS = 2, 4


class Unevenness(NamedTuple):
    """These are numbers of hosts that are routed over one uplink."""

    port: int  # This uplink has the most.
    most: int
    least: int
    mean: float


class RouteBalance:
    """Keeps each leaf's result until its table or the topology changes."""

    def __init__(self) -> None:
        self._topology: Topology | None = None
        self._lids: Array = np.zeros(0, np.intp)
        self._judged: dict[str, bytes] = {}
        self._uneven: dict[str, Unevenness] = {}

    def uneven_leaves(self, topology: Topology, routes: Routes) -> dict[str, Unevenness]:
        if topology is not self._topology:
            self._topology, self._judged = topology, {}
            self._lids = np.array([host.lid for host in topology.hosts if host.lid], np.intp)
            self._uneven = {leaf.guid: self._uneven[leaf.guid] for leaf in topology.leaves if leaf.guid in self._uneven}
        entries = 0
        for leaf in topology.leaves:
            table = routes.tables.get(leaf.guid, b"")
            if table is not self._judged.get(leaf.guid, b"") and entries < _ENTRIES_AT_ONCE:
                self._judged[leaf.guid] = table
                self._uneven.pop(leaf.guid, None)
                entries += len(table)
                if found := self._judge(topology, leaf.guid, table):
                    self._uneven[leaf.guid] = found
        return self._uneven

    def _judge(self, topology: Topology, guid: str, table: bytes) -> Unevenness | None:
        uplinks = topology.uplinks(guid)
        # A subnet manager may give a faster link more routes on purpose.
        if len(uplinks) < 2 or len({cable.rate_gbps for end in uplinks if (cable := topology.cable(end))}) > 1:
            return None
        egress = np.frombuffer(table, np.uint8)[self._lids[self._lids < len(table)]]
        ports = [end.port for end in uplinks]
        counts = np.bincount(egress, minlength=max(ports) + 1)[ports]
        most, least, mean = int(counts.max()), int(counts.min()), float(counts.mean())
        is_crowded = most >= max(_UNEVEN_FACTOR * mean, mean + _LEAST_EXCESS)
        has_idle_uplink = least == 0 and mean >= _LEAST_EXCESS
        return Unevenness(ports[counts.argmax()], most, least, mean) if is_crowded or has_idle_uplink else None
