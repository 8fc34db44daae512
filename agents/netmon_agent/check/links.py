"""Puts a check's readings through the rules that the collector uses, with the operator's expectations laid over."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from netmon.model.health import SEVERITY_RANK, Finding
from netmon.model.report import Report
from netmon.model.thresholds import Thresholds
from netmon.rules.links import expectations as host_links
from netmon.rules.links import port_count
from netmon.rules.links.cable import Expectation
from netmon.rules.links.host_links import node_findings
from netmon.rules.node import blind_spots, gpu_fabric
from netmon.state import roster
from netmon.state.clock import Stamp
from netmon.state.fabric import Fabric
from netmon.state.intake import apply_report
from netmon.state.peers import Usual
from netmon.state.tracks import HostTrack, NodeTrack
from netmon_agent.check.memory import Memory, age_seconds
from netmon_agent.settings import AgentSettings

_COUNTED_KINDS = ("link_errors", "link_flapping", "nvlink_errors")


def window_seconds(limits: Thresholds) -> float:
    """With a little room, since checks that come every 5 minutes are never exactly on time."""
    return 1.05 * max(limits.error_window_seconds, limits.flap_window_seconds)


def at_most_warning(finding: Finding, remark: str) -> Finding:
    severity = "warning" if finding.severity == "critical" else finding.severity
    return replace(finding, severity=severity, summary=f"{finding.summary} ({remark})")


def rdma_is_hidden(report: Report) -> bool:
    failing = any(source.name == "rdma" and source.state in ("failed", "hung") for source in report.sources)
    return failing or any(port.state is None for port in report.ports)


class Judgement:
    """Of the last of a memory's readings. `unsettled` holds the findings that one more reading could confirm."""

    def __init__(self, memory: Memory, settings: AgentSettings) -> None:
        self._settings, self._readings = settings, memory.readings
        self.report = self._readings[-1]
        self.span_seconds = age_seconds(self._readings[0], self.report)
        self._limits = _stretched(settings.check.thresholds, self.span_seconds)
        self.node = roster.recall(memory.known) if memory.known else NodeTrack(self.report.node)
        self._replay()
        self.known = roster.remember(self.node)
        self._drop_unread()
        self.expected: dict[str, Expectation] = {}
        self.unsettled: list[Finding] = []
        self.findings = self._judge({})
        if usual := {key: Usual(rate, True) for key, rate in memory.peers.items()}:
            # Peers may clear a port. What they alone hold against one is not the node's own measurement.
            own = {finding.id for finding in self.findings if finding.severity == "critical"}
            self.findings = [
                at_most_warning(f, "going by its peers") if f.severity == "critical" and f.id not in own else f
                for f in self._judge(usual)
            ]

    @property
    def compute(self) -> dict[str, HostTrack]:
        return {key: track for key, track in self.node.ports.items() if track.role == "compute"}

    def _give_roles(self, usual: Mapping[str, Usual]) -> None:
        for key, role in host_links.roles_of(self.node, usual).items():
            self.node.ports[key].role = role

    def _replay(self) -> None:
        for reading in self._readings:
            self._give_roles({})  # only a compute port is missed when it goes
            stamp = Stamp(reading.monotonic_seconds or 0.0, (reading.node, reading.boot_id, False, 0), reading.time)
            apply_report(self.node, reading, stamp, math.inf, self._limits)

    def _drop_unread(self) -> None:
        """What did not answer this time is not judged by how it was."""
        node, report = self.node, self.report
        read = {port.key for port in report.ports if port.state}
        hidden = rdma_is_hidden(report)
        node.ports = {key: t for key, t in node.ports.items() if key in read or (t.missing and not hidden)}
        node.gpus = {index: track for index, track in node.gpus.items() if track.gpu in report.gpus}
        node.failing = {}

    def _judge(self, usual: Mapping[str, Usual]) -> list[Finding]:
        self._give_roles(usual)
        self.expected = self._expectations(usual)
        lasting = self._findings(self._limits)
        ranks = {finding.id: SEVERITY_RANK[finding.severity] for finding in lasting}
        at_once = self._findings(replace(self._limits, state_seconds=0))
        self.unsettled = [finding for finding in at_once if SEVERITY_RANK[finding.severity] > ranks.get(finding.id, 0)]
        findings = {finding.id: finding for finding in (*at_once, *lasting)}
        findings |= {finding.id: at_most_warning(finding, "it has not lasted yet") for finding in self.unsettled}
        return list(findings.values())

    def _expectations(self, usual: Mapping[str, Usual]) -> dict[str, Expectation]:
        check, compute = self._settings.check, self.compute
        expected = host_links.expectations(self.node, usual)
        enough = check.expect_ports is not None and sum(t.is_up for t in compute.values()) >= check.expect_ports
        for key, track in compute.items():
            if check.expect_gbps:
                expected[key] = expected[key]._replace(rate_gbps=check.expect_gbps, source="it should run at")
            if enough and track.port.state == "DOWN" and not track.best_gbps and track.port.role_inferred:
                expected[key] = expected[key]._replace(in_use=False)
        return expected

    def _findings(self, limits: Thresholds) -> list[Finding]:
        full = blind_spots.full_fault_counters(self.node)
        found = [
            self._weighed(finding)
            for finding in node_findings(Fabric(), self.node, self.expected, full, limits)
            if finding.kind != "rail_imbalance"  # that is a job's doing
        ]
        # A fault that shows in one reading has lasted if every reading back to one old enough shows it too.
        now = list(self._one_reading_findings(self.report))
        for reading in reversed(self._readings):
            then = {(finding.id, finding.severity) for finding in self._one_reading_findings(reading)}
            now = [finding for finding in now if (finding.id, finding.severity) in then]
            if age_seconds(reading, self.report) >= limits.state_seconds:
                return found + now
        return found

    def _weighed(self, finding: Finding) -> Finding:
        if finding.evidence.get("role", "compute") != "compute":
            return replace(finding, severity="info", summary=f"{finding.summary} (a {finding.evidence['role']} port)")
        limits = self._settings.check.thresholds
        if finding.kind in _COUNTED_KINDS and self.span_seconds > window_seconds(limits) + 2 * limits.state_seconds:
            return at_most_warning(finding, "it may be long over")
        return finding

    def _one_reading_findings(self, report: Report) -> Iterator[Finding]:
        yield from gpu_fabric.lost_gpus(report)
        if fabric := gpu_fabric.fabric_outcome(report):
            yield from fabric.findings
        if rdma_is_hidden(report):
            return
        compute, wanted = self.compute, self._settings.check.expect_ports
        finding = None
        # With enough ports in use, each bad one has its own finding.
        if wanted is not None and sum(self.expected[key].in_use for key in compute) < wanted:
            listed = [name for name in self._settings.roles.compute if not set(name) & set("*?[")]
            finding = port_count.too_few_ports(report, compute, wanted, listed)
        if finding := finding or port_count.fabric_is_dark(report, compute):
            yield finding


def _stretched(limits: Thresholds, span_seconds: float) -> Thresholds:
    """Checks can be far apart. Over more than a rule's window, it takes as many more events to trip it."""
    span_seconds = span_seconds // 60 * 60
    errors, flaps = (max(span_seconds / w, 1) for w in (limits.error_window_seconds, limits.flap_window_seconds))
    return replace(
        limits,
        error_window_seconds=limits.error_window_seconds * errors,
        link_errors=round(limits.link_errors * errors),
        nvlink_errors=round(limits.nvlink_errors * errors),
        flap_window_seconds=limits.flap_window_seconds * flaps,
        flaps=round(limits.flaps * flaps),
    )
