"""Seeded recordings with a known cause, for scoring a diagnosis."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from netmon.model.report import Report
from netmon.sim.draw import Plan, draw, pick
from netmon.sim.fabric import NO_SWITCH
from netmon.sim.faults import KINDS, Cause, Fault, bounce
from netmon.sim.observer import Observer, Optics, WaitStyle
from netmon.sim.physics import Physics
from netmon.sim.tools import Printer
from netmon.sim.world import Rhythm, World

TWO_ROOTS = "two_roots"
EPOCH = 1766630000.0
HOST_PERIOD_SECONDS = 5
_FAULTY = (*KINDS, TWO_ROOTS)
_HEALTHY = ("busy", "light", "busy", "idle", "busy")
_PAIRABLE = ("route_imbalance", "incast", "slow_receiver", "link_degraded", "link_errors")
_REBOOT_STEPS = 4


@dataclass(frozen=True)
class Truth:
    kind: str  # This is a finding's kind, "two_roots" or "healthy".
    causes: tuple[Cause, ...]


@dataclass(frozen=True)
class Traits:
    load: str  # This is "idle", "light", "busy" or "faulty".
    pattern: str  # This is the first job's traffic pattern.
    jobs: int
    duty: float  # This is the share of the time that the jobs communicate, after any fault has slowed them.
    tiers: int
    layout: str  # This is "rail" or "plain".
    routing: str  # This is "static" or "adaptive".
    gbps: int
    oversubscription: float
    switch_period_seconds: int
    switch_wait: WaitStyle
    host_wait: WaitStyle
    host_tick_off: bool
    named_adapters: bool
    missing_reports: bool
    disturbance: str  # This is "none", "reboot" or "reset".


@dataclass(frozen=True)
class Scenario:
    seed: int
    reports: list[Report]
    topology_text: str  # This is the topology at the start of the recording.
    final_topology_text: str  # At the end, a dead cable is missing and a degraded one shows its width.
    routes_text: str  # These are the routes at the end.
    truth: Truth
    traits: Traits


def draw_optics(rng: Generator) -> Optics:
    host_styles: tuple[WaitStyle, ...] = ("unwrapped", "unwrapped", "unwrapped", "64", "32_sticks", "32_wraps")
    narrow_styles: tuple[WaitStyle, ...] = ("32_sticks", "32_wraps")
    return Optics(
        host_wait=pick(rng, host_styles),
        switch_wait="64" if rng.random() < 0.8 else pick(rng, narrow_styles),
        host_tick_bytes=1.0 if rng.random() < 0.2 else 8.0,
        old_totals=rng.random() < 0.6,
        roles=rng.random() < 0.7,
        sweep_parts=pick(rng, (1, 1, 2, 4)),
        sweep_seconds=rng.uniform(0.1, 1.5),
        jitter_seconds=pick(rng, (0.002, 0.02, 0.06)),
        missing_ratio=pick(rng, (0.0, 0.0, 0.02, 0.06)),
    )


def _schedule(rng: Generator, world: World, plan: Plan, fault: Fault, seconds: float) -> None:
    """Schedules the fault at a random time. It lasts until the end of the recording."""
    onset = rng.uniform(10, 35) if fault.kind == "link_down" or rng.random() < 0.5 else 0.0
    if fault.kind == "link_flapping":
        time = max(onset, 7.0)
        while time < seconds - 8:
            bounce(world, fault.links, time, down_seconds := rng.uniform(1.5, 6))
            time += down_seconds + rng.uniform(4, 14)
    elif not onset:
        world.setup = fault.apply(world.setup)
    elif fault.kind == "oversubscription":  # It begins when the job starts.
        world.setup = replace(world.setup, jobs=plan.healthy.jobs[1:])
        world.at(onset, lambda setup: replace(setup, jobs=plan.healthy.jobs))
    else:
        world.at(onset, fault.apply)
        if fault.kind == "link_degraded" and rng.random() < 0.5:  # The link went down, and retrained at a lower rate.
            bounce(world, fault.links, onset, 2.0)


def _set_rhythms(rng: Generator, world: World, plan: Plan, duty: float) -> None:
    if duty == 1:
        return
    load = plan.physics.load(plan.faulty)
    for job in plan.faulty.jobs:
        if job.name != "background":
            period = 10 ** rng.uniform(-0.2, 0.9)
            world.rhythms[job.name] = Rhythm(period * (1 - duty), period * duty * load.pace(job.name))


def _disturbance(rng: Generator, plan: Plan) -> tuple[str, int]:
    """Returns a random kind of disturbance, and the node that reboots, which has no job and no fault."""
    fabric = plan.physics.fabric
    taken = {node for job in plan.healthy.jobs if job.name != "background" for node in job.nodes}
    taken |= {fabric.nodes.index(host) for fault in plan.faults for host in fault.cause(fabric).hosts}
    free = sorted(set(range(fabric.shape.nodes)) - taken)
    chance = rng.random()
    if chance < 0.1 and free:
        return "reboot", pick(rng, free)
    return "reset" if chance > 0.9 else "none", -1


def record(
    rng: Generator, world: World, optics: Optics, steps: int, switch_period: int, disturbance: tuple[str, int]
) -> list[Report]:
    fabric, (kind, node) = world.physics.fabric, disturbance
    observer = Observer(fabric, optics, rng, EPOCH)
    phases, sweep_phase = rng.uniform(0.2, 4.8, fabric.shape.nodes), rng.uniform(0.2, 3.2)
    upset = int(rng.integers(2, 7 if kind == "reboot" else steps - 2))
    if kind == "reboot":
        cables = [2 * adapter for adapter in fabric.adapters_of(node)]
        bounce(world, cables, upset * HOST_PERIOD_SECONDS, _REBOOT_STEPS * HOST_PERIOD_SECONDS - 1)
    reports = []
    for step in range(steps):
        start = world.time
        stretch = world.advance(HOST_PERIOD_SECONDS)
        if kind == "reboot" and step == upset + _REBOOT_STEPS:
            observer.reboot(stretch, node)
        if kind == "reset" and step == upset:
            observer.clear(stretch, np.flatnonzero((fabric.tail != NO_SWITCH) | (rng.random() < 0.5)))
        observer.note(stretch)
        silent = fabric.nodes[node] if kind == "reboot" and upset <= step < upset + _REBOOT_STEPS else None
        times = start + phases + rng.uniform(0, 0.05, len(phases))
        reports += [report for report in observer.hosts(stretch, times, HOST_PERIOD_SECONDS) if report.node != silent]
        if step * HOST_PERIOD_SECONDS % switch_period == 0:
            reports += observer.sweep(stretch, start + sweep_phase + rng.uniform(0, 0.1), switch_period)
    return sorted(reports, key=lambda report: report.time)


def _truth(kind: str, plan: Plan) -> Truth:
    causes = tuple(
        replace(fault.cause(plan.physics.fabric), slowdown=slowdown)
        for fault, slowdown in zip(plan.faults, plan.slowdowns, strict=True)
    )
    return Truth(kind if causes else "healthy", causes)


def traits_of(physics: Physics, optics: Optics) -> dict[str, Any]:
    """Returns the traits that follow from the fabric and from how it is read."""
    shape = physics.fabric.shape
    return {
        "tiers": 2 if shape.pods == 1 else 3,
        "layout": "rail" if shape.rail_optimised else "plain",
        "routing": "adaptive" if physics.adaptive else "static",
        "gbps": shape.gbps,
        "oversubscription": shape.oversubscription,
        "switch_wait": optics.switch_wait,
        "host_wait": optics.host_wait,
        "host_tick_off": optics.host_tick_bytes != 8,
        "missing_reports": optics.missing_ratio > 0,
    }


def kind_of(seed: int) -> str:
    """Returns the kind of a seed's scenario. Every third is healthy, and the others cycle through the faults."""
    third, rest = divmod(seed, 3)
    return _FAULTY[(2 * third + rest - 1) % len(_FAULTY)] if rest else _HEALTHY[third % len(_HEALTHY)]


