"""Keeps the readings around each serious finding on disk, so that it can be replayed or sent to a vendor later."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from netmon.collector import recorder_choice as choice
from netmon.collector import recorder_files as files
from netmon.collector.known_switches import known_switches
from netmon.collector.recent import Accepted, RecentReports
from netmon.collector.saver import Saver
from netmon.collector.worker import Worker, WorkerError
from netmon.engine.engine import Engine
from netmon.model.health import Finding
from netmon.model.kinds import row_of
from netmon.model.silence import covering
from netmon.storage.kept import KeptFinding, KeptRecordings
from netmon.storage.recording import is_skewed
from netmon.topology.routes import Routes

log = logging.getLogger(__name__)
_BEFORE_SECONDS, _AFTER_SECONDS = 300.0, 120.0
_JOINING_SECONDS = 300.0  # Findings that open later than this after the first no longer make the recording longer.
_WRITE_SECONDS = 5.0
_STOP_SECONDS = 2.0
_MAX_FINDINGS = 1000
_MAX_UNWRITTEN_BYTES = 512 << 20


@dataclass
class _Take:
    """A recording that is being made."""

    name: str
    began_at: float
    since: float  # Earlier reports are left out.
    nodes: set[str] | None  # None stands for all. Sweeps are always kept.
    context: dict[str, Any]
    unwritten_files: dict[str, bytes]
    ends_at: float = 0.0
    first_at: float = math.inf  # This is the time of its earliest report.
    findings: list[KeptFinding] = field(default_factory=list)
    known_nodes: list[tuple[bytes, float]] = field(default_factory=list)
    has_new_context: bool = True
    unwritten_routes: Routes | None = None
    unwritten: list[Accepted] = field(default_factory=list)
    unwritten_bytes: int = 0
    written_at: float = -math.inf
    has_failed: bool = False  # It still runs its time, or a storm would start one recording after another.


class Recorder:
    def __init__(
        self,
        engine: Engine,
        saver: Saver,
        recent: RecentReports,
        worker: Worker,
        clock: Callable[[], float],
        max_bytes: float,
    ) -> None:
        """Make it once the engine has its findings from before a restart, which have had their recordings."""
        self._engine, self._saver, self._recent, self._worker, self._clock = engine, saver, recent, worker, clock
        self.kept = KeptRecordings(saver.store.path.with_name("recordings"), max_bytes)
        self._met = {_key(finding) for finding in engine.findings if choice.deserves_recording(finding)}
        self._latest_at = 0.0  # A report that shows a finding may be dated a little ahead of the collector's clock.
        self._take: _Take | None = None
        self._writing: asyncio.Task[None] | None = None

    def note(self, report: Accepted) -> None:
        report_time, seen_at, host = report.report_time, report.seen_at, report.host
        if report_time > self._latest_at and not is_skewed(report_time, seen_at):
            self._latest_at = report_time
        take = self._take
        if take and seen_at >= take.since and (take.nodes is None or host is None or host in take.nodes):
            self._add(take, [report])

    def _add(self, take: _Take, entries: Sequence[Accepted]) -> None:
        if entries and not take.has_failed:
            take.unwritten += entries
            take.unwritten_bytes += sum(len(entry.body) for entry in entries)
            take.first_at = min(take.first_at, *(entry.seen_at for entry in entries))
            if take.unwritten_bytes > _MAX_UNWRITTEN_BYTES:
                self._fail(take, "the disk cannot keep up with the reports")

    def notice(self) -> None:
        """Runs after each conclusion, and starts or joins a recording for the findings that are new."""
        if not self.kept.max_recording_bytes:
            return
        findings, now = self._engine.findings, self._clock()
        still_open = {finding.id: finding for finding in findings}
        self._met = {key for key in self._met if key[0] in still_open and still_open[key[0]].kind == key[1]}
        new = [finding for finding in findings if _key(finding) not in self._met and choice.deserves_recording(finding)]
        if self._take and now >= self._take.ends_at:
            return  # They start the next one, as soon as this one is written.
        self._met.update(map(_key, new))
        silences = self._engine.silences_at(now)
        if new := [finding for finding in new if not (silences and covering(silences, finding))][:_MAX_FINDINGS]:
            self._join(new, now)
        if take := self._take:
            take.findings = [self._followed(take, kept, still_open.get(kept.id)) for kept in take.findings]

    def _join(self, findings: Sequence[Finding], now: float) -> None:
        state, is_first = self._engine.state, self._take is None
        take = self._take = self._take or self._begin(min(finding.since for finding in findings), now)
        take.ends_at = min(now, take.began_at + _JOINING_SECONDS) + _AFTER_SECONDS
        until = max(now, self._latest_at)
        before = set() if is_first else set(take.nodes or ())
        for finding in findings[: _MAX_FINDINGS - len(take.findings)]:
            if take.nodes is not None and not choice.add_nodes(take.nodes, finding):
                continue
            name = f"{take.name}-{len(take.findings) + 1}"
            take.findings.append(KeptFinding(name=name, id=finding.id, seen_at=finding.seen_until, replay_until=until))
        if take.nodes is not None:
            choice.add_nodes_of_jobs(take.nodes, findings, state)
        added = set(state.nodes if is_first else ()) if take.nodes is None else take.nodes - before
        if added or is_first:
            take.known_nodes += [(state.hosts.remember(n), n.seen_at) for n in map(state.nodes.get, sorted(added)) if n]
            take.has_new_context = True
            # Reports shrink to a fifth or less, so those from before leave room for those to come.
            max_bytes = min(2 * self.kept.max_recording_bytes, _MAX_UNWRITTEN_BYTES / 2)
            self._add(take, self._recent.latest({*added, None} if is_first else added, take.since, max_bytes))
        if any(row_of(finding.kind).scope == "job" for finding in findings):
            hung = {record.id: record for record in (*take.context.get("hung_jobs", ()), *state.jobs.hung_records())}
            take.context, take.has_new_context = take.context | {"hung_jobs": list(hung.values())}, True
        if is_first:
            take.unwritten_routes = choice.routes_for(state, findings, take.nodes or ())
            # A replay could not see the end of an older finding on a node that is left out.
            take.context["findings"] = [f for f in self._engine.findings if added.issuperset(f.nodes)]

    def _begin(self, since: float, now: float) -> _Take:
        """Notes the topologies as they are now, before a repair changes them."""
        state = self._engine.state
        context = {"lost_cables": state.lost_cables, "silences": self._engine.silences_at(now)}
        setting = files.setting_files(state.limits, self._saver.topologies)
        return _Take(self.kept.new_name(now), now, since - _BEFORE_SECONDS, choice.first_nodes(state), context, setting)

    def _followed(self, take: _Take, kept: KeptFinding, finding: Finding | None) -> KeptFinding:
        """Moves the end of a finding's replay to its worst moment, or later if too few reports came before that."""
        if finding is None or not finding.is_serious or finding.since > kept.seen_at:
            return kept
        limits = self._engine.state.limits
        settled_at = min(take.first_at + limits.load_window_seconds + limits.congestion_seconds, finding.seen_until)
        until = max(self._engine.ledger.worst_at(finding.id), settled_at)
        return replace(kept, replay_until=until) if until > kept.replay_until else kept

    def tick(self) -> None:
        take, now = self._take, self._clock()
        if take and not self._writing and now >= min(take.written_at + _WRITE_SECONDS, take.ends_at):
            self._start_writing(take)

    def _start_writing(self, take: _Take) -> asyncio.Task[None]:
        self._writing = asyncio.create_task(self._write(take))
        return self._writing

    async def flush(self, most_seconds: float) -> None:
        """Writes what has come so far, and waits for that long at most."""
        until = time.monotonic() + most_seconds
        if self._writing:
            await asyncio.wait([self._writing], timeout=most_seconds)
        if writing := self._writing or (self._take and self._start_writing(self._take)):
            await asyncio.wait([writing], timeout=max(until - time.monotonic(), 0))

    async def stop(self) -> None:
        await self.flush(_STOP_SECONDS)
        if self._writing:
            self._writing.cancel()

    async def _write(self, take: _Take) -> None:
        take.written_at = self._clock()
        try:
            if not take.has_failed and take.first_at < math.inf:
                await self._write_reports(take)
                await self._write_routes(take)
        except OSError as error:
            self._fail(take, error.strerror or str(error))
        finally:
            self._writing = None
            if take.written_at >= take.ends_at:
                self._take = None

    async def _write_reports(self, take: _Take) -> None:
        if "switches" not in take.context:
            switches = await known_switches(self._engine.state)
            take.context["switches"] = list(map(msgspec.Raw, switches))
        entries, own, findings = take.unwritten, take.unwritten_files, list(take.findings)
        nodes = list(take.known_nodes) if take.has_new_context else None
        take.unwritten, take.unwritten_bytes, take.unwritten_files, take.has_new_context = [], 0, {}, False

        def write() -> None:
            context = {} if nodes is None else files.context_file(take.context, nodes)
            self.kept.write(take.name, own | context, files.report_lines(entries), findings)

        await asyncio.to_thread(write)

    async def _write_routes(self, take: _Take) -> None:
        """Without its routes a recording is still of use, so it goes on if they do not fit."""
        routes, take.unwritten_routes = take.unwritten_routes, None
        try:
            if routes:
                packed = await self._worker.run(files.routes_file, routes)
                await asyncio.to_thread(self.kept.write, take.name, packed, b"", self.kept.indexes[take.name].findings)
        except (OSError, WorkerError) as error:
            log.warning("the recording %s has no routes: %s", take.name, error)

    def _fail(self, take: _Take, reason: str) -> None:
        log.warning("nothing more is kept in the recording %s: %s", take.name, reason)
        take.has_failed, take.unwritten, take.unwritten_bytes = True, [], 0


def _key(finding: Finding) -> tuple[str, str, str]:
    return finding.id, finding.kind, finding.severity
