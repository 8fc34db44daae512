"""Plays a day to the real collector, without its HTTP, and to the real check. It writes down all that they say."""

from __future__ import annotations

import asyncio
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import msgspec

from netmon.collector import service
from netmon.collector.settings import CollectorSettings
from netmon.engine.engine import Engine
from netmon.engine.health import health_of, nodes_of_job
from netmon.formats.routes import parse_routes
from netmon.formats.topology import parse_topology
from netmon.model.health import Episode, Finding, Health
from netmon.model.report import Report
from netmon.model.silence import SilenceRequest
from netmon.storage.store import Store
from netmon_agent.check import memory
from netmon_agent.check.judgement import Judgement, window_seconds
from netmon_agent.settings import AgentSettings
from tests.days.hardware import EPOCH, Hardware
from tests.days.script import NEVER, SWEEPER, AgentStart, Script, Span, during

CHECK_SECONDS = 75
# At night nothing happens, and senders report ever more rarely, until the status is healthy or every window has passed.
_NIGHT_PACES_SECONDS = (20, 45, 70, 100, 200, 400, 100, 100, 100, 100, 100)
_SYMBOL_WINDOW_PACES_SECONDS = (3100, 3100, 200, 200, 100, 100)
_SWEEP_OFFSET_SECONDS = 0.5
_MEMORY_FOLDER = "/dev/shm" if Path("/dev/shm").is_dir() else None


class Reading(NamedTuple):
    time: float
    arrival: float
    reports: list[Report]


class Check(NamedTuple):
    time: float
    node: int
    report: Report
    findings: list[Finding]


class Restart(NamedTuple):
    """The answer to one question after a restart, and those of a collector that never stopped, from the stop on."""

    time: float
    question: str
    after: Health
    unbroken: list[Health]


@dataclass
class Log:
    readings: dict[int, list[Reading]] = field(
        default_factory=lambda: defaultdict(list)
    )  # These reached the collector.
    answers: list[tuple[float, Health]] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    restarts: list[Restart] = field(default_factory=list)
    history: list[Episode] = field(default_factory=list)


class _InlineWorker:
    """Does a worker process's jobs in this process, since starting one takes longer than a whole day."""

    is_down = False

    def __init__(self, purpose, *_):
        self.purpose = purpose

    async def run(self, job, *arguments, **options):
        return job(*arguments, **options)

    async def stream(self, job, *arguments, **options):
        for part in job(*arguments, **options):
            yield part

    async def stop(self):
        pass


class _Checker:
    """Runs the check on one node as `netmon-agent check` does. Its second look is the agent's next reading."""

    def __init__(self, folder: Path, first_at: float) -> None:
        self._folder, self._due_at, self._settings = folder, first_at, AgentSettings()
        self._first_look: memory.Memory | None = None

    def look(self, time: float, report: Report) -> list[Finding] | None:
        if time < self._due_at:
            return None
        path, kept = self._folder / f"{report.node}.json", self._first_look
        is_first = not kept or kept.readings[-1].agent_id != report.agent_id
        if is_first:
            kept = memory.load(path, self._settings)
            memory.keep_comparable(kept, report, window_seconds(self._settings.check.thresholds))
        kept.readings.append(report)
        seen = Judgement(kept, self._settings)
        self._first_look = kept if is_first and seen.is_unsettled else None
        if self._first_look:
            return None
        self._due_at = time + CHECK_SECONDS
        seen.note_in(kept)
        memory.save(path, kept)
        return seen.findings


class _Unbroken:
    """The engine of a collector that was stopped. It goes on getting reports, to show what it would have said."""

    def __init__(self, engine: Engine, backlogs: dict[int, list[Report]]) -> None:
        self.engine = engine
        self.backlogs = defaultdict(list, {node: list(reports) for node, reports in backlogs.items()})
        self.sent_cabling: object = None
        self.answers: dict[str, list[Health]] = defaultdict(list)

    def take(self, reports: list[Report], now: float) -> None:
        for report in reports:
            self.engine.ingest(_aged(report, now), EPOCH + now)


def _aged(report: Report, now: float) -> Report:
    return msgspec.structs.replace(report, age_seconds=max(EPOCH + now - report.time, 0.0))


