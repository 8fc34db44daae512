"""Requests measurements on some of a probe's nodes, and combines the ranks' results. It runs on rank 0."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Callable, Sequence

import msgspec
from msgspec import Struct

from netmon.base import hostlists
from netmon.model.collectives import bus_factor
from netmon.model.probe import Shape
from netmon.model.racks import racks_of
from netmon.model.scaling import PairRate, PortWindow, Run
from netmon_agent.probes import paths
from netmon_agent.probes.process import Message
from netmon_agent.probes.session import RankFailure

_DEFAULT_SIZE_BYTES = {"nccl": 256 << 20, "gloo": 2 << 20}
NodePair = tuple[str, str]


class _RankResult(Struct):
    send_bytes: list[int]
    receive_bytes: list[int]
    seconds: list[float]  # This is the time of one pass, for each sample.
    passes: int
    cpu_wait_ratio: float
    wrong_sources: list[int]
    ports: list[PortWindow]
    transports: list[str]
    settings: dict[str, str] = {}


def node_of_each_rank(members: Sequence[Message]) -> list[str]:
    """Returns each rank's node name. Nodes that share a host name, as containers and namespaces can, get a suffix."""
    names = {member["node_index"]: member["node"] for member in members}
    uses = Counter(names.values())
    unique = {index: name if uses[name] == 1 else f"{name}-{n}" for n, (index, name) in enumerate(names.items())}
    return [unique[member["node_index"]] for member in members]


