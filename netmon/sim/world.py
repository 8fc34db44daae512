"""Advances simulated time: jobs alternately compute and communicate, faults start and end, and totals grow."""

from __future__ import annotations

from bisect import insort
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netmon.sim.fabric import Floats, Ints
from netmon.sim.physics import Load, Physics
from netmon.sim.routing import Setup

BYTES_PER_GBIT = 1e9 / 8
Change = Callable[[Setup], Setup]


class Rhythm(NamedTuple):
    compute_seconds: float
    burst_seconds: float  # This is the time on a perfect fabric. A slow fabric makes it longer.


@dataclass
class _Phase:
    communicating: bool
    left: float  # These are the remaining seconds of computing, or of communicating at full rate.


class Event(NamedTuple):
    """An increase in a counter of the port that sends on `link`."""

    time: float
    link: int
    counter: str
    amount: int


@dataclass
class Stretch:
    """One step of time, divided into spans in which nothing changes. Arrays are indexed by span, then by link."""

    starts: Floats
    seconds: Floats
    setups: list[Setup]
    send_rates: Floats  # These are in bytes a second.
    wait_rates: Floats  # These are the bytes a second that the link could have sent while it was blocked.
    sent_before: Floats
    waited_before: Floats
    events: list[Event]

    def totals(self, links: Ints, times: Floats) -> tuple[Floats, Floats, Floats]:
        """Returns the bytes that each link's port has sent, received and lost to waiting, at its entry in `times`."""
        passed = np.clip(times - self.starts[:, None], 0, self.seconds[:, None])
        return (
            self.sent_before[links] + (passed * self.send_rates[:, links]).sum(axis=0),
            self.sent_before[links ^ 1] + (passed * self.send_rates[:, links ^ 1]).sum(axis=0),
            self.waited_before[links] + (passed * self.wait_rates[:, links]).sum(axis=0),
        )


class World:
    """The simulated cluster over time.

    A job with no rhythm sends continuously. `jostle` is the share of the time that a healthy, busy port is blocked.
    """

    def __init__(self, physics: Physics, setup: Setup, rng: np.random.Generator, jostle: float = 0.005) -> None:
        self.physics, self.setup, self.time = physics, setup, 0.0
        self.rhythms: dict[str, Rhythm] = {}
        self.communicated_seconds: dict[str, float] = {}
        self.worked_seconds: dict[str, float] = {}  # This is how long the same bytes would take at the offered rates.
        self.root_seconds = np.zeros(physics.fabric.links)  # This is each link's time as a root of congestion.
        self._rng = rng
        self._phases: dict[str, _Phase] = {}
        self._changes: list[tuple[float, Change]] = []
        self._sent, self._waited = np.zeros((2, physics.fabric.links))
        self._jostle = jostle * rng.lognormal(0, 0.4, physics.fabric.links)

    def at(self, time: float, change: Change) -> None:
        insort(self._changes, (time, change), key=lambda entry: entry[0])

    def advance(self, seconds: float) -> Stretch:
        end = self.time + seconds
        spans: list[tuple[float, float, Setup, Load]] = []
        events: list[Event] = []
        while self.time < end:
            while self._changes and self._changes[0][0] <= self.time:
                was, self.setup = self.setup, self._changes.pop(0)[1](self.setup)
                ends = [link ^ side for link in sorted(self.setup.down - was.down) for side in (0, 1)]
                events += [Event(self.time, link, "link_downed", 1) for link in ends]
            start, until = self.time, min(end, self._changes[0][0]) if self._changes else end
            load = self._run_jobs(until)
            spans.append((start, self.time - start, self.setup, load))
            events += self._errors(start, load)
        return self._stretch(spans, events)

    def _run_jobs(self, until: float) -> Load:
        """Advances to `until`, or to the first change of a job's phase, and returns the load during that time."""
        names = [job.name for job in self.setup.jobs]
        for name in names:
            if name in self.rhythms and name not in self._phases:
                self._phases[name] = _Phase(False, self.rhythms[name].compute_seconds * self._rng.random())
        phases = {name: self._phases[name] for name in names if name in self.rhythms}
        active = frozenset(name for name in names if name not in phases or phases[name].communicating)
        load = self.physics.load(self.setup, active)
        speeds = {name: max(load.pace(name), 1e-9) if name in active else 1.0 for name in phases}
        step = min([until - self.time, *(phase.left / speeds[name] for name, phase in phases.items())])
        self.time = until if step == until - self.time else self.time + step
        for name in active:
            self.communicated_seconds[name] = self.communicated_seconds.get(name, 0.0) + step
            self.worked_seconds[name] = self.worked_seconds.get(name, 0.0) + step * load.pace(name)
        self.root_seconds += step * load.root
        for name, phase in phases.items():
            phase.left -= step * speeds[name]
            if phase.left < 1e-9:
                phase.communicating = not phase.communicating
                phase.left = self.rhythms[name][phase.communicating] * self._rng.uniform(0.85, 1.15)
        return load

    def _errors(self, start: float, load: Load) -> list[Event]:
        """Returns the errors on noisy links. Symbol errors occur on idle links too, but packet errors need traffic."""
        events = []
        for link, per_second in self.setup.noisy:
            symbols = int(self._rng.poisson(per_second * (self.time - start) * self._rng.exponential()))
            used = min(load.gbps[link] / self.physics.fabric.shape.gbps, 1)
            counts = {
                "symbol_error": symbols,
                "port_rcv_errors": int(self._rng.binomial(symbols, 0.5 * used)),
                "link_error_recovery": int(self._rng.binomial(symbols, 0.002)),
            }
            events += [Event(self.time, link ^ 1, name, count) for name, count in counts.items() if count]
        return events

    def _stretch(self, spans: list[tuple[float, float, Setup, Load]], events: list[Event]) -> Stretch:
        fabric, rng = self.physics.fabric, self._rng
        starts, seconds, setups, loads = zip(*spans, strict=True)
        capacity = np.array([self.physics.routes(setup).gbps for setup in setups])
        gbps = np.array([load.gbps for load in loads])
        # Checkpoints and data loading come in bursts, on a fabric that is not simulated.
        storage = fabric.storage_links
        gbps[:, storage] = capacity[:, storage] * 0.9 * rng.random(len(storage)) ** 6
        noise = rng.random((2, fabric.links))
        wait = np.array([load.wait for load in loads]) * capacity * (1 - 0.06 * noise[0])
        wait = np.clip(wait + gbps**2 / np.maximum(capacity, 1) * self._jostle * (0.5 + noise[1]), 0, None)
        wait = np.minimum(wait, np.maximum(capacity - gbps, 0))
        stretch = Stretch(
            np.array(starts), np.array(seconds), list(setups), gbps * BYTES_PER_GBIT, wait * BYTES_PER_GBIT,
            self._sent, self._waited, events,
        )  # fmt: skip
        self._sent = self._sent + (stretch.seconds[:, None] * stretch.send_rates).sum(axis=0)
        self._waited = self._waited + (stretch.seconds[:, None] * stretch.wait_rates).sum(axis=0)
        return stretch
