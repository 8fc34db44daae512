"""The collector without its HTTP: it feeds the engine, has workers do what is slow, and keeps the store up to date.

The engine is used only from the event loop's one thread, so it needs no lock.
"""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from netmon.collector import backlog, outages, uploads
from netmon.collector.job_judge import JobJudge
from netmon.collector.live_engine import LiveEngine
from netmon.collector.probes import Probes
from netmon.collector.recent import Accepted, RecentReports
from netmon.collector.recorder import Recorder
from netmon.collector.saver import Saver
from netmon.collector.settings import CollectorSettings
from netmon.collector.silences import Silences
from netmon.collector.steady_clock import SteadyClock, since_boot
from netmon.collector.tracer import Tracer
from netmon.collector.traffic_log import TrafficLog
from netmon.collector.worker import Worker
from netmon.engine.health import health_of
from netmon.engine.topologies import Filing
from netmon.model.health import Episode, Health
from netmon.model.probe import ReportReply
from netmon.model.report import Report
from netmon.state.clock import Stamp
from netmon.state.readings import SweptPorts
from netmon.storage.store import Store, by_key

if TYPE_CHECKING:  # It needs an optional package.
    from netmon.collector.kubernetes.cluster import Cluster

log = logging.getLogger(__name__)
_TICK_SECONDS = 0.5
_LONGEST_TICK_SECONDS = 1.0  # Reports that keep coming, as a backlog does, must not put off tracing and saving.
_TURN_SECONDS = 0.02  # Applying reports lets other requests in this often.
_SMALL_NODES, _SMALL_SWITCH_PORTS = 64, 2048
_KEPT_SECONDS = 2.0  # A large cluster's health document is kept for this long, unless a finding opens or closes.
_TRACE_WAIT_SECONDS = 5.0
_UNTRACED_SECONDS = 15.0
_FREEZE_SECONDS = 10.0
_HELD_UP_SECONDS = 5.0  # The requests that queued up during a freeze are read within this time.


