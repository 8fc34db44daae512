"""The traffic that jobs offer: how much each adapter sends to each other while a job communicates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from netmon.sim.fabric import Fabric, Floats, Ints


@dataclass(frozen=True, eq=False)
class Job:
    """A job's flows, one for each index of the arrays. `gbps` is a flow's rate on a perfect fabric."""

    name: str
    nodes: tuple[int, ...]
    senders: Ints
    receivers: Ints
    gbps: Floats
    barrier: bool = True  # If set, no rank starts the next round until the slowest has finished.
    # For each sending adapter in order, this is the share of a round for which it sends on a perfect fabric.
    volumes: Floats | float = 1.0

    def scaled(self, factor: float) -> Job:
        return replace(self, gbps=self.gbps * factor)


def from_flows(
    fabric: Fabric, name: str, flows: Sequence[tuple[int, int]], sender_gbps: float, *, barrier: bool = True
) -> Job:
    """Returns a job in which each sending adapter divides `sender_gbps` evenly among its flows."""
    senders, receivers = np.array(flows, dtype=np.int64).T
    nodes = np.unique(np.concatenate([senders, receivers]) // fabric.shape.rails)
    return Job(name, tuple(nodes.tolist()), senders, receivers, sender_gbps / np.bincount(senders)[senders], barrier)


def _by_rail(fabric: Fabric, node_pairs: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    return [flow for a, b in node_pairs for flow in zip(fabric.adapters_of(a), fabric.adapters_of(b), strict=True)]


def all_to_all(fabric: Fabric, name: str, nodes: Sequence[int], gbps: float, *, cross_rail: bool = False) -> Job:
    """Returns an all-to-all job.

    DeepEP, and NCCL with PXN, stay on one rail and finish over NVLink. Without PXN, traffic crosses rails.
    """
    others = [(a, b) for a in nodes for b in nodes if a != b]
    if not cross_rail:
        return from_flows(fabric, name, _by_rail(fabric, others), gbps)
    flows = [(s, r) for a, b in others for s in fabric.adapters_of(a) for r in fabric.adapters_of(b)]
    return from_flows(fabric, name, flows, gbps)


def ring(fabric: Fabric, name: str, nodes: Sequence[int], gbps: float) -> Job:
    return from_flows(fabric, name, _by_rail(fabric, list(zip(nodes, [*nodes[1:], nodes[0]], strict=True))), gbps)


def two_way(fabric: Fabric, name: str, node_pairs: Sequence[tuple[int, int]], gbps: float) -> Job:
    """Returns a collective that sends as much each way between each pair, as a tree or a two-way pipeline does.

    A node with few neighbours sends as fast as the others, and so it waits for its neighbour or finishes early.
    """
    job = pairs(fabric, name, node_pairs, gbps)
    _, neighbours = np.unique(job.senders, return_counts=True)
    return replace(job, barrier=True, volumes=neighbours / neighbours.max())


def pairs(fabric: Fabric, name: str, node_pairs: Sequence[tuple[int, int]], gbps: float) -> Job:
    """Returns a job in which each pair sends in both directions on every rail, with no barrier between flows."""
    both_ways = [*node_pairs, *((b, a) for a, b in node_pairs)]
    return from_flows(fabric, name, _by_rail(fabric, both_ways), gbps, barrier=False)


def in_step(parts: Sequence[Job]) -> Job:
    """Returns one job of all the parts, which are on separate nodes and wait for each other after each round."""
    nodes = tuple(sorted(node for part in parts for node in part.nodes))
    columns = zip(*((part.senders, part.receivers, part.gbps) for part in parts), strict=True)
    senders, receivers, gbps = map(np.concatenate, columns)
    return Job(parts[0].name, nodes, senders, receivers, gbps)


def with_hot_receiver(job: Job, adapter: int, share: float) -> Job:
    """Returns the job with a hot expert: senders to `adapter` keep their total rate, and send it `share` of that."""
    hot = job.receivers == adapter
    total = np.bincount(job.senders, job.gbps)[job.senders]
    was_hot = np.bincount(job.senders, job.gbps * hot)[job.senders]
    rest = job.gbps * (1 - share) * total / np.maximum(total - was_hot, 1e-9)
    return replace(job, gbps=np.where(hot, share * total, np.where(was_hot > 0, rest, job.gbps)))


def gathering(fabric: Fabric, job: Job, adapter: int) -> Job:
    """Returns a job in which the same nodes all send to the node that has `adapter`, each on its own rails."""
    target = fabric.place(adapter)[0]
    flows = _by_rail(fabric, [(node, target) for node in job.nodes if node != target])
    return from_flows(fabric, job.name, flows, float(np.bincount(job.senders, job.gbps).max()))