class _Player:
    def __init__(self, script: Script, folder: Path) -> None:
        self.script, self.folder, self.hardware, self.log = script, folder, Hardware(script), Log()
        self.now = 0.0
        self.collector: service.Collector | None = None
        self.backlogs: dict[int, list[Report]] = defaultdict(list)
        self.checkers = {node: _Checker(folder, time) for node, time in script.checked_nodes.items()}
        self.sent_cabling: object = None
        self.unsent_silences = list(script.silences)
        self.unbroken: _Unbroken | None = None

    def _day(self) -> Iterator[tuple[float, Callable]]:
        script = self.script
        for phase in set(script.agent_phases):
            nodes = [node for node, own in enumerate(script.agent_phases) if own == phase]
            for time in range(phase + 1, int(script.seconds), script.agent_seconds):
                yield time, partial(self._read_nodes, nodes, script.agent_seconds)
        if pace := script.sweep_seconds:
            for time in range(script.sweep_phase + 1, int(script.seconds), pace):
                yield time + _SWEEP_OFFSET_SECONDS, partial(self._sweep, pace)
        yield from ((time, partial(self._clear, links)) for time, links in script.clears if time < script.seconds)
        yield from ((start.time, partial(self._start_agent, start)) for start in script.agent_starts)
        yield from ((span.start, self._send_silences) for span in script.silences)
        for span in script.outages:
            yield from ((span.start, partial(self._interrupt, span.what)), (span.end, self._start))

    async def play(self) -> Log:
        try:
            await self._start()
            for time, action in sorted(self._day(), key=lambda entry: entry[0]):
                self.now = time
                await action()
            await self._night()
            self.log.history = await self.collector.history(0.0, 10_000)
        finally:
            if self.collector:
                await self._stop()
        return self.log

    async def _night(self) -> None:
        script, fault = self.script, self.script.fault
        paces = _NIGHT_PACES_SECONDS + (_SYMBOL_WINDOW_PACES_SECONDS if fault and "errors" in fault.kind else ())
        paces = paces[:3] if fault and fault.end == NEVER else paces
        for time, pace in zip(accumulate(paces, initial=script.seconds), paces, strict=False):
            self.now = time
            await self._read_nodes(list(range(script.fabric.shape.nodes)), pace, may_ask=not script.sweep_seconds)
            if script.sweep_seconds:
                self.now += _SWEEP_OFFSET_SECONDS
                await self._sweep(pace)
            health = self.log.answers[-1][1]
            own = (finding for finding in health.findings if finding.kind != "counter_saturated")
            # A fault that only a backlog showed is held open for a while, without being in any answer.
            is_held = any(finding.is_serious for finding in self.collector.engine.ledger.findings)
            if health.status == "healthy" and not (is_held or any(f.links or f.facts.silence for f in own)):
                return

    async def _start(self) -> None:
        with mock.patch.object(service, "Worker", _InlineWorker):
            self.collector = service.Collector(CollectorSettings(), Store(self.folder), lambda: EPOCH + self.now)
        await self._send_silences()
        await self._ask()

    async def _stop(self) -> None:
        collector, self.collector = self.collector, None
        try:
            await collector.stop()
        finally:
            collector.saver.store.close()

    async def _interrupt(self, is_killed: bool) -> None:
        await self._ask()
        if is_killed:  # The store keeps what the last tick wrote, and nothing that stopping would add.
            self.collector.saver.save_soon(EPOCH + self.now)
            await asyncio.sleep(0)
            await self.collector.saver.save()
            self.collector.saver.store.write = lambda *_, **__: None
        self.unbroken = _Unbroken(self.collector.engine, self.backlogs)
        self.unbroken.sent_cabling = self.sent_cabling
        self._ask_unbroken()
        await self._stop()

    async def _clear(self, links: list[int]) -> None:
        self.hardware.clear(self.now, links)

    async def _start_agent(self, start: AgentStart) -> None:
        self.hardware.start_agent(start)
        self.backlogs.pop(start.node, None)
        if self.unbroken:
            self.unbroken.backlogs.pop(start.node, None)

    async def _send_silences(self) -> None:
        """A silence for work that begins during the collector's outage is set as soon as that ends."""
        while self.collector and self.unsent_silences and self.unsent_silences[0].start <= self.now:
            _, end, switch = self.unsent_silences.pop(0)
            request = SilenceRequest(switches=[self.script.fabric.switches[switch]], seconds=end - self.now)
            await self.collector.silences.add(request)
            if self.unbroken:
                self.unbroken.engine.silences = list(self.collector.engine.silences)

    async def _read_nodes(self, nodes: list[int], pace_seconds: float, may_ask: bool = True) -> None:
        if self.script.topology == "pushed":
            await self._send_cabling()
        for node, report in self.hardware.read_nodes(self.now, nodes, pace_seconds).items():
            # slurmd is stopped before the network is, so no check runs while a node shuts down.
            reboots = (h for h in self.script.happenings if h.kind == "reboot" and h.nodes == (node,))
            is_stopping = any(self.now - report.monotonic_seconds < h.start <= self.now for h in reboots)
            if node in self.checkers and self.now < self.script.seconds and not is_stopping:
                findings = self.checkers[node].look(self.now, report)
                self.log.checks += [] if findings is None else [Check(self.now, node, report, findings)]
            is_connected = node not in during(self.script.cut_off, self.now)
            self.backlogs[node].append(report)
            for waiting in self.backlogs.pop(node) if is_connected and self.collector else ():
                await self._deliver(node, [waiting])
            if self.unbroken:
                self.unbroken.backlogs[node].append(report)
                self.unbroken.take(self.unbroken.backlogs.pop(node) if is_connected else [], self.now)
        if may_ask:
            await self._ask()

    async def _sweep(self, pace_seconds: float) -> None:
        reports = self.hardware.sweep(self.now, pace_seconds)
        if SWEEPER not in during(self.script.cut_off, self.now):  # The sweeper keeps no backlog.
            if self.script.topology == "swept":
                await self._send_cabling()
            if self.collector:
                await self._deliver(SWEEPER, reports)
            if self.unbroken:
                self.unbroken.take(reports, self.now)
        await self._ask()

    async def _send_cabling(self) -> None:
        cabling, has_routes = self.hardware.cabling(), self.script.topology == "swept"
        if self.collector and cabling != self.sent_cabling:
            self.sent_cabling, (topology, routes) = cabling, self.hardware.topology_and_routes()
            await self.collector.set_topology([topology.encode()], None)
            if has_routes:
                await self.collector.add_routes([routes.encode()])
        if self.unbroken and cabling != self.unbroken.sent_cabling:
            self.unbroken.sent_cabling, (topology, routes) = cabling, self.hardware.topology_and_routes()
            self.unbroken.engine.set_topology(parse_topology(topology))
            if has_routes:
                self.unbroken.engine.add_routes(parse_routes(routes))

    async def _deliver(self, sender: int, reports: list[Report]) -> None:
        self.log.readings[sender].append(Reading(reports[-1].time - EPOCH, self.now, reports))
        for report in reports:
            await self.collector.take_report(_aged(report, self.now), msgspec.json.encode(report))

    async def _ask(self) -> None:
        if self.collector:
            self.log.answers.append((self.now, await self.collector.health()))
        if self.unbroken:
            self._ask_unbroken()
            if self.collector and self._all_are_back(self.script.outages[0]):
                for question, after in self._answers(self.collector.engine).items():
                    self.log.restarts.append(Restart(self.now, question, after, self.unbroken.answers[question]))
                self.unbroken = None

    def _ask_unbroken(self) -> None:
        self.unbroken.engine.assess(EPOCH + self.now)
        for question, health in self._answers(self.unbroken.engine).items():
            self.unbroken.answers[question].append(health)

    def _all_are_back(self, outage: Span) -> bool:
        """True once each sender has reported again, or has had the time to be missed."""
        return all(
            (self.log.readings[sender] and self.log.readings[sender][-1].arrival > outage.end)
            or self.now > outage.end + max(30, 3 * self.script.pace_seconds(sender))
            for sender in self.script.senders
        )

    def _answers(self, engine: Engine) -> dict[str, Health]:
        """Asks about the fabric, about each node that keeps its name, and about each job that ran at the stop."""
        script, now, outage = self.script, EPOCH + self.now, self.script.outages[0]
        renamed = {start.node for start in script.agent_starts if start.name}
        answers = {"the fabric": health_of(engine, now)}
        for node, name in enumerate(script.fabric.nodes):
            if node not in renamed:
                answers[name] = health_of(engine, now, [name])
        for job in during(script.jobs, outage.start):
            answers[f"job {job.name}"] = health_of(engine, now, nodes_of_job(engine, job.name))
        return answers


def play(script: Script) -> Log:
    with tempfile.TemporaryDirectory(prefix="netmon-day-", dir=_MEMORY_FOLDER) as folder:
        return asyncio.run(_Player(script, Path(folder)).play())