class Collector:
    def __init__(self, settings: CollectorSettings, store: Store, clock: Callable[[], float] | None = None) -> None:
        self.settings, self.clock = settings, clock or SteadyClock()
        self.engine = LiveEngine(settings.thresholds, started_at=self.clock())
        self.recent = RecentReports(settings.recent_megabytes * 1e6)
        self.report_counts: Counter[str] = Counter(accepted=0, repeated=0, refused=0)
        # With a worker of its own, tracing never waits behind a scrape or an upload.
        self.workers = [
            Worker("tracing congestion", self._forget_health),
            Worker("uploads and scrapes", self._forget_health),
            Worker("large reports", self._forget_health),  # It starts only when it is first needed.
        ]
        self.chores, self.decoder = self.workers[1:]
        self.saver = Saver(store, self.engine, settings.history_days * 86400)
        self.tracer = Tracer(self.engine, self.clock, self.workers[0], self._conclude)
        self.traffic = TrafficLog(self.engine.state)
        self.job_judge = JobJudge(self.engine.jobs)
        self.probes = Probes(self.engine, self.saver, self.chores, self.clock, self.settle)
        self.silences = Silences(self.engine, self.saver, self.clock, self._forget_health)
        replayer = Worker("backlogs", self._forget_health, backlog.JOB_SECONDS)  # The status does not depend on it.
        spool_bytes = settings.backlog_megabytes * 1e6
        self.backlog = backlog.Backlog(self.engine, self.saver, self.recent, replayer, self.clock, spool_bytes)
        self.kubernetes: Cluster | None = None
        self.conclusion_seconds = 0.0
        self.input_trouble: str | None = None  # This and the next are about a Prometheus that it follows.
        self.input_gaps: list[str] = []
        self._health: Health | None = None
        self._has_crashed = False  # The last round of diagnosis failed, so the findings may be out of date.
        self._gist: object = None
        self._uploading = asyncio.Lock()
        self._untraced: dict[tuple[str, bool], float] = {}  # This has each sender's clock when it was last traced.
        self._ran_at: float | None = None  # This counts from the boot, and is None until the ticks begin.
        self.saver.restore()
        self.probes.restore()
        self.engine.conclude(self.clock())
        kept_bytes = settings.recordings_megabytes * 1e6
        self.recorder = Recorder(self.engine, self.saver, self.recent, self.chores, self.clock, kept_bytes)

    @property
    def is_small(self) -> bool:
        """True if judging everything takes a few milliseconds, so that each answer can have a judgement of its own."""
        state = self.engine.state
        return len(state.nodes) <= _SMALL_NODES and len(state.switches.table) <= _SMALL_SWITCH_PORTS

    async def keep_working(self) -> None:
        self._ran_at = since_boot()
        if self.kubernetes:
            self.kubernetes.start()
        while True:
            try:
                await self.tick()
                if self._has_crashed:
                    self._has_crashed, self._health = False, None
            except Exception:
                log.exception("a round of diagnosis failed, which is a bug")
                self._has_crashed, self._health = True, None
            await asyncio.sleep(_TICK_SECONDS)

    def _notice_freeze(self) -> None:
        """Runs before anything is taken or judged, so that the senders are not blamed for the collector's own pause."""
        if self._ran_at is None:
            return
        before, self._ran_at = self._ran_at, since_boot()
        if (seconds := self._ran_at - before) >= _FREEZE_SECONDS:
            now = self.clock()
            log.warning("the collector did not run for %.0f s", seconds)
            self.saver.note_episodes(by_key([outages.outage("frozen", now - seconds, now)]))
            outages.await_senders(self.engine.state, now - seconds, now)
            self.engine.intake.held_up_until, self._health = now + _HELD_UP_SECONDS, None

    async def tick(self) -> None:
        self.probes.dispatch.expire(self.clock())
        await self.apply_reports(_LONGEST_TICK_SECONDS)
        self.tracer.start_if_due(self.engine.fabrics_to_trace(self.clock()))
        self._conclude()
        self.job_judge.start_if_due()
        self.backlog.tick()
        self.recorder.tick()
        self.traffic.sample_if_due(self.clock())
        self.saver.save_soon(self.clock())

    async def stop(self) -> None:
        if self.kubernetes:
            self.kubernetes.stop()
        self.probes.dispatch.cancel_all("the collector was stopped", self.clock())
        await self.probes.wait_for_conclusions()
        await self.apply_reports()
        await self.tracer.stop()
        await self.job_judge.stop()
        self._conclude()
        await self.backlog.stop()
        await self.saver.stop(self.clock())
        await self.recorder.stop()
        for worker in self.workers:
            await worker.stop()

    async def apply_reports(self, most_seconds: float = math.inf) -> None:
        self._notice_freeze()
        self.engine.intake.sweeps_may_wait = not self.is_small
        began_at = turn_began_at = time.monotonic()
        while turn_began_at - began_at < most_seconds and self.engine.step(self.clock()):
            if time.monotonic() - turn_began_at > _TURN_SECONDS:
                await asyncio.sleep(0.001)  # A sleep of 0 would let each waiting request take only one step.
                self._notice_freeze()
                turn_began_at = time.monotonic()

    async def settle(self) -> None:
        """Brings the findings up to date with every report that has been taken, congestion included."""
        await self.apply_reports()
        self._untraced = {}
        await self.tracer.bring_up_to_date(self.engine.fabrics_to_trace(self.clock()), _TRACE_WAIT_SECONDS)
        self._conclude()

    def _conclude(self) -> None:
        self._notice_freeze()
        started = time.monotonic()
        self.engine.conclude(self.clock())
        self.conclusion_seconds = time.monotonic() - started
        self.recorder.notice()
        gist = [(f.id, f.kind, f.severity) for f in self.engine.findings], self._trouble(), self.saver.error
        if self._health and (self.is_small or gist != self._gist or self.clock() > self._health.as_of + _KEPT_SECONDS):
            self._health = None
        self._gist = gist

    def _forget_health(self) -> None:
        self._health = None

    def queue_report(self, report: Report, body: bytes, swept: list[SweptPorts] | None = None) -> Stamp | None:
        """Returns None for a repeat. Raises InputError for a report that cannot be taken."""
        self._notice_freeze()
        now = self.clock()
        if self.kubernetes and report.is_from_host:
            body = self.kubernetes.add_jobs(report, body, now)
        if stamp := self.engine.ingest(report, now, swept):
            self.backlog.note(body, stamp, now)
            host = None if report.switch_ports or not report.is_from_host else report.node
            accepted = Accepted(body, report.time, stamp.seen_at, host)
            self.recent.add(accepted, now)
            self.recorder.note(accepted)
        self.report_counts["accepted" if stamp else "repeated"] += 1
        return stamp

    async def take_report(self, report: Report, body: bytes, swept: list[SweptPorts] | None = None) -> None:
        """Queues a report, and then does what must not wait for the next tick."""
        stamp = self.queue_report(report, body, swept)
        await self._apply_sweeps()
        if stamp and self.is_small and stamp.stale_at > self.clock():
            traced_clock = self._untraced.setdefault((report.node, report.is_from_host), stamp.clock)
            if abs(stamp.clock - traced_clock) >= _UNTRACED_SECONDS:
                await self.settle()  # A simulation may run faster than the ticks, and its reports are never late.

    def reply_to(self, nodes: Iterable[str], reply: ReportReply) -> ReportReply:
        """Adds what these nodes' agents are to do."""
        asked = self.engine.state.jobs.roll_call_nodes
        for node in nodes:
            reply.work += self.probes.dispatch.offer(node, self.clock())
            if node in asked:
                asked.remove(node)
                reply.wants_roll_call = True
        return reply

    def note_adapters_with_agents(self, report: Report, reply: ReportReply) -> ReportReply:
        if report.adapter_ports and (guids := self.engine.intake.split_adapters(report, self.clock())[0]):
            reply.adapters_with_agents = [*(reply.adapters_with_agents or ()), *guids]
        return reply

    async def _apply_sweeps(self) -> None:
        intake = self.engine.intake
        while intake.has_sweeps_due and self.engine.step(self.clock()) and intake.has_sweeps_due:
            await asyncio.sleep(0.001)

    @property
    def kept_health(self) -> Health | None:
        """The health document that a large cluster's collector would give now, if it need not make a new one."""
        return self._health

    async def health(self, nodes: Sequence[str] | None = None, fabric: str | None = None) -> Health:
        if self.is_small:
            await self.settle()
        if nodes is not None or fabric is not None:
            return self._judge_health(nodes, fabric)
        self._health = self._health or self._judge_health()
        return self._health

    def _judge_health(self, nodes: Sequence[str] | None = None, fabric: str | None = None) -> Health:
        health = health_of(self.engine, self.clock(), nodes, fabric, self._trouble())
        health.blind_spots += self.input_gaps
        if warning := self.saver.warning:
            health.blind_spots = [warning, *health.blind_spots]
        if self.kubernetes:
            health.blind_spots = [*self.kubernetes.warnings, *health.blind_spots]
        return health

    def _trouble(self) -> str | None:
        if down := [worker.purpose for worker in self.workers if worker.is_down]:
            return f"The collector's worker process for {' and for '.join(down)} has stopped, and is being restarted"
        if self._has_crashed:
            return "The collector's diagnosis has crashed; its log says where"
        if self.tracer.error:
            return f"The collector could not look for congestion: {self.tracer.error}"
        return self.input_trouble

    async def update_history(self) -> None:
        """Brings the history up to date with the reports that have been taken, for someone who is about to read it."""
        if self.is_small:
            await self.settle()
        await self.backlog.bring_up_to_date()

    async def history(self, since: float, limit: int) -> list[Episode]:
        await self.update_history()
        return await self.saver.history(since, limit)

    async def set_topology(self, body: Sequence[bytes], fabric: str | None) -> Filing:
        async with self._uploading:  # Each is compared with the one before it.
            filing, packed = await self.chores.run(uploads.read_topology, body, fabric, self.engine.cabling())
            await self.apply_reports()
            self.engine.take_filing(filing)
        if filing.remark:
            log.warning("%s", filing.remark)
        for name in filing.renamed:
            self.saver.note_topology(name, None)
        self.saver.note_topology(filing.fabric, packed)
        self.saver.note_lost_cables()
        await self.saver.save()
        return filing

    async def add_routes(self, body: Sequence[bytes]) -> int:
        """Returns how many switches' tables the text held."""
        batches = [batch async for batch in self.chores.stream(uploads.read_routes, body)]
        for batch in batches:
            self.engine.add_routes(batch)
            self.saver.note_routes(set(batch.tables))
        await self.saver.save()
        return sum(map(len, batches))

    async def forget(self, name: str) -> bool:
        self.engine.state.check_unique_switch(name, "give the GUID of the one that you mean")
        await self.saver.save_or_raise(f"{name} was not forgotten")
        await self.apply_reports()
        state = self.engine.state
        routed = set(state.routes.tables) if name in state.fabrics else set()
        is_known = self.engine.forget(name)
        self.saver.note_routes(routed - state.routes.tables.keys())
        if name in self.saver.topologies:
            self.saver.note_topology(name, None)
        self.saver.note_lost_cables()
        self._conclude()
        await self.saver.save_or_raise(f"a restart would bring {name} back")
        return is_known
