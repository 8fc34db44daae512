"""Puts a check's readings through the engine, with the operator's expectations and the collector's advice."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise

import msgspec
from msgspec.structs import replace

from netmon.engine.engine import Engine
from netmon.model.health import SEVERITY_RANK, Finding
from netmon.model.kinds import KINDS, row_of
from netmon.model.report import Report
from netmon.model.roster import Context, KnownNode
from netmon.model.thresholds import Thresholds
from netmon.rules.boots import comes_with_the_boot
from netmon.state.expectations import Requirements
from netmon.state.nodes import HostPortState
from netmon.state.peers import Usual
from netmon_agent.check import unseen
from netmon_agent.check.memory import Memory, age_seconds, with_event_times
from netmon_agent.settings import AgentSettings

_ANY_GAP_SECONDS = 86400.0  # Checks come at no set pace, so no gap between two of them is an outage.
# After a longer gap the engine would believe one reading of a bad state, and not count all the time as observed.
_LONGEST_GAP_SECONDS = 20.0


def window_seconds(limits: Thresholds) -> float:
    """Returns the longest gap between checks whose events still count as recent. Checks are never exactly on time."""
    return 1.05 * max(limits.error_window_seconds, limits.flap_window_seconds)


def remarked(finding: Finding, remark: str) -> Finding:
    return replace(finding, summary=f"{finding.summary} ({remark})")


def at_most_warning(finding: Finding, remark: str) -> Finding:
    return replace(remarked(finding, remark), severity="warning" if finding.is_serious else "info")


class Judgement:
    """The engine's verdict at the last of a memory's readings.

    It takes the findings before the ledger holds them open, so that a check passes as soon as it sees a repair.
    """

    def __init__(self, memory: Memory, settings: AgentSettings) -> None:
        self._memory, self._settings = memory, settings
        self.report = memory.readings[-1]
        self.limits = _stretched(settings.check.thresholds, memory.gap_seconds)
        self.gap_seconds = memory.gap_seconds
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
        older = {(old.id, old.kind) for old in memory.faults}
        excused = [f for f in self.findings if (f.id, f.kind) not in older and comes_with_the_boot(self.node, f)]
        self._faults = [f for f in self.findings if f.is_serious and f not in excused]
        self.findings = [at_most_warning(f, "the node is starting") if f in excused else f for f in self.findings]
        self.findings += [at_most_warning(f, "it has not lasted yet") if f.is_serious else f for f in self._waiting]
        self.held: set[str] = set()
        self._hold_unseen_faults()

    def note_in(self, memory: Memory) -> None:
        """Leaves in the memory what the next check needs."""
        # The saved reading has the counts to go on from, however old it is.
        memory.known, memory.faults = replace(self._known, counts=None), self._faults
        # What a link counts while it trains must not be laid on it at the next check.
        memory.readings = [] if self.node.is_starting and self._is_training() else [unseen.baseline(memory.readings)]

    def _judge(self, usual: Mapping[str, Usual]) -> None:
        check, known, now = self._settings.check, self._memory.known, self.report.time
        listed = [name for name in self._settings.roles.compute if not set(name) & set("*?[")]
        readings = _closed_up(self._memory.readings, max(_LONGEST_GAP_SECONDS, self.limits.state_seconds))
        start = readings[0].time
        engine = Engine(self.limits, start, Requirements(check.expect_ports, check.expect_gbps, listed, usual))
        known = known and replace(with_event_times(known, lambda at: min(at, start)), seen_at=start)
        engine.restore(Context(nodes=[known] if known else []))
        for reading in readings:
            engine.ingest(replace(reading, interval_seconds=_ANY_GAP_SECONDS), reading.time)
        while engine.step(now):
            pass
        self.node = engine.state.nodes[self.report.node]
        # A port whose state was not read this time is not judged by how it was.
        self.ports = {port.key: port for port in self.node.answering_ports if port.port.state}
        # The engine would wait for minutes of readings, because an agent reads some counters seldom. A check reads all.
        if lost := unseen.lost_counters(self._memory.readings, self.ports):
            engine.state.hosts.columns.counters_are_lost[[port.row for port in lost]] = True
            engine.verdicts.judge_node(self.node)
        self.uncounted = {port.key for port in lost}
        self._known = msgspec.json.decode(engine.state.hosts.remember(self.node), type=KnownNode)
        self._waiting = [self._weighed(finding) for finding in engine.verdicts.unsettled.get(self.node.name, [])]
        self.is_unsettled = any(finding.is_serious for finding in self._waiting)  # One more reading could confirm it.
        self.findings = [self._weighed(finding) for finding in engine.verdicts.findings]

    @property
    def compute(self) -> dict[str, HostPortState]:
        return {key: port for key, port in self.ports.items() if port.role == "compute"}

    def _weighed(self, finding: Finding) -> Finding:
        """Lowers a finding that should not keep a job off this node."""
        if (role := finding.facts.role) not in (None, "compute"):
            severity = finding.severity if finding.facts.vanished else "info"
            return replace(remarked(finding, f"a {role} port"), severity=severity)
        is_long_gap = self.gap_seconds > window_seconds(self._settings.check.thresholds)
        if KINDS[finding.kind].is_counted and is_long_gap and finding.severity == "critical":
            return at_most_warning(finding, "it may be long over")
        return finding

    def _is_training(self) -> bool:
        return any(port.expected.in_use and not port.is_up for port in self.ports.values())

    def _hold_unseen_faults(self) -> None:
        """Keeps each earlier fault whose end this check could not have seen."""
        ranks = {finding.id: SEVERITY_RANK[finding.severity] for finding in self.findings}
        for old in self._memory.faults:
            is_fading = ranks.get(old.id, -1) < SEVERITY_RANK[old.severity]
            if is_fading and row_of(old.kind).check and unseen.hides(old, self.node, self.report, self.uncounted):
                self._faults = [old, *(finding for finding in self._faults if finding.id != old.id)]
                self.held.add(old.id)
                others = (finding for finding in self.findings if finding.id != old.id)
                self.findings = [remarked(old, "as last seen; its end cannot be read"), *others]


def _closed_up(readings: Sequence[Report], longest_seconds: float) -> list[Report]:
    """Returns the readings with the earlier ones moved up in time, so that no gap is longer than that."""
    moved = [readings[-1]]
    for later, earlier in pairwise(reversed(readings)):
        seconds, first = min(age_seconds(earlier, later), longest_seconds), moved[0]
        times = {"time": first.time - seconds, "monotonic_seconds": (first.monotonic_seconds or 0.0) - seconds}
        moved.insert(0, replace(earlier, **times))
    return moved


def _stretched(limits: Thresholds, gap_seconds: float) -> Thresholds:
    """Returns thresholds for checks that are far apart. Over a longer time it takes as many more events to fail.

    The window for errors spans two gaps, since the rules ask whether errors and discards go on.
    """
    errors = max(2 * gap_seconds // 60 * 60 / limits.error_window_seconds, 1)
    flaps = max(gap_seconds // 60 * 60 / limits.flap_window_seconds, 1)
    return replace(
        limits,
        error_window_seconds=limits.error_window_seconds * errors,
        link_errors=round(limits.link_errors * errors),
        nvlink_errors=round(limits.nvlink_errors * errors),
        flap_window_seconds=limits.flap_window_seconds * flaps,
        flaps=round(limits.flaps * flaps),
    )
