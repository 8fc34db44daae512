"""The cluster's state at one time, and its switches' routes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netmon.sim.fabric import LEAF_DOWN, NO_SWITCH, Fabric, Floats, Ints, Width
from netmon.sim.traffic import Job


@dataclass(frozen=True)
class Setup:
    """The jobs and faults at one time. A cable is identified by either of its links."""

    jobs: tuple[Job, ...] = ()
    down: frozenset[int] = frozenset()  # These cables are down.
    narrowed: tuple[tuple[int, Width], ...] = ()  # These cables run below their full width or speed.
    drains: tuple[tuple[int, float], ...] = ()  # Each entry is an adapter, and the Gb/s that its host can receive.
    # Each entry is a link, and the adapters whose routes are forced onto it.
    detours: tuple[tuple[int, tuple[int, ...]], ...] = ()
    noisy: tuple[tuple[int, float], ...] = ()  # Each entry is a link, and the symbol errors a second at its far end.


def widths(fabric: Fabric, setup: Setup) -> list[Width | None]:
    """Returns each link's width, or None if it is down."""
    found: list[Width | None] = list(fabric.widths)
    for link, width in (*setup.narrowed, *((link, None) for link in setup.down)):
        found[link] = found[link ^ 1] = width
    return found


class Hops(NamedTuple):
    """Every step of a job's flows from one link to the next."""

    sender: Ints
    into: Ints
    out: Ints
    gbps: Floats


class Routes:
    """Shortest-path routes, assigned by destination as a fat-tree subnet manager does, or spread adaptively."""

    def __init__(self, fabric: Fabric, setup: Setup, adaptive: bool) -> None:
        self._fabric = fabric
        self.gbps: Floats = np.array([width.gbps if width else 0.0 for width in widths(fabric, setup)], dtype=float)
        trunks = np.flatnonzero((fabric.tail != NO_SWITCH) & (fabric.head != NO_SWITCH))
        self._exits = [trunks[fabric.tail[trunks] == switch] for switch in range(len(fabric.switches))]
        nearer = self._nearer(trunks[self.gbps[trunks] > 0])
        self.table = self._deal(nearer)  # This gives the output link for each switch and destination adapter.
        if not self.gbps[trunks].all():  # Routes that still work are not moved.
            before = self._deal(self._nearer(trunks))
            self.table = np.where(nearer[before, fabric.leaf_of], before, self.table)
        for link, adapters in setup.detours:
            movable = [adapter for adapter in adapters if nearer[link, fabric.leaf_of[adapter]]]
            self.table[fabric.tail[link], movable] = link
        self._spread = self._adapt(nearer) if adaptive else None

    def _nearer(self, trunks: Ints) -> Ints:
        """Returns, for each link and leaf, 1 if the link is on a shortest path to the leaf."""
        fabric = self._fabric
        tail, head = fabric.tail[trunks], fabric.head[trunks]
        distance = np.full((len(fabric.switches),) * 2, 99)
        distance[tail, head] = 1
        np.fill_diagonal(distance, 0)
        for _ in range(3):
            distance = (distance[:, :, None] + distance[None]).min(axis=1)
        nearer = np.zeros((fabric.links, fabric.leaves), dtype=np.int64)
        nearer[trunks] = distance[head, : fabric.leaves] < distance[tail, : fabric.leaves]
        return nearer

    def _deal(self, nearer: Ints) -> Ints:
        fabric, spines = self._fabric, self._fabric.shape.spines
        table = np.zeros((len(fabric.switches), fabric.adapters), dtype=np.int64)
        for switch, exits in enumerate(self._exits):
            # The tiers below have already split the destinations this many ways.
            stride = {"l": 1, "s": spines, "c": 2 * spines}[fabric.switches[switch][0]]
            rank = nearer[exits].cumsum(axis=0)[:, fabric.leaf_of]
            table[switch] = exits[(rank > fabric.position // stride % np.maximum(rank[-1], 1)).argmax(axis=0)]
        adapters = np.arange(fabric.adapters)
        table[fabric.leaf_of, adapters] = 2 * adapters + 1
        return table

    def _adapt(self, nearer: Ints) -> tuple[Ints, Floats]:
        """Returns each switch's output links, and their shares of its traffic to each leaf, weighted by capacity."""
        fabric, most = self._fabric, max(len(exits) for exits in self._exits)
        # The padding is link 0, which is never on a shortest path.
        exits = np.array([np.pad(links, (0, most - len(links))) for links in self._exits])
        usable = nearer[exits]
        # Real switches do not spread perfectly evenly.
        own = usable * (self.gbps[exits] * (1 + 0.01 * np.sin(exits)))[:, :, None]
        weight = own
        for _ in range(3):
            health = np.where(
                usable.any(axis=1), weight.sum(axis=1) / np.maximum(usable.sum(axis=1), 1), fabric.shape.gbps
            )
            weight = own * (health / fabric.shape.gbps)[fabric.head[exits]]
        return exits, (weight / np.maximum(weight.sum(axis=1, keepdims=True), 1e-9)).transpose(0, 2, 1)

    def hops(self, job: Job) -> Hops:
        fabric = self._fabric
        sender, receiver, link, gbps = job.senders, job.receivers, 2 * job.senders, job.gbps
        steps = []
        while len(link):
            switch = fabric.head[link]
            out = self.table[switch, receiver]
            if self._spread is not None:
                exits, shares = self._spread
                share = shares[switch, fabric.leaf_of[receiver]]
                flow, way = np.nonzero(share)
                arrived = np.flatnonzero(switch == fabric.leaf_of[receiver])
                out = np.concatenate([exits[switch[flow], way], out[arrived]])
                gbps = np.concatenate([gbps[flow] * share[flow, way], gbps[arrived]])
                flow = np.concatenate([flow, arrived])
                sender, receiver, link = sender[flow], receiver[flow], link[flow]
            steps.append((sender, link, out, gbps))
            going = fabric.stage[out] != LEAF_DOWN
            sender, receiver, link, gbps = sender[going], receiver[going], out[going], gbps[going]
        sender, into, out, gbps = (np.concatenate(column) for column in zip(*steps, strict=True))
        keys, merged = np.unique((sender * fabric.links + into) * fabric.links + out, return_inverse=True)
        return Hops(
            keys // fabric.links**2,
            keys // fabric.links % fabric.links,
            keys % fabric.links,
            np.bincount(merged, gbps).astype(float),
        )
