"""Keeps a probe's findings in the health document until a later probe of the same nodes replaces them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from netmon.model.health import Finding
from netmon.model.kinds import row_of
from netmon.model.probe import ProbeStatus
from netmon.model.thresholds import Thresholds
from netmon.rules.probes.phases import falls


class Retest(NamedTuple):
    """What a probe says of the fabric now."""

    nodes: set[str]
    findings: list[Finding]
    is_of_nvlink: bool = False  # A probe of one path says nothing of the other.

    def covers(self, finding: Finding) -> bool:
        is_same_path = (finding.facts.measured == "nvlink") == self.is_of_nvlink
        return is_same_path and set(finding.nodes or finding.affected) <= self.nodes


def has_verdict(status: ProbeStatus) -> bool:
    result = status.result
    return result is not None and not result.failed and (result.verdict != "undetermined" or bool(result.pairs))


def retest_of(status: ProbeStatus, limits: Thresholds) -> Retest | None:
    """Returns None for a probe that neither raises a finding nor clears one."""
    result = status.result
    if result is None or not has_verdict(status):
        return None
    if status.request is None and not result.simulated:
        return None  # It was pushed, so its age is unknown. It is for the dashboards.
    if result.verdict == "undetermined" and falls(result.runs, limits.collapse_ratio):
        return None  # It ran short of CPU, which is not a retest that passed.
    nodes = {host for run in result.runs if run.tool == "netmon" for host in run.hosts}
    nodes.update(name for pair in result.pairs for name in (pair.a, pair.b))
    about, ended_at = {"probe": status.id, "verdict": result.verdict}, status.ended_at or status.started_at
    own = (finding for finding in result.findings if finding.is_from_probe)
    findings = [replace(f, since=ended_at, last_seen=ended_at, evidence=f.evidence | about) for f in own]
    return Retest(nodes, findings, result.measured == "nvlink")


class ProbeResults:
    def __init__(self, limits: Thresholds) -> None:
        self._limits = limits
        self._standing: list[Finding] = []

    def add(self, retest: Retest | None) -> None:
        """Call it in order of time."""
        if retest:
            self._standing = [own for own in self._standing if not retest.covers(own)] + retest.findings

    def forget(self, node: str) -> None:
        self._standing = [finding for finding in self._standing if node not in (finding.nodes or finding.affected)]

    def findings(self, from_counters: Sequence[Finding], now: float) -> Iterator[Finding]:
        """Yields those that stand. While the counters name the same link or slow node, their finding replaces it."""
        self._standing = [f for f in self._standing if now - f.since < self._limits.probe_finding_seconds]
        causes = from_counters if self._standing else ()
        serious = [finding for finding in causes if finding.is_serious and row_of(finding.kind).can_explain_a_probe]
        named = {link.label for finding in serious for link in finding.links}
        named |= {name for finding in serious if finding.kind == "slow_receiver" for name in finding.nodes}
        return (f for f in self._standing if named.isdisjoint([*f.nodes, *(link.label for link in f.links)]))
