"""The one pipeline. The collector, `check`, the Slurm hook, `watch` and `replay` all put their reports through it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import partial

import numpy as np

from netmon.engine.cable_readings import apply_cables
from netmon.engine.intake import Intake, SweepPart
from netmon.engine.job_watch import JobWatch
from netmon.engine.ledger import Ledger
from netmon.engine.probe_results import ProbeResults
from netmon.engine.topologies import Cabling, Filing, file_topology
from netmon.engine.tracing import Trace, fabrics_that_wait, trace
from netmon.engine.verdicts import Verdicts
from netmon.model.health import SEVERITY_RANK, Finding
from netmon.model.kinds import row_of
from netmon.model.report import DEFAULT_FABRIC, Report
from netmon.model.roster import Context, Sweeper
from netmon.model.silence import Silence
from netmon.model.thresholds import Thresholds
from netmon.rules.jobs.live import judge_case
from netmon.rules.merges.scene import Scene
from netmon.rules.registry import rules
from netmon.state.clock import Stamp
from netmon.state.expectations import Requirements
from netmon.state.fabric import Fabric
from netmon.state.nodes import Node
from netmon.state.readings import SweptPorts
from netmon.state.state import State
from netmon.topology.graph import Topology
from netmon.topology.routes import Routes

_OUTDATED_PER_STEP = 256
_RENAMES_AT_ONCE = 32


class Engine:
    """`ingest` queues a report, `step` applies queued reports and judges them, and `conclude` updates the findings.

    `assess` does all that is left to do, tracing included. The collector calls the parts itself, so that it can answer
    requests between them and leave the tracing to a worker.
    """

    def __init__(self, limits: Thresholds, started_at: float = 0.0, requirements: Requirements | None = None) -> None:
        self.state = State(limits, started_at, requirements)
        self.intake, self.verdicts = Intake(self.state), Verdicts(self.state)
        self.ledger, self.probes = Ledger(self.state), ProbeResults(limits)
        self.jobs = JobWatch(self.state)
        self.findings: list[Finding] = []  # These are as of the last conclusion, worst first.
        self.silences: list[Silence] = []
        self.traces: dict[str, Trace] = {}
        self.simulated = False
        self.revision = 0  # It rises with everything that could change what a trace finds.
        self.stall_began_at = 0.0  # This is the last time that a calm port began to stall.
        self._cabling_findings: dict[str, list[Finding]] = {}
        self._unconcluded: dict[Hashable, Stamp] = {}  # This has each sender's first reading since the last conclusion.

    def ingest(self, report: Report, arrival: float, swept: list[SweptPorts] | None = None) -> Stamp | None:
        """Returns None for a repeat. Raises InputError for a report that cannot be taken.

        `swept` stands for the report's switch ports, where another process has packed them.
        """
        while self.intake.is_full:
            self.step(arrival)
        stamp = self.intake.take(report, arrival, swept)
        while self.intake.adapter_sweeps:
            self._apply_adapters(self.intake.adapter_sweeps.pop(), arrival)
        self.simulated |= bool(stamp) and report.simulated
        return stamp

    def step(self, now: float) -> bool:
        """Does a few milliseconds of the work that waits. Returns False if there was none."""
        verdicts, state = self.verdicts, self.state
        if self.intake.sweeps:
            self._apply_sweep(self.intake.next_sweep(), now)
        elif reports := self.intake.next_round():
            self._keep_up(((report.node, report.stamp) for report in reports), now)
            done = state.hosts.apply(reports, state.place, now)
            self._excuse_links_to_dead_switches([node for node in done.restarted if node.is_starting])
            self.stall_began_at = now if done.ports.began_to_stall else self.stall_began_at
            verdicts.judge_round(done)
            state.jobs.apply(done, state.hosts.columns)
        elif self.intake.cables:  # They come after the ports that they belong to.
            apply_cables(state, self.intake.next_cables())
        elif verdicts.outdated_rows or verdicts.outdated_nodes:
            verdicts.judge_cables(verdicts.outdated_rows[-_OUTDATED_PER_STEP:])
            del verdicts.outdated_rows[-_OUTDATED_PER_STEP:]
            for _ in range(min(len(verdicts.outdated_nodes), _OUTDATED_PER_STEP)):
                if node := state.nodes.get(verdicts.outdated_nodes.pop()):
                    verdicts.judge_node(node)
        else:
            return False
        self.revision += 1
        return True

    def _excuse_links_to_dead_switches(self, starting: list[Node]) -> None:
        """A link that was down before a boot has no time to train after it, unless its switch was at fault."""
        recent = self.ledger.recent.values() if starting else ()
        dead = {guid for finding in recent if finding.kind == "switch_down" for guid in finding.facts.switch_guids}
        for port in (port for node in starting for port in node.ports.values()) if dead else ():
            if (peer := self.state.fabric_of(port).peer_of(port)) and peer.guid in dead:
                port.columns.is_starting[port.row] = True

    def _keep_up(self, readings: Iterable[tuple[Hashable, Stamp]], now: float) -> None:
        """Concludes before a sender's readings move on, so that a fault within a backlog reaches the history."""
        stamps, known, least_seconds = dict(readings), self._unconcluded, self.state.limits.state_seconds
        if any(abs(stamps[sender].clock - known[sender].clock) >= least_seconds for sender in known.keys() & stamps):
            self.conclude(now)
        for sender, stamp in stamps.items():
            self._unconcluded.setdefault(sender, stamp)

    def _apply_sweep(self, parts: list[SweepPart], now: float) -> None:
        """The parts are all of one sweeper."""
        part = max(parts, key=lambda part: part.stamp.seen_at)
        state, switches, stamp = self.state, self.state.switches, part.stamp
        self._keep_up([(part.sweeper, stamp)], now)
        fabric = state.fabric(part.sweeper[1])
        applied = switches.apply([own.ports for own in parts], [own.stamp for own in parts], fabric.number)
        for own in parts:
            fabric.note_sweep(part.sweeper[0], own.stamp)
        ports, rows = switches.columns, applied.rows[switches.columns.fabric[applied.rows] == fabric.number]
        ports.due_seconds[applied.rows] = 0.0  # Those of another fabric are not due by this one's sweeps.
        ports.due_seconds[rows] = np.maximum(fabric.swept_seconds + (ports.stale_at[rows] - fabric.swept_at), 1e-3)
        self.stall_began_at = now if applied.began_to_stall else self.stall_began_at
        self.verdicts.judge_cables(self.verdicts.screen_cables(applied.rows))
        if not len(applied.rows):
            return
        for switch in switches.runs_of(applied.rows)[0]:
            if switch.swept_by and switch.swept_by != part.sweeper and switch.swept_by[0] == part.sweeper[0]:
                state.sweepers.pop(switch.swept_by, None)  # It is the same sweeper, and its fabric has a new name.
            switch.swept_by = part.sweeper
        known = state.sweepers.get(part.sweeper)
        # A one-off sweep by hand must not raise `node_stale` later.
        goes_on = part.has_pace or switches.columns.observed_seconds[applied.rows[0]] >= state.limits.stale_seconds
        if (goes_on or known) and stamp.seen_at >= (known.seen_at if known else 0.0):
            state.sweepers[part.sweeper] = Sweeper(*part.sweeper, stamp.seen_at, stamp.stale_at)

    def _apply_adapters(self, part: SweepPart, now: float) -> None:
        """An adapter's errors are its cable's, which is judged from the switch."""
        adapters, fabric = self.state.adapters, self.state.fabric(part.sweeper[1])
        applied = adapters.apply([part.ports], [part.stamp], fabric.number)
        self.stall_began_at = now if applied.began_to_stall else self.stall_began_at
        peers = (fabric.peer(adapters.end_of(row)) for row in applied.rows[adapters.columns.has_events[applied.rows]])
        self.verdicts.outdated_rows += (port.row for peer in peers if peer and (port := fabric.switches.port(peer)))
        self.revision += 1

    def cabling(self) -> dict[str, Cabling]:
        return {name: (f.topology, list(f.lost_ends.values())) for name, f in self.state.fabrics.items()}

    def set_topology(self, topology: Topology, fabric: str | None = None) -> None:
        self.take_filing(file_topology(topology, fabric, self.cabling()))

    def take_filing(self, filing: Filing) -> None:
        state = self.state
        fabric = state.fabric(filing.fabric)
        for name in filing.renamed:
            if name in state.fabrics:
                fabric.subnet = max(fabric.subnet, state.fabrics[name].subnet, key=lambda own: own.seen_at)
                state.dissolve(state.fabrics[name], fabric)
                self._cabling_findings.pop(name, None)
        state.set_topology(fabric, filing.topology, filing.lost)
        self._cabling_findings[fabric.name] = list(map(fabric.claim, filing.findings))
        self.verdicts.note_new_cabling()
        self.revision += 1

    def add_routes(self, routes: Routes) -> None:
        self.state.routes.update(routes)
        self.revision += 1

    def restore(self, context: Context) -> None:
        """Takes over what was learnt before. Call it after the topologies are set."""
        self.state.restore(context)
        self.ledger.restore(context.findings, self.state.started_at)
        self.silences += context.silences

    def forget(self, name: str, keeps_cables: bool = False) -> bool:
        """Drops a node, sweeper, switch or fabric, with what was learnt of it. One that still reports comes back."""
        is_known = self.intake.forget(name) | self.state.forget(name, keeps_cables)
        self.verdicts.drop(name, partial(_is_about, name))
        self.probes.forget(name)
        self.revision += 1
        self._cabling_findings.pop(name, None)
        self.traces.pop(name, None)
        for finding in self.ledger.findings:
            if _is_about(name, finding):
                self.ledger.close(finding.id)
        for own, (findings, began_at) in self.traces.items():
            self.traces[own] = Trace([f for f in findings if not _is_about(name, f)], began_at)
        return is_known

    def silences_at(self, now: float) -> list[Silence]:
        return [silence for silence in self.silences if silence.until > now]

    def fabrics_to_trace(self, now: float) -> list[Fabric]:
        """Returns the fabrics in which ports wait. Each of the others gets an empty trace at once."""
        waiting = fabrics_that_wait(self.state, now)
        self.traces = {
            name: self.traces.get(name, Trace([], now)) if fabric in waiting else Trace([], now)
            for name, fabric in self.state.fabrics.items()
        }
        return waiting

    def assess(self, now: float) -> None:
        while self.step(now):
            pass
        for fabric in self.fabrics_to_trace(now):
            self.traces[fabric.name] = trace(self.state, fabric, now)
        self.jobs.follow(now)
        while self.jobs.cases:
            job, case = self.jobs.cases.popitem()
            self.jobs.take(job, case, judge_case(case))
        self.conclude(now)

    def conclude(self, now: float) -> None:
        state, limits = self.state, self.state.limits
        self._unconcluded = {}
        for node in [node for node in state.nodes.values() if node.seen_at < now - limits.forget_seconds]:
            if now - state.started_at > limits.stale_seconds:
                self.forget(node.name)
        heirs = state.hosts.heirs()
        for old in [old for old, new in heirs.items() if _has_left(state, old, new, now)][:_RENAMES_AT_ONCE]:
            self.ledger.rename(old, heirs.pop(old))
            self.forget(old, keeps_cables=True)
        self.jobs.follow(now)
        found: dict[str, Finding] = {}
        for finding in self.verdicts.findings:  # A host's cable may be judged from both of its ends.
            other = found.setdefault(finding.id, finding)
            if other is not finding:
                found[finding.id] = max(other, finding, key=_weight)
        # Until the old name is stale, two nodes may only share their GUIDs. A fault that both show is given once.
        for finding_id in self.ledger.ids_under_new_names(heirs):
            found.pop(finding_id, None)
        seen = [*found.values(), *(finding for own in self._cabling_findings.values() for finding in own)]
        seen += (finding for own in self.traces.values() for finding in own.findings)
        seen += (finding for rule in rules().cluster for finding in rule(state, now))
        pending = [finding for own in self.verdicts.unsettled.values() for finding in own if finding.id not in found]
        scene = Scene(state, now, pending, self.ledger.recent, self.ledger.opened_at)
        merged = _groups_still_faulty(self.findings, found.values())
        for merge in rules().merges:
            merged.update((finding.id, finding.kind) for finding in seen)
            seen = merge(scene, seen)
        self.ledger.update([*seen, *self.probes.findings(seen, now)], merged | scene.taken, now, self._traced_at)
        self.findings = self.ledger.findings
        self.verdicts.drop_stale_cables(now)  # This comes last, so that a fault within a backlog reaches the history.

    def _traced_at(self, finding: Finding) -> float:
        own = self.traces.get(finding.fabric or DEFAULT_FABRIC) or self.traces.get(DEFAULT_FABRIC)
        return own.began_at if own else 0.0


