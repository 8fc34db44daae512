"""Directs a probe from rank 0: picks each measurement from the results so far, and returns the verdict."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from netmon.base import hostlists
from netmon.base.units import count_text, gbytes_text
from netmon.model.collectives import hypercube, round_robin
from netmon.model.probe import Plan
from netmon.model.scaling import Crossing, PairRate, Run, Scaling, failed_probe
from netmon.rules.probes import pairs as pair_analysis
from netmon.rules.probes import phases as phase_analysis
from netmon.rules.probes.nvlink import judge_nvlink
from netmon.rules.probes.verdict import judge_probe
from netmon_agent.probes import paths
from netmon_agent.probes.bench import Bench, NodePair, node_of_each_rank
from netmon_agent.probes.session import RankFailure, Session

_PHASES = {"ep": ("dispatch_bf16", "dispatch_fp8", "combine"), "alltoall": ("alltoall",), "allreduce": ("allreduce",)}
_NARROW_SHARE, _NARROW_RETESTS = 0.8, 3
Progress = Callable[[str], None]


class Brief(NamedTuple):
    plan: Plan
    collapse_ratio: float
    hold_seconds: float = 0.0


def describe_failure(failure: RankFailure, rank_nodes: Sequence[str]) -> Scaling:
    """Returns the result of a probe that failed. `rank_nodes` is empty if the nodes' names are not known."""
    nodes = sorted({rank_nodes[rank] for rank in failure.ranks if rank < len(rank_nodes)})
    if not failure.ranks:
        return failed_probe(str(failure), nodes)
    who = "rank " + hostlists.compress(f"r{rank}" for rank in failure.ranks).strip("r[]")
    return failed_probe(f"{who}{f' on {hostlists.brief(nodes)}' if nodes else ''} {failure}", nodes)


def lead(session: Session, brief: Brief, rank_nodes: Sequence[str], progress: Progress) -> Scaling:
    conductor = None
    try:
        members = session.members()
        rank_nodes = node_of_each_rank(members)
        conductor = Conductor(Bench(members, brief.plan.shape, session.measure, brief.plan.nvlink), brief, progress)
        result = conductor.conduct()
        is_lossy = result.verdict in ("collapse", "slow") and result.measured == "network"
        if is_lossy and session.seconds_left > 2 * brief.hold_seconds > 0:
            conductor.hold(brief.hold_seconds)
    except RankFailure as failure:
        result = describe_failure(failure, rank_nodes)
        result.runs = conductor.runs if conductor else []
    result.versions = session.versions
    session.stop()
    return result


