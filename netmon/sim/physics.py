"""Computes each link's average rate and wait while some of the jobs communicate."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from itertools import compress
from typing import NamedTuple

import numpy as np

from netmon.sim.backpressure import Balance, Network
from netmon.sim.fabric import RECEIVER, SENDER, Fabric, Floats
from netmon.sim.routing import Hops, Routes, Setup
from netmon.sim.traffic import Job

_MOST_PHASES = 4


class Load(NamedTuple):
    gbps: Floats
    wait: Floats  # This is the share of the time with data queued and no credit.
    root: Floats  # This is the share of the time as the root of a congestion tree.
    # For each job, this is the share of its offered rate that each sending adapter achieves, in adapter order.
    paces: dict[str, Floats]

    def pace(self, job: str) -> float:
        return float(self.paces[job].min())


class _Traffic:
    """The jobs of one setup on one network. Each job has a sender on each adapter that it sends from."""

    def __init__(self, fabric: Fabric, setup: Setup, capacity: Floats, hops: list[Hops]) -> None:
        self._fabric, self._jobs = fabric, setup.jobs
        self._spans: dict[str, slice] = {}
        first_sender, count = fabric.links + fabric.adapters, 0
        columns, offers, connected = [], [], []
        for job, hop in zip(setup.jobs, hops, strict=True):
            adapters, of_flow = np.unique(job.senders, return_inverse=True)
            numbers, offer = count + np.arange(len(adapters)), np.bincount(of_flow, job.gbps)
            columns += [
                (numbers, first_sender + numbers, 2 * adapters, offer),
                (count + np.searchsorted(adapters, hop.sender), hop.into, hop.out, hop.gbps),
                (count + of_flow, 2 * job.receivers + 1, fabric.links + job.receivers, job.gbps),
            ]
            cut = np.bincount(of_flow, (capacity[2 * job.senders] == 0) | (capacity[2 * job.receivers] == 0)) > 0
            connected.append(~cut & ~(job.barrier & cut.any()))  # One missing rank stops a whole collective.
            offers.append(offer)
            self._spans[job.name] = slice(count, count := count + len(adapters))
        drains = np.full(fabric.adapters, 100.0 * fabric.shape.gbps)
        for adapter, gbps in setup.drains:
            drains[adapter] = gbps
        self._connected = np.concatenate(connected)
        self._network = Network(
            # No traffic crosses a dead link, so it must not block flows that share a buffer on the way to it.
            np.concatenate([np.where(capacity > 0, capacity, fabric.shape.gbps), drains, *offers]),
            np.concatenate([fabric.stage, np.full(fabric.adapters, RECEIVER), np.full(count, SENDER)]),
            *(np.concatenate(column) for column in zip(*columns, strict=True)),
        )

    def _work(self, pace: Floats) -> Floats:
        """Returns what each sender must send in a round. It is infinite if no sender would finish before the others."""
        work = np.full(len(pace), np.inf)
        for job in self._jobs:
            own = pace[self._spans[job.name]] / job.volumes
            if job.barrier and own.max() > 1.02 * own.min():
                work[self._spans[job.name]] = own.min() * job.volumes
        return work

    def load(self, active: frozenset[str], passes: int) -> Load:
        """Returns the load over one round of the collectives.

        A job that finishes early idles for the rest of the round, so each further pass gives it more to send.
        """
        sending = np.zeros(len(self._connected))
        for name in active:
            sending[self._spans[name]] = self._connected[self._spans[name]]
        balance = self._network.settle(sending)
        work = self._work(balance.pace)
        for _ in range(passes):
            load, finished = self._round(active, sending, balance, work)
            ends = {name: finished[self._spans[name]].max() for name in active}
            early = {name: end for name, end in ends.items() if 0 < end < 0.95}
            if not early:
                break
            for name, end in early.items():
                work[self._spans[name]] /= end
        return load

    def _round(self, active: frozenset[str], sending: Floats, balance: Balance, left: Floats) -> tuple[Load, Floats]:
        """Returns the load, and the share of the round for which each sender sent.

        Senders that finish leave their bandwidth to the rest.
        """
        sent_seconds = np.zeros_like(sending)
        sent, (gbps, wait, root), elapsed = np.zeros_like(sending), np.zeros((3, len(balance.gbps))), 0.0
        for phase in range(1, _MOST_PHASES + 1):
            ends = left / np.maximum(balance.pace, 1e-9)
            due = ends[np.isfinite(ends) & (sending > 0)] if np.isfinite(left).any() else np.ones(1)
            # Senders that finish at about the same time share a phase.
            seconds = due[(due <= due.min() + 0.15 * (elapsed + due.min())) | (phase == _MOST_PHASES)].max()
            moved = balance.pace * np.minimum(ends, seconds)
            sent_seconds += sending * np.minimum(ends, seconds)
            carried = self._network.gbps(moved)
            busy_seconds = carried / np.maximum(balance.gbps, 1e-9)
            sent, gbps, left, elapsed = sent + moved, gbps + carried, left - moved, elapsed + seconds
            wait, root = wait + balance.wait * busy_seconds, root + balance.root * busy_seconds
            if seconds == due.max():
                break
            sending = sending * (ends > seconds)
            balance = self._network.settle(sending)
        links, adapters = self._fabric.links, self._fabric.adapters
        root[1 : 2 * adapters : 2] += root[links : links + adapters]  # A slow receiver shows on the link into it.
        paces = {j.name: sent[self._spans[j.name]] / elapsed / j.volumes for j in self._jobs if j.name in active}
        load = Load(gbps[:links] / elapsed, wait[:links] / elapsed, root[:links] / elapsed, paces)
        return load, sent_seconds / elapsed


class Physics:
    """Computes one fabric's load for any setup. Results are cached, because a run repeats the same few states."""

    def __init__(self, fabric: Fabric, adaptive: bool = False, passes: int = 1) -> None:
        self.fabric, self.adaptive = fabric, adaptive
        self._routes = lru_cache(16)(lambda cabling: Routes(fabric, cabling, adaptive))
        self._hops = lru_cache(32)(Routes.hops)
        self._traffic = lru_cache(16)(self._build)
        self._load = lru_cache(128)(lambda setup, active: self._traffic(setup).load(active, passes))

    def routes(self, setup: Setup) -> Routes:
        return self._routes(Setup(down=setup.down, narrowed=setup.narrowed, detours=setup.detours))

    def _build(self, setup: Setup) -> _Traffic:
        routes = self.routes(setup)
        return _Traffic(self.fabric, setup, routes.gbps, [self._hops(routes, job) for job in setup.jobs])

    def offered_gbps(self, setup: Setup, job: Job) -> Floats:
        """Returns the rate that the job would put on each link if nothing blocked it."""
        hops, links = self._hops(self.routes(setup), job), self.fabric.links
        return (np.bincount(hops.out, hops.gbps, links) + np.bincount(2 * job.senders, job.gbps, links)).astype(float)

    def load(self, setup: Setup, active: frozenset[str] | None = None) -> Load:
        """Returns the load while the `active` jobs communicate. By default all jobs do."""
        if active is None:
            active = frozenset(job.name for job in setup.jobs)
        if not active:
            idle = np.zeros(self.fabric.links)
            return Load(idle, idle, idle, {})
        return self._load(replace(setup, noisy=()), active)


