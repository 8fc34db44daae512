"""Compares what netmon said during a day with the day's script. It goes by the documented promises."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

from netmon.model.health import SEVERITY_RANK, Episode, Finding, Health, LinkEnd
from netmon.sim.fabric import NO_SWITCH, switch_guid
from tests.days.evidence import CONGESTION, COUNTED, evidence_of, is_rebooting, named_at, started_at
from tests.days.hardware import EPOCH, pci_address
from tests.days.play import Check, Log
from tests.days.script import NEVER, SWEEPER, Happening, Script, during

TRAFFIC = ("congestion", "slow_receiver", "incast", "route_imbalance", "oversubscription")
_SWITCHES = ("dead_leaf", "dead_spine", "spine_repair", "silenced_switch")
# These are the kinds of finding that each happening may raise. Any other happening may raise nothing serious.
_KINDS = {
    "reboot": ("node_stale", "link_down"),
    "partition": ("node_stale", "coverage_lost"),
    "single_bounce": ("link_flapping",),
    "down": ("link_down",),
    "vanished_adapter": ("link_down",),
    "narrow": ("link_degraded",),
    "flapping": ("link_flapping",),
    "discards": ("packet_loss",),
    "throttled_gpu": ("gpu_throttled",),
    **dict.fromkeys(("errors", "errors_that_stick", "slow_errors"), ("link_errors",)),
    **dict.fromkeys(_SWITCHES, ("switch_down",)),
    **dict.fromkeys(CONGESTION, TRAFFIC),
}
_UNNAMED_SWITCH_KINDS = ("switch_down", "link_down", "coverage_lost", "node_stale")
_HOLDS_A_NODE = ("down", "narrow", "vanished_adapter", "dead_leaf", "errors_that_stick")
_SLOWS_TRAFFIC = ("down", "narrow", "flapping", "single_bounce", *_SWITCHES)
_LONGEST_PACE_SECONDS = 30
_SHUTDOWN_SECONDS = 30
_ROUNDING_SECONDS = 0.5


class Violation(NamedTuple):
    rule: str
    time: float
    text: str


def brief(finding: Finding) -> str:
    return f"{finding.severity} {finding.kind} since {finding.since - EPOCH:.0f} s: {finding.summary}"


def _gist(health: Health) -> set[tuple]:
    return {(f.id, f.kind, f.severity, round(f.since)) for f in health.findings if f.is_serious}


class _Checker:
    def __init__(self, script: Script, log: Log) -> None:
        self.script, self.log, fabric = script, log, script.fabric
        self.causes = [happening for happening in script.happenings if happening.kind in _KINDS]
        self.evidence = {cause: evidence_of(script, log, cause) for cause in self.causes if cause.kind != "partition"}
        self.named_at = {
            cause: NEVER if script.topology == "none" else named_at(script, log, cause)
            for cause in self.causes
            if cause.switch is not None
        }
        self.caught = set(filter(self._is_caught_down, self.causes))
        self.senders = {name: node for node, name in enumerate(fabric.nodes)} | {"sweeper": SWEEPER}
        self.senders |= {start.name: start.node for start in script.agent_starts if start.name}
        self.cables: dict[tuple, set[int]] = {}  # A host port's name stands for each adapter that ever had it.
        for link, switch in enumerate(fabric.tail.tolist()):
            if switch != NO_SWITCH:
                self.cables[f"{switch_guid(switch):#018x}", fabric.port[link]] = {link & ~1}
        links = {pci_address(adapter): 2 * adapter for adapter in range(fabric.adapters)}
        for node, readings in log.readings.items():
            ports = [port for reading in readings for port in reading.reports[0].ports]
            # An adapter that has vanished goes by its GUID while another has its name.
            ports = {(device, port.pci_address) for port in ports for device in (port.device, port.guid)}
            for device, address in ports:
                self.cables.setdefault((node, device), set()).add(links.get(address))

    def _cables_at(self, end: LinkEnd) -> set[int]:
        return self.cables.get((self.senders.get(end.node), end.device) if end.node else (end.guid, end.port), set())

    def _is_about(self, finding: Finding, cause: Happening) -> bool:
        if cause.switch is not None and finding.switches:
            names = self.script.fabric.switches[cause.switch], f"{switch_guid(cause.switch):#018x}"
            return len(finding.switches) == 1 and finding.switches[0] in names
        if cause.links and finding.links and finding.kind != "congestion":
            ends = [end for link in finding.links for end in (link.from_end, link.to_end) if end]
            return any(link & ~1 in self._cables_at(end) for end in ends for link in cause.links)
        senders = {self.senders.get(name) for name in finding.nodes or finding.affected} or {SWEEPER}
        return not senders.isdisjoint(cause.nodes or [SWEEPER])

    def _is_unnamed(self, cause: Happening, now: float | None) -> bool:
        """True while only the cables of a dead switch are known. `now` is None for the history, which has hindsight."""
        known_at = self.named_at.get(cause, -NEVER)
        return known_at == NEVER if now is None else now < known_at

    def _kinds(self, cause: Happening, now: float | None) -> tuple[str, ...]:
        if self._is_unnamed(cause, now):
            return _UNNAMED_SWITCH_KINDS
        return _KINDS[cause.kind] + ("link_down",) * (cause in self.caught)

    def _is_caught_down(self, cause: Happening) -> bool:
        """True if a slow sweep, or two readings in a row, found a bouncing link down."""
        if cause.kind not in ("flapping", "single_bounce", "narrow"):
            return False
        # The switch's end of a host's link is judged by itself without a topology, and while the agent is silent.
        is_reported = set(cause.nodes).difference(during(self.script.cut_off, cause.start))
        is_swept = self.script.sweep_seconds and (self.script.topology == "none" or not is_reported)
        for sender in [*cause.nodes, *([SWEEPER] if is_swept else [])]:
            is_down = [[cause.links[0] & ~1] in during(self.script.down, r.time) for r in self.log.readings[sender]]
            is_slow = self.script.pace_seconds(sender) == _LONGEST_PACE_SECONDS
            if any(is_down if is_slow else map(all, pairwise(is_down))):
                return True
        return False

    def _is_from_an_unseen_cause(self, finding: Finding, now: float) -> bool:
        """True for congestion behind a lost uplink that no sweep has shown yet, or that no topology places."""
        return finding.kind in TRAFFIC and any(
            cause.start <= now
            and finding.since - EPOCH <= cause.end + _LONGEST_PACE_SECONDS
            and (self.script.topology == "none" or now < self.evidence[cause].shown_at)
            for cause in self.causes
            if cause.links and not cause.nodes and cause.kind in _SLOWS_TRAFFIC
        )

    def _may_be_a_shutdown(self, finding: Finding, now: float) -> bool:
        """True for the first warning on a node that lost all its links with its leaf. A shutdown begins alike."""
        fault, pace_seconds = self.script.fault, self.script.agent_seconds
        return (
            fault is not None
            and (fault.kind, finding.kind, finding.severity) == ("dead_leaf", "link_down", "warning")
            and len(finding.links) == self.script.fabric.shape.rails
            and self._is_about(finding, fault)
            and fault.start <= now <= fault.start + _SHUTDOWN_SECONDS + 2 * pace_seconds
        )

    def _looks_like_a_failure(self, cause: Happening, now: float, is_history: bool) -> bool:
        """True for a one-link node that shuts down, until its agent is stale. A dead cable looks the same."""
        stale_at = cause.start + _SHUTDOWN_SECONDS + max(30, 3 * self.script.agent_seconds) + self.script.agent_seconds
        for start, end, _ in self.script.outages:  # A collector that restarts waits anew.
            stale_at = max(stale_at, end + 30 + self.script.agent_seconds) if start < stale_at else stale_at
        return cause.kind == "reboot" and self.script.fabric.shape.rails == 1 and now <= stale_at and not is_history

    def _most_findings(self, cause: Happening, now: float | None) -> int:
        """Without a topology, nothing says which ports are the ends of one cable."""
        if self._is_unnamed(cause, now):
            return len(cause.links) + 1
        return 1 + len(cause.links) * bool(self.script.sweep_seconds and self.script.topology == "none")

    def _worst(self, cause: Happening, is_history: bool) -> str:
        if cause.kind == "single_bounce" and cause not in self.caught:
            return "info"
        if cause.kind == "silenced_switch" and not is_history:
            return "info"
        is_on_a_node = cause.nodes and cause.kind not in ("reboot", "partition", "incast")
        return "critical" if is_on_a_node else "warning"

    def _last_noticed_at(self, cause: Happening) -> float:
        """Returns when every sender has delivered two readings from after the cause's end."""
        end = started_at(self.script, cause.nodes[0]) if cause.kind == "reboot" else cause.end
        senders = cause.nodes if cause.kind == "partition" else [*cause.nodes, SWEEPER]
        later = ([r.arrival for r in self.log.readings[s] if r.time > end] for s in senders if s in self.script.senders)
        return max((arrivals[1] if len(arrivals) > 1 else NEVER for arrivals in later), default=end)

    def _explains(self, cause: Happening, finding: Finding, now: float, is_history: bool) -> bool:
        if finding.kind not in self._kinds(cause, None if is_history else now) or now < cause.start:
            return False
        is_worse = SEVERITY_RANK[finding.severity] > SEVERITY_RANK[self._worst(cause, is_history)]
        if is_worse and not self._looks_like_a_failure(cause, now, is_history):
            return False
        # A silent sender's finding closes as soon as it reports. Others are held open for a while.
        claimed_at = now if finding.kind == "node_stale" and not is_history else finding.since - EPOCH
        return self._is_about(finding, cause) and claimed_at <= self._last_noticed_at(cause)

    def _account_for(self, findings: list[Finding], times: list[float], is_history: bool) -> Iterator[Violation]:
        """Each serious finding needs a cause, and no two may need the same one."""
        choices, place = {}, " in the history" if is_history else ""
        for number, (finding, time) in enumerate(zip(findings, times, strict=True)):
            if causes := [cause for cause in self.causes if self._explains(cause, finding, time, is_history)]:
                choices[number] = causes
            elif not self._is_from_an_unseen_cause(finding, time):
                rule = "false " + ("congestion" if finding.kind in TRAFFIC else finding.severity)
                yield Violation(rule + place, time, brief(finding))
        now = None if is_history or not times else times[0]
        for chosen in product(*choices.values()):
            # The history has a new row for a new kind, so an uplink that was caught down may have one for that.
            kinds = (findings[number].kind for number in choices)
            counts = Counter((c, is_history and c in self.caught and k) for c, k in zip(chosen, kinds, strict=True))
            crowded = [cause for (cause, _), count in counts.items() if count > self._most_findings(cause, now)]
            if not crowded:
                return
        shared = [number for number, causes in choices.items() if crowded[0] in causes]
        text = f"{self.script.describe(crowded[0])} has " + " AND ".join(brief(findings[n]) for n in shared)
        yield Violation("several rows" if is_history else "several findings", times[shared[0]], text)

    def answers(self) -> Iterator[Violation]:
        for now, health in self.log.answers:
            serious = [finding for finding in health.findings if finding.is_serious]
            if health.status == "critical" and not any(finding.severity == "critical" for finding in serious):
                yield Violation("false critical", now, health.summary)
            if not any(finding.kind == "switch_down" for finding in serious):
                serious = [finding for finding in serious if not self._may_be_a_shutdown(finding, now)]
            yield from self._account_for(serious, [now] * len(serious), is_history=False)
        now, health = self.log.answers[-1]
        if health.status != "healthy" and not (self.script.fault and self.script.fault.end == NEVER):
            yield Violation("not healthy at the end", now, f"{health.status}: {health.summary}")

    def faults(self) -> Iterator[Violation]:
        for cause in self.causes:
            if cause.kind in ("reboot", "partition"):
                continue
            evidence, name = self.evidence[cause], self.script.describe(cause)
            if evidence.due_at == NEVER:
                continue
            for now, health in self.log.answers if cause.is_planted or cause.kind == "spine_repair" else ():
                if evidence.due_at <= now < cause.end and health.status == "healthy":
                    yield Violation("false healthy", now, f"{name} was due at {evidence.due_at:.0f} s")
            rows = [row for row in self.log.history if self._explains(cause, row.finding, _end_of(row), True)]
            rows = [row for row in rows if row.finding.is_serious or cause.kind == "single_bounce"]
            if not rows:
                yield Violation("no row", evidence.due_at, name)
                continue
            # Where a cause may have several rows, each tells the part of it that one port showed.
            starts, ends = [row.finding.since - EPOCH for row in rows], list(map(_end_of, rows))
            until = (NEVER, NEVER) if cause.end == NEVER else evidence.until
            for rule, times, (earliest, latest) in (("start", starts, evidence.since), ("end", ends, until)):
                if not any(earliest - _ROUNDING_SECONDS <= time <= latest + _ROUNDING_SECONDS for time in times):
                    said = ", ".join(f"{time:.0f}" for time in times)
                    text = f"{name}: the history says {said} s, and {earliest:.0f} to {latest:.0f} s would be right"
                    yield Violation(f"wrong {rule}", cause.start, text)

    def history(self) -> Iterator[Violation]:
        rows = [row for row in self.log.history if row.finding.is_serious]
        yield from self._account_for([row.finding for row in rows], list(map(_end_of, rows)), is_history=True)
        for start, end, _ in self.script.outages:
            own = [row for row in self.log.history if row.finding.id == "coverage_lost:collector"]
            times = [(round(row.finding.since - EPOCH), round(_end_of(row))) for row in own]
            if len(own) != 1 or max(abs(times[0][0] - start), abs(times[0][1] - end)) > self.script.agent_seconds:
                yield Violation("wrong outage", start, f"it lasted until {end:.0f} s, and the history says {times}")

    def _may_drain(self, check: Check) -> list[Happening]:
        return [
            cause
            for cause in self.causes
            if check.node in cause.nodes and cause.kind not in CONGESTION and self._worst(cause, True) == "critical"
            # Errors and flaps count for as long as they are in their window.
            if cause.start <= check.time <= (NEVER if cause.kind in COUNTED else cause.end + 3)
        ]

    def checks(self) -> Iterator[Violation]:
        for check in self.log.checks:
            # A node that was drained for a dead link stays so through a boot, until the link is seen up.
            earlier = [c for c in self.log.checks if c.node == check.node and c.time < check.time][-1:]
            stays = any(map(_critical, earlier)) and is_rebooting(self.script, check.node, check.time, check.time)
            if (critical := _critical(check)) and not (stays or self._may_drain(check)):
                yield Violation("false drain", check.time, f"{check.report.node}: {critical[0].summary}")
        for node in self.script.checked_nodes:
            for earlier, check in pairwise(check for check in self.log.checks if check.node == node):
                lasting = [c for c in self._may_drain(earlier) if c.kind in _HOLDS_A_NODE and check.time < c.end]
                # The check's memory goes by the node's name, and its counters by the boot.
                remembers = earlier.report.node == check.report.node
                remembers &= not is_rebooting(self.script, node, earlier.time, check.time)
                if lasting and remembers and _critical(earlier) and not _critical(check):
                    yield Violation("false resume", check.time, self.script.describe(lasting[0]))

    def restarts(self) -> Iterator[Violation]:
        """The day goes on meanwhile, so each part of an answer may be as it was at any time since the stop."""
        for time, question, after, unbroken in self.log.restarts:
            end = self.script.outages[0].end
            lost = set.intersection(*map(_gist, unbroken)) - _gist(after)
            # Congestion that ended a minute ago may close at any reading.
            ended = {f.id for f in unbroken[-1].findings if f.kind in TRAFFIC and f.seen_until < EPOCH + time - 60}
            lost = {entry for entry in lost if entry[0] not in ended}
            known = {entry[:3] for health in unbroken for entry in _gist(health)}
            new = {entry for entry in _gist(after) if entry[:3] not in known}
            # The readings of a node that has not been heard since never reached this collector. It can only be missed.
            heard = {node for node, own in self.log.readings.items() if any(end < r.arrival <= time for r in own)}
            missed = {f"node_stale:{name}" for name, node in self.senders.items() if node not in heard}
            new = {entry for entry in new if entry[0] not in missed}
            # One sweep gives no rates, so congestion that began after the stop has no known root yet.
            jams = [any(entry[1] in TRAFFIC for entry in _gist(health)) for health in unbroken]
            new = {entry for entry in new if not (entry[1] == "congestion" and any(jams) and not jams[0])}
            # A link that is down at its node's first reading may have been down for all of the outage.
            is_unknown = after.status == "unknown" and "waiting to see whether it lasts" not in after.summary
            is_unknown &= f"node_stale:{question}" not in missed
            if lost or new or (is_unknown and "unknown" not in {health.status for health in unbroken}):
                text = f"{question} was {unbroken[0].status}, would be {unbroken[-1].status}, and is {after.status}"
                changes = [f"lost {entry[0]}" for entry in sorted(lost)] + [f"new {entry[0]}" for entry in sorted(new)]
                yield Violation("changed by a restart", time, f"{text}: {', '.join(changes) or after.summary}")


def _end_of(row: Episode) -> float:
    return NEVER if row.until is None else row.until - EPOCH


def _critical(check: Check) -> list[Finding]:
    return [finding for finding in check.findings if finding.severity == "critical"]


def violations(script: Script, log: Log) -> list[Violation]:
    """Returns the first violation of each rule."""
    checker, first = _Checker(script, log), {}
    for part in (checker.answers, checker.faults, checker.history, checker.checks, checker.restarts):
        for violation in part():
            first.setdefault(violation.rule, violation)
    return list(first.values())
