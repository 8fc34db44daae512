"""Puts a check's readings through the engine, with the operator's expectations and the collector's advice."""

from __future__ import annotations

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from netmon.engine.engine import Engine
from netmon.model.health import Finding
from netmon.model.kinds import KINDS
from netmon.model.report import Report
from netmon.model.roster import Context, KnownNode
from netmon.model.thresholds import Thresholds
from netmon.state.expectations import Requirements
from netmon.state.nodes import HostPortState
from netmon.state.peers import Usual
from netmon_agent.check.memory import Memory, age_seconds
from netmon_agent.settings import AgentSettings

_ANY_GAP_SECONDS = 86400.0  # Checks come at no set pace, so no gap between two of them is an outage.


def window_seconds(limits: Thresholds) -> float:
    """Returns how far back readings are kept. It has some room, since checks are never exactly on time."""
    return 1.05 * max(limits.error_window_seconds, limits.flap_window_seconds)


def at_most_warning(finding: Finding, remark: str) -> Finding:
    severity = "warning" if finding.severity == "critical" else finding.severity
    return replace(finding, severity=severity, summary=f"{finding.summary} ({remark})")


def rdma_is_hidden(report: Report) -> bool:
    failing = any(source.name == "rdma" and source.state in ("failed", "hung") for source in report.sources)
    return failing or any(port.state is None for port in report.ports)


class Judgement:
    """The engine's verdict at the last of a memory's readings.

    It takes the findings before the ledger holds them open, so that a check passes as soon as a fault is repaired.
    """

    def __init__(self, memory: Memory, settings: AgentSettings) -> None:
        self._memory, self._settings = memory, settings
        self.report = memory.readings[-1]
        self.span_seconds = age_seconds(memory.readings[0], self.report)
        self.findings: list[Finding] = []
        self._judge({})
        if usual := {key: Usual(rate, True) for key, rate in memory.peers.items()}:
            # Peers may clear a port. What only they hold against one is not the node's own measurement.
            own = {finding.id for finding in self.findings if finding.severity == "critical"}
            self._judge(usual)
            self.findings = [
                at_most_warning(f, "going by its peers") if f.severity == "critical" and f.id not in own else f
                for f in self.findings
            ]

    def _judge(self, usual: Mapping[str, Usual]) -> None:
        check, known, now = self._settings.check, self._memory.known, self.report.time
        listed = [name for name in self._settings.roles.compute if not set(name) & set("*?[")]
        required = Requirements(check.expect_ports, check.expect_gbps, listed, usual)
        engine = Engine(_stretched(check.thresholds, self.span_seconds), self._memory.readings[0].time, required)
        engine.restore(Context(nodes=[known] if known else []))
        for reading in self._memory.readings:
            engine.ingest(replace(reading, interval_seconds=_ANY_GAP_SECONDS), reading.time)
        while engine.step(now):
            pass
        self.node = engine.state.nodes[self.report.node]
        self.known = msgspec.json.decode(engine.state.hosts.remember(self.node), type=KnownNode)
        # A port whose state was not read this time is not judged by how it was.
        self.ports = {port.key: port for port in self.node.answering_ports if port.port.state}
        waiting = [self._weighed(finding) for finding in engine.verdicts.unsettled.get(self.node.name, [])]
        self.is_unsettled = any(finding.is_serious for finding in waiting)  # One more reading could confirm it.
        self.findings = [self._weighed(finding) for finding in engine.verdicts.findings]
        self.findings += [at_most_warning(f, "it has not lasted yet") if f.is_serious else f for f in waiting]

    @property
    def compute(self) -> dict[str, HostPortState]:
        return {key: port for key, port in self.ports.items() if port.role == "compute"}

    def _weighed(self, finding: Finding) -> Finding:
        """Lowers a finding that should not keep a job off this node."""
        if (role := finding.facts.role) not in (None, "compute"):
            return replace(finding, severity="info", summary=f"{finding.summary} (a {role} port)")
        limits = self._settings.check.thresholds
        if KINDS[finding.kind].is_counted and self.span_seconds > window_seconds(limits) + 2 * limits.state_seconds:
            return at_most_warning(finding, "it may be long over")
        return finding


def _stretched(limits: Thresholds, span_seconds: float) -> Thresholds:
    """Returns thresholds for checks that are far apart. Over a longer time it takes as many more events to fail."""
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
