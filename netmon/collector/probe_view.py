"""Cuts a probe's result down to what a chart shows. /metrics and the console share it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from netmon.model.scaling import PairRate, Run, Scaling
from netmon.model.thresholds import Thresholds
from netmon.rules.probes.verdict import link_gbytes_per_s

MAX_MATRIX_NODES = 32
_MAX_FLAGS = 32  # This limit is for each step.
Basis = Literal["topology", "link", "fewest_nodes"]


class Step(Struct, kw_only=True):
    tool: str
    phase: str
    nodes: int
    wire_gbytes_per_s: float | None
    reported_gbytes_per_s: float | None
    healthy_gbytes_per_s: float | None
    basis: Basis | None  # This says where the healthy rate comes from.
    fell: bool  # Its rate is below the collapse ratio of a step on fewer nodes.


class Flag(Struct, kw_only=True, frozen=True):
    nodes: int
    kind: str  # This is a finding's kind, or `stalled`.
    link: str
    port_name: str


def _runs(result: Scaling) -> list[Run]:
    """Returns one run for each step. Of several sizes it takes the last, which is the largest."""
    return sorted({(run.tool, run.phase, run.nodes): run for run in result.runs}.values(), key=lambda run: run.nodes)


def steps_of(result: Scaling, limits: Thresholds) -> list[Step]:
    steps = []
    earlier: dict[tuple[str, str], list[float]] = {}
    for run in _runs(result):
        wire, rates = run.wire_gbytes_per_s, earlier.setdefault((run.tool, run.phase), [])
        fell = wire is not None and wire < limits.collapse_ratio * max(rates, default=0)
        if wire and run.nodes > 1:
            rates.append(wire)
        yardsticks: dict[Basis, float | None] = {
            "topology": run.expected_wire_gbytes_per_s,
            "link": link_gbytes_per_s(run),
            "fewest_nodes": rates[0] if rates else None,  # A healthy fabric keeps its wire rate as nodes are added.
        }
        basis = next((name for name, rate in yardsticks.items() if rate), None)
        steps.append(
            Step(
                tool=run.tool,
                phase=run.phase,
                nodes=run.nodes,
                wire_gbytes_per_s=wire,
                reported_gbytes_per_s=run.reported_gbytes_per_s,
                healthy_gbytes_per_s=yardsticks[basis] if basis else None,
                basis=basis,
                fell=fell and result.verdict == "collapse",
            )
        )
    return steps


def flags_of(result: Scaling, limits: Thresholds) -> list[Flag]:
    """Returns the links and ports to flag at each step.

    A finding's links count at each step that fell, or else at the last. A stalled port counts at its own step.
    """
    steps = steps_of(result, limits)
    lossy = {step.nodes for step in steps if step.fell} or {step.nodes for step in steps[-1:]}
    by_step: dict[int, dict[str, Flag]] = {}
    for run in _runs(result):
        found = [
            (finding.kind, link.label, link.from_ or link.to or "")
            for finding in result.findings
            if run.nodes in lossy and finding.severity != "info"
            if not (run.hosts and finding.affected and set(run.hosts).isdisjoint(finding.affected))
            for link in finding.links
        ]
        worst_first = sorted(run.ports, key=lambda port: -(port.stall_ratio or 0))
        waited = [("stalled", p.label, p.label) for p in worst_first if (p.stall_ratio or 0) >= limits.stall_ratio]
        flags = by_step.setdefault(run.nodes, {})
        for kind, link, port_name in [*found, *waited]:
            flags.setdefault(link, Flag(nodes=run.nodes, kind=kind, link=link, port_name=port_name))
    return [flag for flags in by_step.values() for flag in list(flags.values())[:_MAX_FLAGS]]


def matrix_of(pairs: Sequence[PairRate]) -> dict[str, dict[str, float]]:
    """Returns the GB/s on each pair's slowest rail, both ways round, among the nodes of the slowest pairs."""
    matrix: dict[str, dict[str, float]] = {}
    for pair in sorted(pairs, key=lambda pair: pair.gbytes_per_s):
        if len(matrix) + (pair.a not in matrix) + (pair.b not in matrix) <= MAX_MATRIX_NODES:
            matrix.setdefault(pair.a, {}).setdefault(pair.b, pair.gbytes_per_s)
            matrix.setdefault(pair.b, {}).setdefault(pair.a, pair.gbytes_per_s)
    return matrix


class ProbeView(Struct, kw_only=True):
    verdict: str
    summary: str
    ended_at: float | None
    steps: list[Step]
    flags: list[Flag]
    matrix: dict[str, dict[str, float]]


def view_of(result: Scaling, ended_at: float | None, limits: Thresholds) -> ProbeView:
    return ProbeView(
        verdict=result.verdict,
        summary=result.summary,
        ended_at=ended_at,
        steps=steps_of(result, limits),
        flags=flags_of(result, limits),
        matrix=matrix_of(result.pairs),
    )
