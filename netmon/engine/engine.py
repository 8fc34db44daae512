"""Reports, topology and probe results in; open findings out. The collector, a replay and the scoring all use it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from netmon.base.errors import InputError
from netmon.engine.ledger import Ledger
from netmon.engine.probe_results import ProbeResults
from netmon.model.health import Finding
from netmon.model.links import guid_or_text
from netmon.model.probe import ProbeStatus
from netmon.model.report import Report
from netmon.model.silence import Silence
from netmon.model.steps import finish
from netmon.model.thresholds import Thresholds
from netmon.rules.congestion.findings import Congestion, trace_congestion, with_congestion
from netmon.rules.fabric.cabling import cabling_findings
from netmon.rules.links import expectations as host_links
from netmon.rules.links.cable import Expectation, is_slow
from netmon.rules.links.host_links import node_findings
from netmon.rules.links.switch_links import switch_link_findings
from netmon.rules.node import blind_spots
from netmon.state import roster
from netmon.state.clock import SenderClock, Stamp
from netmon.state.fabric import Fabric
from netmon.state.intake import apply_report, apply_sweep, check_room, note_traffic
from netmon.state.peers import Peers
from netmon.state.tracks import NodeTrack
from netmon.state.twins import Twins
from netmon.topology.graph import End, Topology

MAX_NODES = 20_000
MAX_SWITCH_PORTS = 1_000_000
_MISSED_REPORTS = 3
_REJUDGED_PER_PASS = 128
_SLOWEST_SWEEP_SECONDS = 30.0  # UFM's pace, assumed of a sweeper that does not state its own
_FULL_COUNTER_CHECK_SECONDS = 60.0


@dataclass
class _Verdict:
    """What was worked out for one node. Most of it changes only with the node's make-up."""

    expected: dict[str, Expectation] = field(default_factory=dict)
    full_counters: list[str] = field(default_factory=list)
    checked_at_seconds: float = -_FULL_COUNTER_CHECK_SECONDS
    findings: list[Finding] = field(default_factory=list)