def _has_left(state: State, old: str, new: str, now: float) -> bool:
    """After a restart of the collector, a boot under the new name makes it needless to wait for the old one."""
    has_booted = new in state.nodes and state.nodes[new].is_starting
    return state.is_silent(old, now) or (has_booted and state.nodes[old].stale_at <= now)


def _groups_still_faulty(open_findings: Iterable[Finding], cables: Iterable[Finding]) -> set[tuple[str, str]]:
    """Returns the findings whose several links all still have their fault. One that ends has a new cause."""
    groups = [f for f in open_findings if len(f.links) > 1 and row_of(f.kind).scope == "link"]
    faulty = {(cable.kind, link) for cable in cables if cable.is_serious for link in cable.links} if groups else set()
    return {(own.id, own.kind) for own in groups if all((own.kind, link) in faulty for link in own.links)}


def _is_about(name: str, finding: Finding) -> bool:
    sides = [side for link in finding.links for side in (link.from_end, link.to_end) if side]
    names = {finding.fabric, *(side.switch for side in sides), *(side.guid for side in sides)}
    if finding.switches:
        return name in (finding.fabric, *finding.facts.switch_guids) or finding.switches == [name]
    return name in names or [name] == (finding.nodes or finding.affected)


def _weight(finding: Finding) -> tuple[bool, int, int]:
    """Ranks two findings of one cable. Its state says more than its errors do."""
    return finding.kind not in ("link_errors", "packet_loss"), SEVERITY_RANK[finding.severity], finding.facts.events
