"""Draws a fabric, jobs and faults at random. A draw is kept only if the simulation confirms its label."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.random import Generator

from netmon.sim import faults, traffic
from netmon.sim.fabric import LEAF_DOWN, LEAF_UP, SPINE_DOWN, SPINE_UP, Fabric, Shape, Width
from netmon.sim.faults import CONGESTION_KINDS, Fault
from netmon.sim.physics import Load, Physics
from netmon.sim.routing import Setup
from netmon.sim.traffic import Job

T = TypeVar("T")
HEALTHY_KINDS = ("idle", "light", "busy")
MATERIAL_SLOWDOWN = 0.25
ROOT_SHARE = 0.3  # A link must be a root of congestion for this share of the time to count as one.
_MOST_DRAWS = 2000


class Redraw(Exception):
    """The draw does not match its label."""


def require(condition: object) -> None:
    if not condition:
        raise Redraw


def pick(rng: Generator, options: Sequence[T]) -> T:
    require(len(options))
    return options[int(rng.integers(len(options)))]


@dataclass(frozen=True)
class Plan:
    """A fabric with its jobs and faults. Fault `i` targets job `i`."""

    physics: Physics
    healthy: Setup
    faulty: Setup  # This has the permanent faults, so a flapping link is up.
    faults: tuple[Fault, ...]
    slowdowns: tuple[float, ...]
    pattern: str


def _shape(rng: Generator, thin: bool, tiers: int, rail_optimised: bool) -> Shape:
    rails = pick(rng, (2, 4, 4, 8))
    leaf_hosts = pick(rng, (4, 4, 8)) if rail_optimised else max(pick(rng, (4, 8, 8, 16)), rails)
    nodes = leaf_hosts * pick(rng, (2, 3, 4)) if rail_optimised else leaf_hosts * pick(rng, (4, 6, 8)) // rails
    uplinks = leaf_hosts // (pick(rng, (2, 2, 4)) if thin else 1)
    require(uplinks >= 2 and nodes >= 6 and nodes * rails <= (96 if tiers == 2 else 64))
    spines = pick(rng, [count for count in (2, 4, 8) if count <= uplinks <= 4 * count and (tiers == 2 or count < 8)])
    gbps, storage = pick(rng, (200, 400, 400)), rng.random() < 0.3
    return Shape(nodes, rails, leaf_hosts, spines, uplinks // spines, gbps, rail_optimised, tiers - 1, storage)


def _job(rng: Generator, fabric: Fabric, name: str, nodes: list[int], pattern: str, gbps: float) -> Job:
    if pattern == "ring":
        return traffic.ring(fabric, name, nodes if rng.random() < 0.5 else rng.permutation(nodes).tolist(), gbps)
    if pattern == "pairs":
        half = len(nodes) // 2
        return traffic.pairs(fabric, name, list(zip(nodes[:half], nodes[half:], strict=False)), gbps)
    cross_rail = len(nodes) * fabric.shape.rails <= 32 and rng.random() < 0.4
    return traffic.all_to_all(fabric, name, nodes, gbps, cross_rail=cross_rail)


def _jobs(rng: Generator, fabric: Fabric, pattern: str, least: int, light: bool) -> list[Job]:
    """Returns jobs on separate nodes, either packed or scattered. Some nodes may stay free."""
    count = fabric.shape.nodes
    order = np.roll(np.arange(count), rng.integers(count) * (rng.random() < 0.5))
    free = (rng.permutation(count) if rng.random() < 0.3 else order).tolist()[pick(rng, (0, 0, 1, 2)) :]
    jobs = []
    for later in reversed(range(max(pick(rng, (1, 1, 2, 2, 3)), least))):
        most = min(len(free) - 2 * later, 16)
        require(most >= 2)
        size = int(rng.integers(max(most // 2, 2), most + 1))
        nodes, free = sorted(free[:size]), free[size:]
        gbps = fabric.shape.gbps * (rng.uniform(0.05, 0.45) if light else rng.uniform(0.75, 0.98))
        jobs.append(_job(rng, fabric, str(4100 + later), nodes, pattern, gbps))
        pattern = pick(rng, ("all_to_all", "ring", "pairs"))
    return jobs


def _background(rng: Generator, fabric: Fabric) -> Job:
    senders = rng.choice(fabric.adapters, fabric.adapters // 4, replace=False)
    receivers = (senders + rng.integers(fabric.shape.rails, fabric.adapters // 2, len(senders))) % fabric.adapters
    flows = list(zip(senders.tolist(), receivers.tolist(), strict=True))
    return traffic.from_flows(fabric, "background", flows, fabric.shape.gbps * rng.uniform(0.003, 0.04), barrier=False)


def _fit(physics: Physics, jobs: list[Job], host_links_only: bool) -> tuple[Setup, float]:
    """Returns a setup with the jobs scaled down to fit the fabric, and the load of its busiest link."""
    fabric = physics.fabric
    offered = sum((physics.offered_gbps(Setup(), job) for job in jobs), np.zeros(fabric.links)) / fabric.shape.gbps
    peak = float(offered[: 2 * fabric.adapters if host_links_only else None].max())
    if peak <= 0.985:
        return Setup(tuple(jobs)), peak
    require(peak < 1.7)
    return Setup(tuple(job.scaled(0.985 / peak) for job in jobs)), 0.985


def _oversubscription(physics: Physics, setup: Setup) -> Fault:
    fabric = physics.fabric
    require((physics.offered_gbps(setup, setup.jobs[0])[fabric.stage == LEAF_UP] > 1.3 * fabric.shape.gbps).any())
    load = physics.load(setup, frozenset([setup.jobs[0].name]))
    roots = np.flatnonzero(load.root > ROOT_SHARE).tolist()
    require(any(fabric.stage[link] == LEAF_UP for link in roots))
    links: set[int] = set()
    for link in roots:
        require(faults.is_trunk(fabric, link))
        siblings = fabric.siblings(link)
        require(load.gbps[siblings].min() > 0.85 * fabric.shape.gbps)
        links.update(siblings.tolist())
    return faults.oversubscription(sorted(links))


def _route_imbalance(rng: Generator, physics: Physics, setup: Setup, job: Job) -> Fault:
    fabric = physics.fabric
    used = np.flatnonzero(physics.offered_gbps(setup, job)).tolist()
    stages = (SPINE_DOWN,) if fabric.shape.pods == 1 and rng.random() < 0.3 else (LEAF_UP, SPINE_UP)
    link = pick(rng, [link for link in used if fabric.stage[link] in stages])
    adapters = np.arange(fabric.adapters)
    if fabric.stage[link] == SPINE_DOWN:
        adapters = adapters[fabric.leaf_of == fabric.head[link]]
    return faults.route_imbalance(fabric, link, adapters[rng.random(len(adapters)) < rng.uniform(0.4, 1.2)].tolist())


def _incast(rng: Generator, fabric: Fabric, job: Job) -> Fault:
    require(len(job.nodes) >= 3)
    adapter = pick(rng, job.receivers.tolist())
    senders = int((job.receivers == adapter).sum())
    if senders >= 3 and rng.random() < 0.75:
        share = min(rng.uniform(1.8, 5) / senders, 0.9)
        return faults.incast([adapter], traffic.with_hot_receiver(job, adapter, share))
    return faults.incast(fabric.adapters_of(fabric.place(adapter)[0]), traffic.gathering(fabric, job, adapter))


def _cable_fault(rng: Generator, physics: Physics, setup: Setup, job: Job, kind: str) -> Fault:
    fabric = physics.fabric
    on_trunk = kind == "link_down" or rng.random() < 0.55
    used = physics.offered_gbps(setup, job) > 0 if rng.random() < 0.8 else np.ones(fabric.links, dtype=bool)
    used[fabric.storage_links] = False
    link = pick(
        rng, np.flatnonzero(used & (((fabric.stage >= LEAF_UP) & (fabric.stage < LEAF_DOWN)) == on_trunk)).tolist()
    )
    if kind == "link_degraded":
        lane_gbps = fabric.shape.gbps // 4
        return faults.link_degraded(
            link, pick(rng, (Width(2, lane_gbps), Width(1, lane_gbps), Width(4, lane_gbps // 2)))
        )
    if kind == "link_errors":
        return faults.link_errors(link, 10 ** rng.uniform(0, 2.3))
    return faults.link_down(link) if kind == "link_down" else faults.link_flapping(link)


def _fault(rng: Generator, physics: Physics, setup: Setup, job: Job, kind: str) -> Fault:
    fabric = physics.fabric
    if kind == "oversubscription":
        return _oversubscription(physics, setup)
    if kind == "route_imbalance":
        return _route_imbalance(rng, physics, setup, job)
    if kind == "incast":
        return _incast(rng, fabric, job)
    if kind == "slow_receiver":
        adapter = pick(rng, job.receivers.tolist())
        adapters = fabric.adapters_of(fabric.place(adapter)[0]) if rng.random() < 0.35 else [adapter]
        return faults.slow_receiver(adapters, fabric.shape.gbps * rng.uniform(0.1, 0.6))
    return _cable_fault(rng, physics, setup, job, kind)


def _confirm(fabric: Fabric, fault: Fault, load: Load, job: Job) -> None:
    """Rejects the draw unless a congestion fault slows its job and is where the queues start."""
    if fault.kind not in CONGESTION_KINDS:
        return
    roots = tuple(link for link in fault.links if load.root[link] > ROOT_SHARE)
    require(roots and load.pace(job.name) <= 1 - MATERIAL_SLOWDOWN)
    # The root must be full for nearly the whole round, or something else is slowing the job more.
    if fault.kind != "slow_receiver":
        require(load.gbps[list(roots)].max() > 0.85 * fabric.shape.gbps)
    if fault.kind == "route_imbalance":
        others = [link for link in fabric.siblings(roots[0]) if link != roots[0]]
        require(load.gbps[others].mean() < 0.6 * load.gbps[roots[0]] and load.root[others].max() < ROOT_SHARE)


def _attempt(rng: Generator, kinds: Sequence[str], adaptive: bool, tiers: int, rail_optimised: bool) -> Plan:
    crowded = kinds[0] == "oversubscription"
    fabric = Fabric(_shape(rng, crowded or rng.random() < 0.35, tiers, rail_optimised))
    physics = Physics(fabric, adaptive)
    pattern = pick(rng, ("all_to_all", "all_to_all", "all_to_all", "ring", "pairs"))
    jobs = [] if kinds[0] == "idle" else _jobs(rng, fabric, pattern, len(kinds), kinds[0] == "light")
    if rng.random() < 0.6:
        jobs.append(_background(rng, fabric))
    healthy, peak = _fit(physics, jobs, host_links_only=crowded)
    if kinds[0] in HEALTHY_KINDS:
        require(kinds[0] != "busy" or peak > 0.92)
        return Plan(physics, healthy, healthy, (), (), "none" if kinds[0] == "idle" else pattern)
    planted = [_fault(rng, physics, healthy, job, kind) for job, kind in zip(healthy.jobs, kinds, strict=False)]
    cables = [{link // 2 for link in fault.links} for fault in planted]
    require(len(cables) == 1 or cables[0].isdisjoint(cables[1]))
    faulty = healthy
    for fault in planted:
        faulty = faulty if fault.kind == "link_flapping" else fault.apply(faulty)
    together = physics.load(faulty)
    slowdowns = []
    for fault, job in zip(planted, healthy.jobs, strict=False):
        # Jobs do not always communicate at the same time, so the fault must show both with and without the others.
        alone = physics.load(faulty, frozenset([job.name, *(j.name for j in jobs if j.name == "background")]))
        _confirm(fabric, fault, alone, job)
        _confirm(fabric, fault, together, job)
        slowdowns.append(max(1 - alone.pace(job.name), 0.0))
    if all(kind in CONGESTION_KINDS for kind in kinds):
        strays = set(np.flatnonzero(together.root > ROOT_SHARE).tolist()).difference(*(f.links for f in planted))
        # Senders far from an incast's receiver may also fill the last link that they share on the way there.
        require(not strays or ("incast" in kinds and all(faults.is_trunk(fabric, link) for link in strays)))
    return Plan(physics, healthy, faulty, tuple(planted), tuple(slowdowns), pattern)


def draw(rng: Generator, kinds: Sequence[str]) -> Plan:
    """Returns a random plan. `kinds` holds one of HEALTHY_KINDS, or the kind of each fault."""
    # These are drawn once, so that redrawing does not favour fabrics in which a fault is easy to produce.
    adaptive = "route_imbalance" not in kinds and rng.random() < 0.4
    tiers, rail_optimised = pick(rng, (2, 2, 3)), rng.random() < 0.5
    for _ in range(_MOST_DRAWS):
        try:
            return _attempt(rng, kinds, adaptive, tiers, rail_optimised)
        except Redraw:
            continue
    raise RuntimeError(f"no draw showed {' and '.join(kinds)}")