class GroupedPhysics(Physics):
    """Solves together only the jobs that get in each other's way, since six jobs communicate in 63 combinations."""

    def __init__(self, fabric: Fabric, adaptive: bool = False) -> None:
        super().__init__(fabric, adaptive, passes=3)
        self._load = lru_cache(1024)(self._load)
        self._sum = lru_cache(256)(self._add_up)

    def load(self, setup: Setup, active: frozenset[str] | None = None) -> Load:
        jobs = tuple(job for job in setup.jobs if active is None or job.name in active)
        return self._sum(replace(setup, jobs=jobs)) if jobs else super().load(setup, active)

    def _add_up(self, setup: Setup) -> Load:
        capacity, groups = self.routes(setup).gbps, [frozenset([job.name]) for job in setup.jobs]
        while True:
            loads = [self._load(replace(setup, jobs=tuple(j for j in setup.jobs if j.name in g)), g) for g in groups]
            gbps, wait, root = np.array([load[:3] for load in loads]).transpose(1, 0, 2)
            tight = (gbps.sum(axis=0) > capacity) | ((wait + root).sum(axis=0) > 0.02)
            users = (gbps[:, tight] > 0).astype(float)
            met = max(users @ users.T > 0, key=np.sum)
            if met.sum() < 2:
                paces = {name: pace for load in loads for name, pace in load.paces.items()}
                return Load(gbps.sum(axis=0), wait.sum(axis=0), root.sum(axis=0), paces)
            joined = frozenset().union(*compress(groups, met))
            groups = [joined, *compress(groups, ~met)]