class Conductor:
    def __init__(self, bench: Bench, brief: Brief, progress: Progress) -> None:
        self._bench, self._plan, self._ratio, self._progress = bench, brief.plan, brief.collapse_ratio, progress
        self.runs: list[Run] = []
        self._pairs: list[PairRate] = []
        self._crossings: list[Crossing] = []

    def conduct(self) -> Scaling:
        plan, nodes = self._plan, self._bench.nodes
        needed = {"scale": max(plan.steps, default=2), "pairs": 2, "qualify": 2}.get(plan.kind, 1)
        if len(nodes) < needed:
            raise RankFailure(f"it needs {needed} nodes and was started on {len(nodes)}")
        if plan.kind == "scale":
            self._scale()
        elif plan.kind == "qualify":
            self._qualify()
        elif plan.kind == "pairs":
            self._every_pair(nodes)
            self._look_across(nodes, None)
            if self._bench.backend == "nccl" and not plan.nvlink:
                # If all pairs are equally slow, only a comparison with line rate shows it. Runs get that comparison, so
                # one is added.
                best = max(self._pairs, key=lambda pair: pair.gbytes_per_s)
                self.runs = self._collective([best.a, best.b], _PHASES["alltoall"])
        else:
            self.runs = self._collective(nodes, _PHASES[plan.kind])
        measured = "node" if len(nodes) == 1 else "nvlink" if plan.nvlink else "network"
        if measured == "nvlink":
            result = judge_nvlink(self.runs, self._pairs, self._ratio)
        else:
            result = judge_probe(self.runs, self._pairs, self._crossings, self._ratio, self._cross_rail())
        result.measured, result.racks = measured, self._bench.racks
        paths.add_settings(result, self._bench.settings)
        result.pair_size_bytes = self._bench.size_bytes if self._pairs else None
        return result

    def hold(self, seconds: float) -> None:
        """Repeats the slowest run for `seconds`, because one phase is short enough to fall between two sweeps."""
        if run := min(self.runs, key=lambda run: run.wire_gbytes_per_s or 0, default=None):
            self._progress(f"keeping up the load for {seconds:.0f} s, so that the switch counters can name the link")
            until, phases = time.monotonic() + seconds, 1
            while (started := time.monotonic()) < until:
                self._bench.collective(run.hosts, [run.phase] * phases)
                phases = max(1, min(int(phases * (until - time.monotonic()) / (time.monotonic() - started)), 64))

    def _collective(self, nodes: Sequence[str], phases: Sequence[str], again: bool = False) -> list[Run]:
        what = f"{count_text(len(nodes), 'node')} ({hostlists.brief(nodes)})"
        self._progress(f"{'retesting' if again else 'measuring'} {', '.join(phases)} on {what}")
        runs = self._bench.collective(nodes, phases)
        rates = ", ".join(f"{run.phase} {gbytes_text(run.wire_gbytes_per_s or 0)}" for run in runs)
        self._progress(f"{what}: {rates} GB/s {'over NVLink' if self._plan.nvlink else 'on the wire'}")
        return runs

    def _scale(self) -> None:
        nodes = self._bench.nodes
        for step in self._plan.steps:
            self.runs += self._collective(nodes[:step], _PHASES[self._plan.collective])
            # One slow run may be a transient, so a drop must show twice, and a drop near the threshold more often.
            self._retest([fall for fall in self._falls() if fall.after.nodes == step])
            for _ in range(_NARROW_RETESTS):
                narrow = _NARROW_SHARE * self._ratio
                self._retest([fall for fall in self._falls() if fall.after.nodes == step and fall.kept_ratio > narrow])
        # Pairs are measured even without a drop, because a slow node among the first two slows every step equally.
        fall = min(self._falls(), key=lambda fall: fall.after.nodes, default=None)
        tested = fall.after.hosts if fall else nodes[: max(self._plan.steps)]
        self._every_pair(tested)
        self._look_across(tested, fall.before.hosts if fall else None)

    def _retest(self, falls: Sequence[phase_analysis.Fall]) -> None:
        fallen = {fall.after.phase: fall.after for fall in falls}
        for run in self._collective(falls[0].after.hosts, list(fallen), again=True) if falls else []:
            if (run.wire_gbytes_per_s or 0) > (fallen[run.phase].wire_gbytes_per_s or 0):
                self.runs[self.runs.index(fallen[run.phase])] = run

    def _falls(self) -> list[phase_analysis.Fall]:
        return phase_analysis.falls(self.runs, self._ratio)

    def _qualify(self) -> None:
        """Finds slow nodes in a logarithmic number of rounds.

        It pairs the nodes as a hypercube, and then pairs each suspect with nodes that are known to be good.
        """
        nodes = self._bench.nodes
        rounds = hypercube(nodes)
        self._measure_rounds(nodes, rounds)
        for _ in range(len(rounds) + 1):
            if not (again := pair_analysis.partners_for_suspects(self._pairs, self._ratio)):
                break
            self._progress(f"pairing {hostlists.brief(suspect for suspect, _ in again)} with good nodes")
            number = max(pair.round for pair in self._pairs) + 1
            self._pairs += [msgspec.structs.replace(pair, round=number) for pair in self._bench.pair_rounds([again])]
        self._look_across(nodes, None)
        slow = pair_analysis.slow_nodes(self._pairs, self._ratio)
        self.runs = self._collective([node for node in nodes if node not in slow], _PHASES["ep"][:1])

    def _cross_rail(self) -> list[PairRate]:
        nodes = pair_analysis.nodes_of(self._pairs)
        if not (self._plan.cross_rail and nodes):
            return []
        if self._bench.rails < 2:
            self._progress("no cross-rail round: the nodes have one rank each")
            return []
        self._progress("measuring pairs across the rails")
        return self._bench.pair_rounds(hypercube(nodes)[:1], rail_shift=1)

    def _every_pair(self, nodes: Sequence[str]) -> None:
        self._measure_rounds(nodes, round_robin(nodes))

    def _measure_rounds(self, nodes: Sequence[str], rounds: Sequence[Sequence[NodePair]]) -> None:
        self._progress(f"measuring pairs of {hostlists.brief(nodes)} in {count_text(len(rounds), 'round')}")
        self._pairs = self._bench.pair_rounds(rounds)
        if doubtful := sorted({pair.round for pair in pair_analysis.slow_pairs(self._pairs, self._ratio)}):
            self._progress(f"retesting {count_text(len(doubtful), 'round')} with slow pairs")
            again = self._bench.pair_rounds([rounds[number] for number in doubtful])
            best = {(pair.a, pair.b, pair.rail): pair.gbytes_per_s for pair in again}
            self._pairs = [
                msgspec.structs.replace(p, gbytes_per_s=max(p.gbytes_per_s, best.get((p.a, p.b, p.rail), 0)))
                for p in self._pairs
            ]

    def _look_across(self, nodes: Sequence[str], fine_together: Sequence[str] | None) -> None:
        if self._plan.nvlink:  # Every GPU is one switch from every other, so there are no uplinks to find.
            return
        for one, other in pair_analysis.splits_to_try(self._pairs, nodes, fine_together, self._ratio):
            self._progress(f"measuring transfers between {hostlists.brief(one)} and {hostlists.brief(other)}")
            self._crossings.append(self._cross(one, other))
            if pair_analysis.is_narrow(self._crossings[-1], self._pairs, self._ratio):
                break

    def _cross(self, one: list[str], other: list[str]) -> Crossing:
        together = list(zip(one, other, strict=False))
        rates = self._bench.pair_rounds([together[:1], together])
        return pair_analysis.crossing_from([one, other], rates)
