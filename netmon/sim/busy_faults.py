"""Draws a fault that is aimed at one job of a busy cluster."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from netmon.sim import faults, traffic
from netmon.sim.busy_jobs import Tenants, checkpoint
from netmon.sim.draw import ROOT_SHARE, pick, require
from netmon.sim.fabric import LEAF_DOWN, LEAF_UP, SPINE_UP, Fabric, Width
from netmon.sim.faults import Fault
from netmon.sim.routing import Setup
from netmon.sim.traffic import Job
from netmon.sim.world import Change


class Planted(NamedTuple):
    fault: Fault
    other_kinds: tuple[str, ...] = ()  # A finding of one of these kinds is right too.
    by_job: str | None = None  # This job's traffic does the harm.


def _used(tenants: Tenants, job: Job, *stages: int) -> list[int]:
    offered = tenants.physics.offered_gbps(tenants.setup, job)
    return [int(link) for link in np.flatnonzero((offered > 0) & np.isin(tenants.physics.fabric.stage, stages))]


def _adding(job: Job) -> Change:
    return lambda setup: replace(setup, jobs=(*setup.jobs, job))


def _full_trunks(tenants: Tenants, change: Change, *names: str) -> list[int]:
    """Returns the links between switches at which queues start while those jobs communicate."""
    roots = np.flatnonzero(tenants.physics.load(change(tenants.setup), frozenset(names)).root > ROOT_SHARE).tolist()
    return [link for link in roots if faults.is_trunk(tenants.physics.fabric, link)]


def widened(fabric: Fabric) -> Setup:
    """Returns a 2:1 fabric as it would be with enough uplinks: each cable between switches stands for two."""
    cables = range(2 * fabric.adapters, fabric.links, 2)
    return Setup(narrowed=tuple((link, Width(8, fabric.shape.gbps // 4)) for link in cables))


def _too_few_uplinks(rng: Generator, tenants: Tenants, job: Job) -> Planted:
    def apply(setup: Setup) -> Setup:
        return replace(setup, narrowed=tuple(cable for cable in setup.narrowed if cable[1].lanes <= 4))

    # The whole fabric is too thin, so every set of parallel links that some job fills is a right answer.
    full = {link for own in tenants.jobs for link in _full_trunks(tenants, apply, own.name)}
    links = {other for link in full for other in tenants.physics.fabric.siblings(link).tolist()}
    return Planted(
        Fault("oversubscription", tuple(sorted(links)), apply), () if tenants.physics.adaptive else ("route_imbalance",)
    )


def _missing_uplinks(rng: Generator, tenants: Tenants, job: Job) -> Planted:
    uplinks = tenants.physics.fabric.siblings(pick(rng, _used(tenants, job, LEAF_UP))).tolist()
    lost = set(rng.choice(uplinks, int(len(uplinks) * rng.uniform(0.3, 0.8)), replace=False).tolist())
    fault = Fault("oversubscription", tuple(uplinks), lambda setup: replace(setup, down=setup.down | lost))
    return Planted(fault, ("route_imbalance", "link_down", "uplinks_missing"))


def _collision(rng: Generator, tenants: Tenants, job: Job) -> Planted:
    link, receivers = pick(rng, _used(tenants, job, LEAF_UP, SPINE_UP)), np.unique(job.receivers)
    moved = receivers[rng.random(len(receivers)) < rng.uniform(0.2, 1)]
    return Planted(faults.route_imbalance(tenants.physics.fabric, link, moved.tolist()))


def _slow_link(rng: Generator, tenants: Tenants, job: Job) -> Planted:
    link = pick(rng, _used(tenants, job, pick(rng, (LEAF_UP, SPINE_UP, LEAF_DOWN))))
    return Planted(faults.link_degraded(link, Width(pick(rng, (1, 2)), tenants.physics.fabric.shape.gbps // 4)))


def _slow_receiver(rng: Generator, tenants: Tenants, job: Job) -> Planted:
    fabric = tenants.physics.fabric
    adapters = fabric.adapters_of(pick(rng, job.nodes))
    slow = adapters if rng.random() < 0.3 else [pick(rng, adapters)]
    return Planted(faults.slow_receiver(slow, fabric.shape.gbps * rng.uniform(0.15, 0.65)), ("pcie_degraded",))


def _hot_expert(rng: Generator, tenants: Tenants, job: Job) -> Planted:
    require(tenants.collectives[job.name].endswith("all_to_all"))
    adapter = pick(rng, job.receivers.tolist())
    share = min(rng.uniform(1.6, 5) / int((job.receivers == adapter).sum()), 0.9)
    return Planted(faults.incast([adapter], traffic.with_hot_receiver(job, adapter, share)))


def _long_checkpoint(rng: Generator, tenants: Tenants, job: Job) -> Planted:
    writes = checkpoint(rng, tenants.physics.fabric, "long checkpoint", job, tenants.storage_nodes[rng.integers(2) :])
    links = tuple((2 * np.unique(writes.receivers) + 1).tolist())
    return Planted(Fault("incast", links, _adding(writes)), by_job=job.name)


def _neighbour_fan_in(rng: Generator, tenants: Tenants, job: Job) -> Planted:
    fabric, nodes = tenants.physics.fabric, rng.permutation(tenants.spare_nodes)[: rng.integers(3, 9)].tolist()
    adapters = fabric.adapters_of(nodes[0])
    other = traffic.gathering(fabric, traffic.ring(fabric, "7400", nodes, 0.95 * fabric.shape.gbps), adapters[0])
    return Planted(Fault("incast", tuple(2 * adapter + 1 for adapter in adapters), _adding(other)), by_job=other.name)


def _neighbour_streams(rng: Generator, tenants: Tenants, job: Job) -> Planted:
    fabric, nodes = tenants.physics.fabric, rng.permutation(tenants.spare_nodes)[:8].tolist()
    other = traffic.pairs(fabric, "7500", list(zip(nodes[::2], nodes[1::2], strict=False)), 0.95 * fabric.shape.gbps)
    shared = np.minimum(*(tenants.physics.offered_gbps(tenants.setup, own) for own in (job, other))) > 0
    links = tuple(link for link in _full_trunks(tenants, _adding(other), job.name, other.name) if shared[link])
    kinds = ("oversubscription",) if tenants.physics.adaptive else ("route_imbalance", "oversubscription")
    return Planted(Fault(kinds[0], links, _adding(other)), kinds[1:], other.name)


FAULTS: dict[str, Callable[[Generator, Tenants, Job], Planted]] = {
    "collision": _collision,
    "too_few_uplinks": _too_few_uplinks,
    "missing_uplinks": _missing_uplinks,
    "slow_link": _slow_link,
    "slow_receiver": _slow_receiver,
    "hot_expert": _hot_expert,
    "long_checkpoint": _long_checkpoint,
    "neighbour_fan_in": _neighbour_fan_in,
    "neighbour_streams": _neighbour_streams,
}
