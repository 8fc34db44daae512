"""The steps of the demo. The simulator replaces the agents, but the collector and the verdicts are real."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from netmon.base.hostlists import compress
from netmon.client import Client
from netmon.model.collectives import round_robin
from netmon.model.health import Health
from netmon.model.probe import ProbeStatus, ReportReply
from netmon.model.scaling import DEFAULT_COLLAPSE_RATIO, PairRate, Run
from netmon.model.thresholds import Thresholds
from netmon.rules.probes import pairs as pair_analysis
from netmon.rules.probes.verdict import judge_probe
from netmon.sim import Cluster
from netmon.sim.faults import CABLE_KINDS, CONGESTION_KINDS
from netmon.terminal import render

_STEPS_PER_STAGE = 12
_SIMULATED_STEP_SECONDS = 1.0


def thresholds_for(stage_seconds: float) -> Thresholds:
    """Returns thresholds with shorter windows than a real fabric needs, so that the demo fits in a minute."""
    return Thresholds(
        congestion_seconds=5, load_window_seconds=8, clear_seconds=10, state_seconds=2, stale_seconds=30 + stage_seconds
    )


class Story:
    def __init__(self, fault: str, stage_seconds: float, agent: Client, sweeper: Client, operator: Client) -> None:
        self._fault, self._stage_seconds = fault, stage_seconds
        self._agent, self._sweeper, self._operator = agent, sweeper, operator
        self._cluster = Cluster(oversubscribed=fault == "oversubscription")
        self._runs: list[Run] = []

    def play(self) -> None:
        self.run_on_two_nodes()
        self.grow_to_four_nodes()
        self.scale_test()

    def run_on_two_nodes(self) -> None:
        if self._fault in CONGESTION_KINDS:
            self._cluster.plant(self._fault)
        self._send_topology()
        self._run_job(self._cluster.nodes[:2], self._stage_seconds)

    def grow_to_four_nodes(self) -> None:
        if self._fault in CABLE_KINDS:  # Cable faults show even without traffic, so they are planted only now.
            self._cluster.plant(self._fault)
            self._send_topology()
        self._run_job(self._cluster.nodes[:4], self._stage_seconds * 1.5)

    def run_for(self, seconds: float) -> None:
        step_seconds = min(self._stage_seconds / _STEPS_PER_STAGE, _SIMULATED_STEP_SECONDS)
        steps = 0
        while steps * step_seconds < seconds:
            started, steps = time.monotonic(), steps + 1
            reports = self._cluster.advance(_SIMULATED_STEP_SECONDS, time.time())
            for client, from_host in ((self._agent, True), (self._sweeper, False)):
                client.call("POST", "/api/v1/reports", ReportReply, [r for r in reports if r.is_from_host == from_host])
            time.sleep(max(started + step_seconds - time.monotonic(), 0))

    def _send_topology(self) -> None:
        self._sweeper.call("PUT", "/api/v1/topology", dict[str, Any], self._cluster.topology_text().encode())
        self._sweeper.call("PUT", "/api/v1/routes", dict[str, Any], self._cluster.routes_text().encode())

    def _run_job(self, nodes: Sequence[str], seconds: float) -> None:
        self._cluster.start_job(nodes)
        wire = self._cluster.wire_gbytes_per_s()
        print(f"\nA simulated EP job on {compress(nodes)} gets {wire:.1f} GB/s a GPU on the wire.", flush=True)
        self._runs.append(
            Run(
                tool="netmon",
                nodes=len(nodes),
                phase="dispatch_bf16",
                reported_gbytes_per_s=wire * len(nodes) / (len(nodes) - 1),
                wire_gbytes_per_s=wire,
                hosts=list(nodes),
            )
        )
        self.run_for(seconds)
        render.print_health(self._operator.call("GET", "/health/fabric", Health, also_ok=(503,)))

    def _pair_rounds(self, rounds: Sequence[Sequence[tuple[str, str]]]) -> list[PairRate]:
        return [
            PairRate(a=a, b=b, rail=rail, round=number, gbytes_per_s=rate)
            for number, pairs in enumerate(rounds)
            for (a, b), rates in zip(pairs, self._cluster.pair_gbytes_per_s(pairs), strict=True)
            for rail, rate in enumerate(rates)
        ]

    def scale_test(self) -> None:
        print("\nnetmon scale-test on the same nodes:")
        nodes = self._cluster.nodes[:4]
        pairs, crossings = self._pair_rounds(round_robin(nodes)), []
        for one, other in pair_analysis.splits_to_try(pairs, nodes, nodes[:2], DEFAULT_COLLAPSE_RATIO):
            together = list(zip(one, other, strict=False))
            crossings.append(pair_analysis.crossing_from([one, other], self._pair_rounds([together[:1], together])))
        result = judge_probe(self._runs, pairs, crossings, DEFAULT_COLLAPSE_RATIO)
        result.simulated = True
        stored = self._operator.call("POST", "/api/v1/runs", ProbeStatus, result)
        render.print_scaling(stored.result or result)