class Bench:
    def __init__(
        self,
        members: Sequence[Message],
        shape: Shape,
        measure: Callable[[Message], list[list[Message]]],
        nvlink: bool = False,
    ) -> None:
        self._measure, self._nvlink = measure, nvlink
        self.settings: dict[str, dict[str, str]] = {}  # These are NCCL's, on each node that has measured.
        self._ranks: dict[str, list[int]] = {}
        for rank, node in enumerate(node_of_each_rank(members)):
            self._ranks.setdefault(node, []).append(rank)
        self.nodes = list(self._ranks)
        kinds = {node: f"{len(ranks)} on {members[ranks[0]]['backend']}" for node, ranks in self._ranks.items()}
        if len(set(kinds.values())) > 1:
            have = (f"{hostlists.brief(n for n in kinds if kinds[n] == k)} {k}" for k in sorted(set(kinds.values())))
            raise RankFailure(f"the nodes differ in their ranks: {'; '.join(have)}")
        self.backend: str = members[0]["backend"]
        self.racks = racks_of({node: members[ranks[0]].get("nvlink_domain") for node, ranks in self._ranks.items()})
        if nvlink:
            paths.check_nvlink_is_possible(self.backend, self.racks)
        # Gloo runs on the CPUs, where other processes slow some passes. A slow link slows every pass, so the fastest
        # pass is used.
        self._typical: Callable[[list[float]], float] = min if self.backend == "gloo" else statistics.median
        self.rails = len(self._ranks[self.nodes[0]])
        self.size_bytes = shape.size_bytes or _DEFAULT_SIZE_BYTES[self.backend]
        self._shape = msgspec.structs.replace(shape, size_bytes=self.size_bytes)

    def collective(self, nodes: Sequence[str], phases: Sequence[str]) -> list[Run]:
        results = self._task(nodes, [{"traffic": phase} for phase in phases])
        return [self._run(nodes, phase, ranks) for phase, ranks in zip(phases, results, strict=True)]

    def pair_rounds(self, rounds: Sequence[Sequence[NodePair]], rail_shift: int = 0) -> list[PairRate]:
        """Measures each round's pairs at the same time, on every rail, and returns their rates.

        With `rail_shift`, each rank's peer is that many rails further on.
        """
        busy = {node for pairs in rounds for pair in pairs for node in pair}
        nodes = [node for node in self.nodes if node in busy]
        first_rank = {node: index * self.rails for index, node in enumerate(nodes)}
        phases, couples = [], []
        for number, pairs in enumerate(rounds):
            peers = list(range(len(nodes) * self.rails))
            for a, b in pairs:
                for rail in range(self.rails):
                    one, other = first_rank[a] + rail, first_rank[b] + (rail + rail_shift) % self.rails
                    peers[one], peers[other] = other, one
                    couples.append((number, a, b, rail, one, other))
            phases.append({"traffic": "pairs", "peers": peers})
        results = self._task(nodes, phases)
        rates = []
        for number, a, b, rail, one, other in couples:
            ranks = results[number]
            seconds = self._typical(_slowest_each_sample([ranks[one], ranks[other]]))
            gbytes_per_s = ranks[one].send_bytes[other] / seconds / 1e9
            rates.append(PairRate(a=a, b=b, rail=rail, round=number, gbytes_per_s=gbytes_per_s))
        return rates

    def _task(self, nodes: Sequence[str], phases: Sequence[Message]) -> list[list[_RankResult]]:
        """Runs a task, and returns its results by phase and then by rank. Ranks are numbered node by node."""
        ranks = [rank for node in nodes for rank in self._ranks[node]]
        task = {
            "ranks": ranks,
            "nodes": [place // self.rails for place in range(len(ranks))],
            "rails": [place % self.rails for place in range(len(ranks))],
            "shape": msgspec.to_builtins(self._shape),
            "phases": phases,
        }
        by_rank = msgspec.convert(self._measure(task), list[list[_RankResult]])
        for rank, results in zip(ranks, by_rank, strict=True):
            if wrong := sorted({ranks[source] for result in results for source in result.wrong_sources}):
                raise RankFailure(f"received wrong data from rank {', '.join(map(str, wrong[:8]))}", [rank])
        if len(nodes) > 1:
            paths.check_transports({name for results in by_rank for name in results[-1].transports}, self._nvlink)
        for place, results in enumerate(by_rank):
            self.settings.setdefault(nodes[place // self.rails], {}).update(results[-1].settings)
        return [list(results) for results in zip(*by_rank, strict=True)]

    def _run(self, nodes: Sequence[str], phase: str, ranks: Sequence[_RankResult]) -> Run:
        samples = _slowest_each_sample(ranks)
        seconds = self._typical(samples)
        rank_seconds = [statistics.median(rank.seconds) for rank in ranks]
        slowest = rank_seconds.index(max(rank_seconds))
        size_bytes, wire_bytes, all_wire_bytes = self._bytes(phase, ranks, len(nodes))
        is_collective = phase in ("alltoall", "allreduce")
        algorithm_gbytes_per_s = size_bytes / seconds / 1e9
        chosen = sorted({transport for rank in ranks for transport in rank.transports})
        return Run(
            tool="netmon",
            nodes=len(nodes),
            phase=phase,
            reported_gbytes_per_s=algorithm_gbytes_per_s * (bus_factor(phase, len(ranks)) if is_collective else 1),
            wire_gbytes_per_s=wire_bytes / seconds / 1e9,
            hosts=list(nodes),
            ranks=len(ranks),
            size_bytes=size_bytes,
            wire_bytes=wire_bytes,
            total_wire_bytes=all_wire_bytes * ranks[0].passes,
            passes=ranks[0].passes,
            pass_seconds=seconds,
            algorithm_gbytes_per_s=algorithm_gbytes_per_s if is_collective else None,
            slowest_rank=self._ranks[nodes[slowest // self.rails]][slowest % self.rails],
            slowest_host=nodes[slowest // self.rails],
            rank_spread_ratio=1 - min(rank_seconds) / max(rank_seconds),
            pass_spread_ratio=(max(samples) - min(samples)) / seconds,
            cpu_wait_ratio=max(rank.cpu_wait_ratio for rank in ranks),
            backend=self.backend,
            transport="TCP" if self.backend == "gloo" else ", ".join(chosen) or None,
            verified=True,  # `_task` raises if any data was wrong.
            ports=[
                msgspec.structs.replace(port, node=nodes[place // self.rails])
                for place, rank in enumerate(ranks)
                for port in rank.ports
            ],
        )

    def _bytes(self, phase: str, ranks: Sequence[_RankResult], nodes: int) -> tuple[int, int, int]:
        """Returns, for one pass, a rank's buffer size, and the inter-node bytes of the busiest rank and of all."""
        if phase == "allreduce":
            # Each ring leaves each node once, and the rings are spread over the node's adapters.
            node_bytes = self.size_bytes * bus_factor(phase, len(ranks)) if nodes > 1 else 0
            return self.size_bytes, round(node_bytes / self.rails), round(node_bytes * nodes)

        def off_node(place: int, splits: list[int]) -> int:
            first = place - place % self.rails
            return sum(splits) - sum(splits[first : first + self.rails])

        sent = [off_node(place, rank.send_bytes) for place, rank in enumerate(ranks)]
        received = [off_node(place, rank.receive_bytes) for place, rank in enumerate(ranks)]
        return round(statistics.mean(sum(rank.send_bytes) for rank in ranks)), max(sent + received), sum(sent)


def _slowest_each_sample(ranks: Sequence[_RankResult]) -> list[float]:
    return [max(sample) for sample in zip(*(rank.seconds for rank in ranks), strict=True)]
