"""What jobs ask of the fabric: who sends how much to whom while they communicate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from netmon.sim.fabric import Fabric, Floats, Ints


@dataclass(frozen=True, eq=False)
class Job:
    """One flow for each index of the arrays. `gbps` is what it would get from a perfect fabric."""

    name: str
    nodes: tuple[int, ...]
    senders: Ints
    receivers: Ints
    gbps: Floats
    barrier: bool = True  # nobody starts the next round until the slowest has finished

    def scaled(self, factor: float) -> Job:
        return replace(self, gbps=self.gbps * factor)


def from_flows(
    fabric: Fabric, name: str, flows: Sequence[tuple[int, int]], sender_gbps: float, *, barrier: bool = True
) -> Job:
    """Each sending adapter shares `sender_gbps` evenly among its flows."""
    senders, receivers = np.array(flows, dtype=np.int64).T
    nodes = np.unique(np.concatenate([senders, receivers]) // fabric.shape.rails)
    return Job(name, tuple(nodes.tolist()), senders, receivers, sender_gbps / np.bincount(senders)[senders], barrier)


def _by_rail(fabric: Fabric, node_pairs: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    return [flow for a, b in node_pairs for flow in zip(fabric.adapters_of(a), fabric.adapters_of(b), strict=True)]


def all_to_all(fabric: Fabric, name: str, nodes: Sequence[int], gbps: float, *, cross_rail: bool = False) -> Job:
    """DeepEP, and NCCL with PXN, keep to a rail and finish over NVLink. Without PXN, traffic crosses rails."""
    others = [(a, b) for a in nodes for b in nodes if a != b]
    if not cross_rail:
        return from_flows(fabric, name, _by_rail(fabric, others), gbps)
    flows = [(s, r) for a, b in others for s in fabric.adapters_of(a) for r in fabric.adapters_of(b)]
    return from_flows(fabric, name, flows, gbps)


def ring(fabric: Fabric, name: str, nodes: Sequence[int], gbps: float) -> Job:
    return from_flows(fabric, name, _by_rail(fabric, list(zip(nodes, [*nodes[1:], nodes[0]], strict=True))), gbps)


def pairs(fabric: Fabric, name: str, node_pairs: Sequence[tuple[int, int]], gbps: float) -> Job:
    """Both ways, on every rail, each at its own pace."""
    both_ways = [*node_pairs, *((b, a) for a, b in node_pairs)]
    return from_flows(fabric, name, _by_rail(fabric, both_ways), gbps, barrier=False)


def with_hot_receiver(job: Job, adapter: int, share: float) -> Job:
    """Those who send to `adapter` send as much as before, and `share` of it goes there: a hot expert."""
    hot = job.receivers == adapter
    total = np.bincount(job.senders, job.gbps)[job.senders]
    was_hot = np.bincount(job.senders, job.gbps * hot)[job.senders]
    rest = job.gbps * (1 - share) * total / np.maximum(total - was_hot, 1e-9)
    return replace(job, gbps=np.where(hot, share * total, np.where(was_hot > 0, rest, job.gbps)))


def gathering(fabric: Fabric, job: Job, adapter: int) -> Job:
    """The same nodes, all sending to the one that has `adapter`, each rail to its own."""
    target = fabric.place(adapter)[0]
    flows = _by_rail(fabric, [(node, target) for node in job.nodes if node != target])
    return from_flows(fabric, job.name, flows, float(np.bincount(job.senders, job.gbps).max()))
