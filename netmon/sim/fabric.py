"""The cabling of a simulated fat tree.

A link is one direction of a cable, and so also the port that sends on it. `link ^ 1` is the reverse direction.
Adapter `a` sends on link `2a` and receives on `2a + 1`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

# Traffic goes up the tree and then down, so it always moves to a later stage.
SENDER, HOST_UP, LEAF_UP, SPINE_UP, CORE_DOWN, SPINE_DOWN, LEAF_DOWN, RECEIVER = range(8)
NO_SWITCH = -1
SPEEDS = {100: "NDR", 50: "HDR", 25: "EDR"}  # The key is a lane's Gb/s.


@dataclass(frozen=True)
class Shape:
    nodes: int
    rails: int  # This is the number of compute adapters in a node.
    leaf_hosts: int  # This is the number of adapters on a leaf.
    spines: int  # This is the number in each pod.
    cables: int = 1  # This is the number between a leaf and each spine of its pod.
    gbps: int = 400
    rail_optimised: bool = False
    pods: int = 1  # More than one pod adds a tier of core switches.
    storage: bool = False  # If set, each node has one more adapter, on a separate fabric.
    cores: int = 2  # This many core switches join the spines that have the same index in their pods.

    @property
    def oversubscription(self) -> float:
        return self.leaf_hosts / (self.spines * self.cables)


class Width(NamedTuple):
    lanes: int
    lane_gbps: int

    @property
    def gbps(self) -> int:
        return self.lanes * self.lane_gbps

    @property
    def speed(self) -> str:
        return SPEEDS[self.lane_gbps]


class Fabric:
    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.radix = 64 if shape.gbps == 400 else 40
        self.nodes = [f"gpu{node + 1:02d}" for node in range(shape.nodes)]
        self.adapters = shape.nodes * shape.rails
        node, rail = np.divmod(np.arange(self.adapters), shape.rails)
        if shape.rail_optimised:
            self.leaf_of, slot = node // shape.leaf_hosts * shape.rails + rail, node % shape.leaf_hosts
        else:
            self.leaf_of, slot = np.divmod(np.arange(self.adapters), shape.leaf_hosts)
        self.position: Ints = self.leaf_of * shape.leaf_hosts + slot  # Routes are assigned in this order.
        self.leaves = int(self.leaf_of.max()) + 1
        self.switches = [f"leaf{leaf}" for leaf in range(self.leaves)]
        self._ends: list[tuple[int, int, int]] = []  # This holds each link's switch, port and stage.
        for leaf, place in zip(self.leaf_of.tolist(), slot.tolist(), strict=True):
            self._ends += [(NO_SWITCH, 1, HOST_UP), (leaf, place + 1, LEAF_DOWN)]
        self._ends += [(NO_SWITCH, 1, HOST_UP), (NO_SWITCH, 1, LEAF_DOWN)] * (shape.nodes * shape.storage)
        self.storage_links = np.arange(2 * self.adapters, len(self._ends))
        self.host_links = np.arange(0, len(self._ends), 2)
        self._cable_switches()
        self.tail: Ints = np.array([end[0] for end in self._ends])
        self.port = [end[1] for end in self._ends]
        self.stage: Ints = np.array([end[2] for end in self._ends])
        self.links = len(self._ends)
        self.head: Ints = self.tail[np.arange(self.links) ^ 1]
        self.widths = [Width(4, shape.gbps // 4)] * self.links
        for link in self.storage_links:
            self.widths[link] = Width(4, shape.gbps // 8)

    def _cable_switches(self) -> None:
        shape, half = self.shape, self.radix // 2
        self.switches += [f"spine{spine}" for spine in range(shape.pods * shape.spines)]
        pod_leaves = -(-self.leaves // shape.pods)
        for leaf in range(self.leaves):
            pod, place = divmod(leaf, pod_leaves)
            for uplink in range(shape.spines * shape.cables):
                cable, plane = divmod(uplink, shape.spines)
                spine = self.leaves + pod * shape.spines + plane
                self._ends += [
                    (leaf, half + uplink + 1, LEAF_UP),
                    (spine, place * shape.cables + cable + 1, SPINE_DOWN),
                ]
        if shape.pods == 1:
            return
        # A spine has as many cables up as down.
        first_core, cores = len(self.switches), shape.cores
        cables = -(-pod_leaves * shape.cables // cores)
        self.switches += [f"core{core}" for core in range(cores * shape.spines)]
        for spine in range(shape.pods * shape.spines):
            pod, plane = divmod(spine, shape.spines)
            for uplink in range(cores * cables):
                self._ends += [
                    (self.leaves + spine, half + uplink + 1, SPINE_UP),
                    (first_core + cores * plane + uplink % cores, pod * cables + uplink // cores + 1, CORE_DOWN),
                ]

    def adapters_of(self, node: int) -> range:
        return range(node * self.shape.rails, (node + 1) * self.shape.rails)

    def place(self, adapter: int) -> tuple[int, str]:
        """Returns the adapter's node and device name."""
        rails = self.shape.rails
        node, index = divmod(adapter, rails) if adapter < self.adapters else (adapter - self.adapters, rails)
        return node, f"mlx5_{index}"

    def port_label(self, link: int) -> str:
        if self.tail[link] != NO_SWITCH:
            return f"{self.switches[self.tail[link]]}/{self.port[link]}"
        node, device = self.place(link // 2)
        return f"{self.nodes[node]}/{device}/1"

    def link_label(self, link: int) -> tuple[str, str]:
        return self.port_label(link), self.port_label(link ^ 1)

    def siblings(self, link: int) -> Ints:
        """Returns a link between switches and its parallel links: all uplinks of a switch, or all links down to it."""
        ends = self.tail if self.stage[link] in (LEAF_UP, SPINE_UP) else self.head
        return np.flatnonzero((ends == ends[link]) & (self.stage == self.stage[link]))


def switch_guid(switch: int) -> int:
    return 0x0002C90300F00000 + 0x40 * switch


def adapter_guid(adapter: int) -> int:
    return 0x0002C90300001000 + 4 * adapter