class Monitor:
    def __init__(self, limits: Thresholds, started_at: float = 0.0) -> None:
        self.limits, self.started_at = limits, started_at
        self.fabric = Fabric()
        self.ledger = Ledger(self.fabric, limits)
        self.probes = ProbeResults(limits)
        self.findings: list[Finding] = []  # as of the last assessment, worst first
        self.fresh_switch_ports = 0  # likewise
        self.trace_age_seconds = 0.0  # likewise
        self.silences: list[Silence] = []
        self.simulated = False
        self.changed_nodes: set[str] = set()  # for the store to take
        self.backlog_seconds = 0.0  # the most that one sender has reported since the last assessment
        self._clocks: dict[tuple[str, bool], SenderClock] = {}
        self._verdicts: dict[str, _Verdict] = {}
        self.peers = Peers()
        self._outdated: set[str] = set()  # nodes whose peers, or whose links' far ends, have changed
        self._twins = Twins(limits.stale_seconds)
        self.awaited_sweepers: set[str] = set()  # known from before a restart, and not heard since
        self.sweepers: roster.Sweepers = {}  # those that are expected to go on: seen at, stale at
        self._backlogs: dict[tuple[str, bool], float] = {}
        self._cabling: list[Finding] = []

    def ingest(self, report: Report, arrival: float) -> Stamp | None:
        """None for a repeat. Raises InputError for a report that cannot be taken."""
        is_host = report.is_from_host
        key = (report.node, is_host)
        if key not in self._clocks:
            is_new = report.node not in self.fabric.nodes  # the roster's own always have room
            if is_new and max(len(self._clocks), len(self.fabric.nodes)) >= MAX_NODES:
                raise InputError(f"this collector already has {MAX_NODES} nodes")
            self._clocks[key] = SenderClock(self.limits.stale_seconds)
        clock = self._clocks[key]
        if is_host:
            self._twins.note(report, arrival)
            check_room(self.fabric.nodes.get(report.node), report)
        self._check_switch_room(report)
        stamp = clock.stamp(report, arrival)
        if stamp is None:
            return None
        self.simulated |= report.simulated
        self._backlogs[key] = backlog = self._backlogs.get(key, 0.0) + clock.gap_seconds
        self.backlog_seconds = max(self.backlog_seconds, backlog)
        if is_host:
            self._take_host(report, stamp, report.interval_seconds or min(clock.gap_seconds, _SLOWEST_SWEEP_SECONDS))
        if report.switch_ports:
            self._take_sweep(report, stamp)
        return stamp

    def _check_switch_room(self, report: Report) -> None:
        """At the limit, the ports that are known go on being taken."""
        known = self.fabric.switch_ports
        if len(known) + len(report.switch_ports) > MAX_SWITCH_PORTS:
            new = {end for port in report.switch_ports if (end := (guid_or_text(port.guid), port.port)) not in known}
            if len(known) + len(new) > MAX_SWITCH_PORTS:
                raise InputError(f"this collector has room for {MAX_SWITCH_PORTS} switch ports")

    def _stale_at(self, stamp: Stamp, interval_seconds: float) -> float:
        return stamp.seen_at + max(self.limits.stale_seconds, _MISSED_REPORTS * interval_seconds)

    def _take_host(self, report: Report, stamp: Stamp, interval_seconds: float) -> None:
        node = self.fabric.nodes.get(report.node) or self.fabric.nodes.setdefault(report.node, NodeTrack(report.node))
        changed = apply_report(node, report, stamp, self._stale_at(stamp, interval_seconds), self.limits)
        if changed is None:
            return
        if changed:
            self.changed_nodes.add(node.name)
            self.fabric.join(node)
            if self.peers.update(node):
                self._outdated.update(self.fabric.nodes)
        if changed or node.name in self._outdated:
            self._expect(node)
        note_traffic(self.fabric, node, self.limits)
        self._judge(node)

    def _expect(self, node: NodeTrack) -> None:
        self._outdated.discard(node.name)
        node.revision += 1
        usual = self.peers.usual(node.name)
        for key, role in host_links.roles_of(node, usual).items():
            node.ports[key].role = role
        self._verdicts.setdefault(node.name, _Verdict()).expected = host_links.expectations(node, usual)

    def _judge(self, node: NodeTrack) -> None:
        verdict = self._verdicts[node.name]
        if node.observed_seconds - verdict.checked_at_seconds >= _FULL_COUNTER_CHECK_SECONDS and any(
            "symbol_error" in track.port.counters or "link_downed" in track.port.counters
            for track in node.ports.values()
        ):
            verdict.full_counters = blind_spots.full_fault_counters(node)
            verdict.checked_at_seconds = node.observed_seconds
        verdict.findings = node_findings(self.fabric, node, verdict.expected, verdict.full_counters, self.limits)

    def _take_sweep(self, report: Report, stamp: Stamp) -> None:
        stale_at = self._stale_at(stamp, report.interval_seconds or _SLOWEST_SWEEP_SECONDS)
        if (report.interval_seconds or self._has_swept_on(report)) and stamp.seen_at > self.sweepers.get(
            report.node, (0.0, 0.0)
        )[0]:
            self.sweepers[report.node] = (stamp.seen_at, stale_at)
        self.awaited_sweepers.discard(report.node)
        apply_sweep(self.fabric, report, stamp, stale_at, self.limits)

    def _has_swept_on(self, report: Report) -> bool:
        """A single sweep by hand is not missed afterwards."""
        first = report.switch_ports[0]
        track = self.fabric.switch_ports.get(End(guid_or_text(first.guid), first.port))
        return track is not None and len(track.intervals) > 0 and track.observed_seconds >= self.limits.stale_seconds

    def set_topology(self, topology: Topology) -> None:
        fabric = self.fabric
        fabric.set_topology(topology)
        self._cabling = cabling_findings(topology)
        self._outdated.update(fabric.nodes)

    def restore(
        self, nodes: Iterable[roster.KnownNode], lost: roster.LostCables, probes: Iterable[ProbeStatus]
    ) -> None:
        for known in nodes:
            node = self.fabric.nodes[known.name] = roster.recall(known)
            self.fabric.join(node)
            self.peers.update(node)
            self._expect(node)
        self.fabric.lost_ends.update((entry.end, entry) for entry in lost)
        for status in probes:
            self.probes.add(status)

    def restore_sweepers(self, sweepers: roster.Sweepers) -> None:
        """After the ledger. Each has its usual time to report again, unless it was overdue already."""
        for name, (seen_at, stale_at) in sweepers.items():
            if not self.ledger.is_open(blind_spots.stale(name, seen_at, stale_at, sweeper=True).id):
                stale_at += self.started_at - seen_at
                self.awaited_sweepers.add(name)
            self.sweepers[name] = (seen_at, stale_at)

    def forget(self, name: str, now: float) -> bool:
        """Drops a node, a sweeper or a switch's ports, with what was learnt of them. Any that reports comes back."""
        fabric = self.fabric
        ends = [end for end in fabric.switch_ports if name in (end.guid, fabric.link_end(end).switch)]
        for end in ends:
            del fabric.switch_ports[end]
            fabric.unquiet_ports.pop(end, None)
            fabric.top_gbps.pop(end.guid, None)
            fabric.switches_seen.pop(end.guid, None)
        gone = {end for end, lost in fabric.lost_ends.items() if name in (lost.name.node, lost.name.switch, end.guid)}
        for end in gone | {fabric.lost_ends[end].peer for end in gone}:
            fabric.lost_ends.pop(end, None)
            if track := fabric.switch_ports.get(end):
                track.best_gbps = 0.0  # so that it counts as never cabled
        node = fabric.nodes.pop(name, None)
        if node:
            fabric.unjoin(node)
            fabric.unquiet_nodes.pop(name, None)
            self._outdated.discard(name)
            self.peers.remove(name)
            self._verdicts.pop(name, None)
            self.changed_nodes.add(name)
        known = [self._clocks.pop((name, is_host), None) for is_host in (True, False)]
        known_sweeper = self.sweepers.pop(name, None)
        self.awaited_sweepers.discard(name)
        self._twins.forget(name)
        self.probes.forget(name)
        for finding in self.ledger.findings:
            switches = {side.switch for link in finding.links for side in (link.from_end, link.to_end) if side}
            if name in switches or [name] in (finding.nodes, finding.affected):
                self.ledger.close(finding.id, now)
        return bool(node or ends or gone or known_sweeper or any(known))

    def silences_at(self, now: float) -> list[Silence]:
        return [silence for silence in self.silences if silence.until > now]

    def is_settled(self, node: NodeTrack) -> bool:
        """False while a node that has just been met shows a fault that has yet to persist."""
        if node.observed_seconds >= self.limits.state_seconds:
            return True
        expected = self._verdicts[node.name].expected
        return not any(
            is_slow(track, expected[key]) if track.is_up else expected[key].in_use for key, track in node.ports.items()
        )

    def assess(self, now: float, congestion: Congestion | None = None) -> None:
        """Traces the congestion too, unless the caller has."""
        if now - self.started_at > self.limits.stale_seconds:
            for name in [n for n, node in self.fabric.nodes.items() if now - node.seen_at > self.limits.forget_seconds]:
                self.forget(name, now)
        for name in list(self._outdated)[:_REJUDGED_PER_PASS]:  # the rest at their next report
            self._expect(node := self.fabric.nodes[name])
            if node.report:
                self._judge(node)
        found = {finding.id: finding for verdict in self._verdicts.values() for finding in verdict.findings}
        for finding in switch_link_findings(self.fabric, self.limits, now):
            if finding.id not in found or found[finding.id].kind == "link_errors":
                found[finding.id] = finding
        congestion = congestion or finish(trace_congestion(self.fabric, self.limits, now))
        seen = with_congestion(self.fabric, list(found.values()), congestion)
        seen += [*self._cabling, *self.probes.findings(seen, now), *self._overdue(now), *self._twins.findings(now)]
        self.ledger.update(map(self._with_jobs, blind_spots.merged(seen)), now, congestion.traced_at)
        self.findings, self.trace_age_seconds = self.ledger.findings, now - congestion.traced_at
        self.fresh_switch_ports = len([1 for track in self.fabric.switch_ports.values() if track.stale_at > now])
        self._backlogs, self.backlog_seconds = {}, 0.0

    def _overdue(self, now: float) -> Iterator[Finding]:
        # After a restart every node is overdue, through no fault of its own.
        starting = now - self.started_at < self.limits.stale_seconds
        for node in self.fabric.nodes.values():
            if node.stale_at <= now:
                finding = blind_spots.stale(node.name, node.seen_at, now)
                if not (starting and node.report is None) or self.ledger.is_open(finding.id):
                    yield finding
        self.awaited_sweepers = {name for name in self.awaited_sweepers if self.sweepers[name][1] > now}
        for name, (seen_at, stale_at) in self.sweepers.items():
            if stale_at <= now < seen_at + self.limits.forget_seconds:
                yield blind_spots.stale(name, seen_at, now, sweeper=True)
        yield from blind_spots.silent_switches(self.fabric, self.limits, now)

    def _with_jobs(self, finding: Finding) -> Finding:
        if finding.severity == "info":
            return finding
        reports = (node.report for name in finding.affected if (node := self.fabric.nodes.get(name)))
        jobs = sorted({job for report in reports if report for job in report.jobs})
        return replace(finding, jobs=jobs) if jobs else finding
