"""Seeded recordings of large, shared clusters. What counts as a fault is decided by running the jobs without it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import combinations, repeat
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.random import Generator

from netmon.sim.busy_faults import FAULTS, Planted, widened
from netmon.sim.busy_jobs import Tenants, draw_fabric, draw_tenants
from netmon.sim.draw import Redraw, pick, require
from netmon.sim.fabric import Floats
from netmon.sim.faults import Cause
from netmon.sim.physics import GroupedPhysics, Physics
from netmon.sim.routing import Setup
from netmon.sim.scenarios import HOST_PERIOD_SECONDS, Scenario, Traits, Truth, draw_optics, record, traits_of
from netmon.sim.tools import Printer
from netmon.sim.traffic import Job
from netmon.sim.world import World

T = TypeVar("T")
LEAST_GAIN = 1.25  # Removing a fault must speed a job's communication by this factor.
MOST_HEALTHY_LOSS = 1.1  # Without faults, a job may communicate this much longer than on a non-blocking fabric.
_MOST_GAIN = 8  # A job that all but stands still would be too easy to notice.
_ROOT_SHARE = 0.05  # A link chokes if queues start at it for this share of the recording.
_STEPS = 19  # A step is one reading of the hosts.
_FAMILIES = (*FAULTS, "two_faults", "three_faults", "two_faults")


@dataclass(frozen=True, kw_only=True)
class BusyCause(Cause):
    fault: str  # This is what was planted. `kind` is the finding that fits it best.
    kinds: tuple[str, ...]  # A finding of any of these kinds is right.
    job: str  # This job gains most when the fault is removed, and `slowdown` is its loss.
    by_job: str | None  # This is the job whose checkpoint or traffic does the harm.


@dataclass(frozen=True)
class BusyTruth(Truth):
    causes: tuple[BusyCause, ...]
    choked: frozenset[tuple[str, str]]  # Queues start at these links too, though no fault was planted there.
    jobs: dict[str, tuple[str, ...]]  # This has each job's nodes.
    # For each job, this is the time that it communicates over the time that it would on a non-blocking fabric.
    time_ratios: dict[str, float]


@dataclass(frozen=True)
class BusyTraits(Traits):
    adapters: int
    collectives: dict[str, str]
    scattered: bool
    short_checkpoint: bool
    agents: bool
    job_ids: bool


@dataclass(frozen=True)
class BusyScenario(Scenario):
    truth: BusyTruth
    traits: BusyTraits


class _Trial(NamedTuple):
    paces: dict[str, float]  # This is the share of its offered rate that each job achieves while it communicates.
    root: Floats  # This is the share of the time for which queues start at each link.


def _first(tries: int, attempt: Callable[[], T]) -> T:
    for _ in range(tries):
        with suppress(Redraw):
            return attempt()
    raise Redraw


def _world(seed: int, tenants: Tenants, setup: Setup, physics: Physics | None = None) -> World:
    rng = np.random.default_rng(seed)
    world = World(physics or tenants.physics, setup, rng, jostle=10 ** rng.uniform(-2.5, -1))
    world.rhythms = tenants.rhythms
    return world


def _trial(seed: int, tenants: Tenants, setup: Setup, physics: Physics | None = None) -> _Trial:
    """Runs the jobs as the recording would, and reads no counters."""
    world = _world(seed, tenants, setup, physics)
    for _ in range(_STEPS):
        world.advance(HOST_PERIOD_SECONDS)
    paces = {job.name: world.worked_seconds[job.name] / world.communicated_seconds[job.name] for job in tenants.jobs}
    return _Trial(paces, world.root_seconds / world.time)


def _with(setup: Setup, planted: Sequence[Planted]) -> Setup:
    return reduce(lambda so_far, one: one.fault.apply(so_far), planted, setup)


def _plant(rng: Generator, tenants: Tenants, name: str, free: list[Job]) -> Planted:
    """Returns a fault that slows one of the `free` jobs even when it is alone, and takes that job off the list."""
    job = pick(rng, free)
    planted = FAULTS[name](rng, tenants, job)
    require(planted.fault.links)
    faulty = planted.fault.apply(tenants.setup)
    active = frozenset([job.name, *(added.name for added in faulty.jobs[len(tenants.setup.jobs) :])])
    before, after = (tenants.physics.load(setup, active).pace(job.name) for setup in (tenants.setup, faulty))
    require(LEAST_GAIN <= before / after <= _MOST_GAIN)
    free.remove(job)
    return planted


def _truth(seed: int, tenants: Tenants, names: Sequence[str], planted: Sequence[Planted]) -> BusyTruth:
    """Returns what the trials show, or rejects the draw if that is not what was planted."""
    fabric = tenants.physics.fabric
    cables = [{link // 2 for link in one.fault.links} for one in planted]
    require(all(a.isdisjoint(b) for a, b in combinations(cables, 2)))
    ideal = _trial(seed, tenants, Setup(tenants.jobs), tenants.non_blocking)
    healthy = _trial(seed, tenants, tenants.setup)
    require(all(ideal.paces[job] <= MOST_HEALTHY_LOSS * pace for job, pace in healthy.paces.items()))
    setup = _with(tenants.setup, planted)
    faulty = _trial(seed, tenants, setup) if planted else healthy
    # Queues that start at a host on a non-blocking fabric too belong to the collective.
    hosts = 2 * fabric.adapters
    chokes = faulty.root - np.pad(ideal.root[:hosts], (0, fabric.links - hosts)) > _ROOT_SHARE
    causes = []
    for name, one in zip(names, planted, strict=True):
        require(any(faulty.root[link] > _ROOT_SHARE or faulty.root[link ^ 1] > _ROOT_SHARE for link in one.fault.links))
        others = [other for other in planted if other is not one]
        without = _trial(seed, tenants, _with(tenants.setup, others)) if others else healthy
        gain, job = max((without.paces[job] / pace, job) for job, pace in faulty.paces.items())
        require(gain >= LEAST_GAIN)
        cause = vars(replace(one.fault.cause(fabric), slowdown=float(1 - 1 / gain), either_direction=True))
        causes.append(
            BusyCause(**cause, fault=name, kinds=(one.fault.kind, *one.other_kinds), job=job, by_job=one.by_job)
        )
    labels = map(fabric.link_label, np.flatnonzero(chokes).tolist())
    return BusyTruth(
        kind=family_of(seed),
        causes=tuple(causes),
        choked=frozenset(link for link in labels if not any(cause.names(*link) for cause in causes)),
        jobs={job.name: tuple(fabric.nodes[node] for node in job.nodes) for job in setup.jobs if job.name.isdigit()},
        time_ratios={job: float(ideal.paces[job] / pace) for job, pace in faulty.paces.items()},
    )


def _draw(
    rng: Generator, seed: int, adapters: int, adaptive: bool, names: Sequence[str]
) -> tuple[Tenants, Setup, BusyTruth, bool]:
    # These hold for several attempts, so that redrawing hardly favours the clusters in which a label is easy to get.
    thin, scattered, count = "too_few_uplinks" in names, rng.random() < 0.5, int(rng.integers(3, 7))
    layout = pick(rng, (2, 3)), rng.random() < 0.5, 2 if thin else pick(rng, (1, 1, 2))
    fabric = _first(30, partial(draw_fabric, rng, adapters, *layout))
    physics = GroupedPhysics(fabric, adaptive and "collision" not in names)

    def attempt() -> tuple[Tenants, Setup, BusyTruth, bool]:
        tenants = _first(5, partial(draw_tenants, rng, physics, widened(fabric) if thin else Setup(), count, scattered))
        free = list(tenants.jobs)
        planted = [_first(6, partial(_plant, rng, tenants, name, free)) for name in names]
        return tenants, _with(tenants.setup, planted), _truth(seed, tenants, names, planted), scattered

    return _first(3, attempt)


def family_of(seed: int) -> str:
    """Returns what a seed plants. Every fourth is healthy, and the others take the families in turn."""
    fourth, rest = divmod(seed, 4)
    return _FAMILIES[(3 * fourth + rest - 1) % len(_FAMILIES)] if rest else "healthy"


def busy_scenario(seed: int) -> BusyScenario:
    """Returns 95 s of a shared cluster's reports, with its faults there throughout.

    `truth.kind` is "healthy", "two_faults", "three_faults", or the `fault` of its one cause:

    - "collision": some of a job's routes are forced onto one uplink.
    - "too_few_uplinks": a 2:1 tree lies under jobs that need 1:1.
    - "missing_uplinks": a leaf lacks up to 80% of its uplinks, and so does the topology.
    - "slow_link": a cable runs at 2x or 1x.
    - "slow_receiver": an adapter or a node takes in 15% to 65% of line rate.
    - "hot_expert": one receiver of an all-to-all gets up to 5 times its share.
    - "long_checkpoint": 4 to 12 of a job's nodes write to storage without a pause.
    - "neighbour_fan_in": another job's nodes all send to one of them.
    - "neighbour_streams": another job's pairs send at 95% of line rate.

    Removing a fault makes some job communicate at least 1.25 times as fast, and queues start at one of its links for at
    least 5% of the time. With no fault, every job is within 1.1 times of a non-blocking fabric. Redrawing until that
    holds favours packed jobs and static routing. The packet-level model has not been compared with these scenarios.
    """
    rng, family = np.random.default_rng([seed, 1]), family_of(seed)
    adapters, several = pick(rng, (128, 128, 256, 256, 512, 1024)), {"healthy": 0, "two_faults": 2, "three_faults": 3}
    adaptive = repeat(rng.random() < 0.4, 15)  # Some faults are rare under adaptive routing, so later draws are static.

    def draw() -> tuple[Tenants, Setup, BusyTruth, bool]:
        names = rng.choice(list(FAULTS), several[family], replace=False).tolist() if family in several else [family]
        return _draw(rng, seed, adapters, next(adaptive, False), names)

    tenants, setup, truth, scattered = _first(500, draw)
    physics, optics = tenants.physics, draw_optics(rng)
    optics = replace(optics, host_wait="32_sticks") if rng.random() < 0.7 else optics
    switch_period, named, agents = pick(rng, (5, 10, 10, 15, 30)), rng.random() < 0.7, rng.random() < 0.85
    job_ids, world = agents and rng.random() < 0.75, _world(seed, tenants, setup)
    reports = [r for r in record(rng, world, optics, _STEPS, switch_period, ("none", -1)) if agents or r.switch_ports]
    for report in () if job_ids else reports:
        report.jobs = []
    traits = BusyTraits(
        load="faulty" if truth.causes else "busy",
        pattern=tenants.collectives[tenants.jobs[0].name],
        jobs=len(truth.jobs),
        duty=float(np.mean([world.communicated_seconds[job.name] for job in tenants.jobs])) / world.time,
        **traits_of(physics, optics),
        switch_period_seconds=switch_period,
        named_adapters=named or not agents,
        disturbance="none",
        adapters=adapters,
        collectives=tenants.collectives,
        scattered=scattered,
        short_checkpoint=len(tenants.setup.jobs) > len(tenants.jobs),
        agents=agents,
        job_ids=job_ids,
    )
    printer = Printer(physics.fabric, traits.named_adapters)  # With no agents, only descriptions can name the nodes.
    topology_text = printer.topology(setup)
    return BusyScenario(
        seed, reports, topology_text, topology_text, printer.routes(physics.routes(setup)), truth, traits
    )
