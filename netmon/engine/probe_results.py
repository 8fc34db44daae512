"""Keeps a probe's findings in the health document until a later probe of the same nodes replaces them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from netmon.model.health import Finding
from netmon.model.probe import ProbeStatus
from netmon.model.thresholds import Thresholds
from netmon.rules.probes.phases import falls


def _tested(status: ProbeStatus) -> set[str]:
    result = status.result
    return (
        {host for run in result.runs if run.tool == "netmon" for host in run.hosts}
        | {n for p in result.pairs for n in (p.a, p.b)}
        if result
        else set()
    )


class ProbeResults:
    def __init__(self, limits: Thresholds) -> None:
        self._limits = limits
        self._standing: list[Finding] = []
        self.latest: ProbeStatus | None = None  # the last one with a verdict

    def add(self, status: ProbeStatus) -> None:
        """Call in order of time. A probe that failed neither raises a finding nor clears one."""
        result, tested = status.result, _tested(status)
        if result is None or result.failed or (result.verdict == "undetermined" and not result.pairs):
            return
        self.latest = status
        if status.request is None and not result.simulated:
            return  # pushed, and of unknown age: it is for the dashboards, and says nothing of the fabric now
        if result.verdict == "undetermined" and falls(result.runs, self._limits.collapse_ratio):
            return  # it ran short of CPU, which is no retest that passed
        kept = [finding for finding in self._standing if not set(finding.nodes or finding.affected) <= tested]
        about = {"probe": status.id, "verdict": result.verdict}
        self._standing = kept + [
            replace(finding, since=status.ended_at or status.started_at, evidence={**finding.evidence, **about})
            for finding in result.findings
            if finding.is_from_probe
        ]

    def forget(self, node: str) -> None:
        self._standing = [finding for finding in self._standing if node not in (finding.nodes or finding.affected)]

    def findings(self, from_counters: Sequence[Finding], now: float) -> Iterator[Finding]:
        """While the counters name a link, or a slow node, that a probe named too, theirs is the finding."""
        self._standing = [f for f in self._standing if now - f.since < self._limits.probe_finding_seconds]
        named = {link.label for finding in from_counters if finding.severity != "info" for link in finding.links}
        named |= {name for finding in from_counters if finding.kind == "slow_receiver" for name in finding.nodes}
        return (f for f in self._standing if named.isdisjoint([*f.nodes, *(link.label for link in f.links)]))