def scenario(seed: int) -> Scenario:
    """Returns 90 to 125 s of a small fabric's reports. A fault begins within 35 s, and lasts to the end.

    `truth.kind` is "healthy", "two_roots" or one of `KINDS`. A congestion fault costs its job at least 25% of its pace,
    and queues start at a link that it names. A cable's fault need not slow anything. On a healthy fabric a link may be
    over 92% full, but none is asked for more than it carries.
    """
    rng, kind = np.random.default_rng(seed), kind_of(seed)
    plan = draw(rng, rng.choice(_PAIRABLE, 2).tolist() if kind == TWO_ROOTS else [kind])
    physics = plan.physics
    duty, switch_period, named = pick(rng, (0.3, 0.3, 0.5, 0.7, 1.0)), pick(rng, (5, 10, 30)), rng.random() < 0.7
    steps = pick(rng, (19, 25)) if switch_period == 30 else int(rng.integers(19, 25))
    optics, disturbance = draw_optics(rng), _disturbance(rng, plan)

    world = World(physics, plan.healthy, rng, jostle=10 ** rng.uniform(-3.3, -1.6))
    _set_rhythms(rng, world, plan, duty)
    for fault in plan.faults:
        _schedule(rng, world, plan, fault, steps * HOST_PERIOD_SECONDS)
    printer = Printer(physics.fabric, named)
    topology_text = printer.topology(world.setup)
    reports = record(rng, world, optics, steps, switch_period, disturbance)

    traits = Traits(
        load="faulty" if plan.faults else kind,
        pattern=plan.pattern,
        jobs=sum(job.name != "background" for job in plan.healthy.jobs),
        duty=duty,
        **traits_of(physics, optics),
        switch_period_seconds=switch_period,
        named_adapters=named,
        disturbance=disturbance[0],
    )
    final_texts = printer.topology(world.setup), printer.routes(physics.routes(world.setup))
    return Scenario(seed, reports, topology_text, *final_texts, _truth(kind, plan), traits)
