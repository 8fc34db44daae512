"""Defines what each fault changes, and what a correct diagnosis of it must name."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from netmon.sim.fabric import LEAF_DOWN, LEAF_UP, SPINE_DOWN, Fabric, Width
from netmon.sim.routing import Setup
from netmon.sim.traffic import Job
from netmon.sim.world import Change, World

CONGESTION_KINDS = ("oversubscription", "route_imbalance", "incast", "slow_receiver")
CABLE_KINDS = ("link_degraded", "link_errors", "link_flapping", "link_down")
KINDS = CONGESTION_KINDS + CABLE_KINDS


@dataclass(frozen=True)
class Cause:
    kind: str
    # Each link is (from, to) in the direction of the traffic. Naming any one of them is correct.
    links: frozenset[tuple[str, str]]
    either_direction: bool
    nodes: frozenset[str]  # These nodes are at fault.
    # These nodes are at an end of the links, at fault or not. An incast's receiver is listed only here.
    hosts: frozenset[str]
    slowdown: float = 0.0  # This is the share of its rate that the job loses.

    def names(self, start: str | None, end: str | None) -> bool:
        return (start, end) in self.links or (self.either_direction and (end, start) in self.links)


@dataclass(frozen=True)
class Fault:
    kind: str
    links: tuple[int, ...]
    apply: Change  # For a flapping link, this gives the setup while it is down.

    def cause(self, fabric: Fabric) -> Cause:
        hosts = frozenset(fabric.nodes[fabric.place(link // 2)[0]] for link in self.links if link < 2 * fabric.adapters)
        labels = frozenset(fabric.link_label(link) for link in self.links)
        return Cause(
            self.kind, labels, self.kind in CABLE_KINDS, frozenset() if self.kind == "incast" else hosts, hosts
        )


def oversubscription(uplinks: Sequence[int]) -> Fault:
    """Returns an oversubscription fault. It changes nothing, because the cause is already in the cabling."""
    return Fault("oversubscription", tuple(uplinks), lambda setup: setup)


def route_imbalance(fabric: Fabric, link: int, adapters: Sequence[int]) -> Fault:
    """Returns a fault that routes all of `adapters` over `link`.

    For a link down to a leaf, every other leaf sends through that link's spine.
    """
    links = [link]
    if fabric.stage[link] == SPINE_DOWN:
        links += np.flatnonzero((fabric.head == fabric.tail[link]) & (fabric.stage == LEAF_UP)).tolist()
    detours: list[tuple[int, tuple[int, ...]]] = []
    for one in links:
        twins = [other for other in links if fabric.tail[other] == fabric.tail[one]]
        detours.append((one, tuple(adapters[twins.index(one) :: len(twins)])))
    return Fault("route_imbalance", (link,), lambda setup: replace(setup, detours=(*setup.detours, *detours)))


def incast(adapters: Sequence[int], skewed: Job) -> Fault:
    """Returns a fault that replaces the job of the same name with `skewed`."""

    def apply(setup: Setup) -> Setup:
        return replace(setup, jobs=tuple(skewed if job.name == skewed.name else job for job in setup.jobs))

    return Fault("incast", tuple(2 * adapter + 1 for adapter in adapters), apply)


def slow_receiver(adapters: Sequence[int], gbps: float) -> Fault:
    drains = [(adapter, gbps) for adapter in adapters]
    links = tuple(2 * adapter + 1 for adapter in adapters)
    return Fault("slow_receiver", links, lambda setup: replace(setup, drains=(*setup.drains, *drains)))


def link_degraded(link: int, width: Width) -> Fault:
    return Fault("link_degraded", (link,), lambda setup: replace(setup, narrowed=(*setup.narrowed, (link, width))))


def link_errors(link: int, per_second: float) -> Fault:
    return Fault("link_errors", (link,), lambda setup: replace(setup, noisy=(*setup.noisy, (link, per_second))))


def link_down(link: int) -> Fault:
    return Fault("link_down", (link,), lambda setup: replace(setup, down=setup.down | {link}))


def link_flapping(link: int) -> Fault:
    return replace(link_down(link), kind="link_flapping")


def bounce(world: World, links: Sequence[int], time: float, seconds: float) -> None:
    """Takes the cables down at `time`, for `seconds`."""
    world.at(time, lambda setup: replace(setup, down=setup.down | set(links)))
    world.at(time + seconds, lambda setup: replace(setup, down=setup.down - set(links)))


def is_trunk(fabric: Fabric, link: int) -> bool:
    return bool(LEAF_UP <= fabric.stage[link] < LEAF_DOWN)
