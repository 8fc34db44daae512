"""Keeps the reports around a backlog on disk, and has them judged again in order of time.

Each sender delivers its whole backlog in turn. Congestion and a dead switch show only in readings of the same moment.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from netmon.base.errors import NetmonError
from netmon.collector import hindsight
from netmon.collector.live_engine import LiveEngine
from netmon.collector.outages import own_episode
from netmon.collector.recent import RecentReports
from netmon.collector.saver import Saver
from netmon.collector.worker import Worker
from netmon.model.health import Episode
from netmon.state.clock import Stamp
from netmon.storage.spool import pack_blocks
from netmon.storage.store import EpisodeKey

log = logging.getLogger(__name__)
JOB_SECONDS = 3600.0
_QUIET_SECONDS = 40.0  # Agents try again after at most 30 s.
_LONGEST_PERIOD_SECONDS = 1800.0
_WRITE_BYTES, _MAX_UNWRITTEN_BYTES = 16 << 20, 512 << 20
_RESERVED_BYTES = 16 << 20  # The spool leaves this much of the disk to the database.
_MAX_EARLY_JUDGEMENTS = 3
_ANSWER_SECONDS = 8.0  # A client waits for 10 s.
_STOP_SECONDS = 4.0  # Docker kills after 10 s, and the store is saved last.
_MAX_ROWS = 100_000


@dataclass
class _Period:
    """It runs from a first late report until none has come for a while."""

    path: Path
    began_at: float
    since: float = math.inf  # These two are the times of the earliest and the latest reading that came late.
    until: float = -math.inf
    late_at: float = 0.0
    late_count: int = 0
    unwritten: list[tuple[float, bytes | msgspec.Raw]] = field(default_factory=list)
    unwritten_bytes: int = 0
    size_bytes: int = 0
    late_count_written: int = 0
    late_count_judged: int = 0
    judgements: int = 0
    problem: str | None = None  # This says why the spool takes no more.
    warning: EpisodeKey | None = None  # This row says that the period has not been judged in full.
    writing: asyncio.Lock = field(default_factory=asyncio.Lock)


class Backlog:
    def __init__(
        self,
        engine: LiveEngine,
        saver: Saver,
        recent: RecentReports,
        worker: Worker,
        clock: Callable[[], float],
        max_bytes: float,
    ) -> None:
        self._engine, self._saver, self._recent, self._worker, self._clock = engine, saver, recent, worker, clock
        self._max_bytes, self._count = max_bytes, 0
        self._period: _Period | None = None
        self._judging: asyncio.Task[None] | None = None
        self._writing: asyncio.Task[None] | None = None
        self._answer_by = 0.0
        for path in saver.store.path.parent.glob("backlog-*.spool"):  # A collector that was killed left it.
            _remove(path)

    def note(self, body: bytes, stamp: Stamp, now: float) -> None:
        """Takes each accepted report, before the recent reports do."""
        period, is_late = self._period, stamp.stale_at <= now
        if is_late:
            period = self._period = period or self._begin(now)
            period.since, period.until = min(period.since, stamp.seen_at), max(period.until, stamp.seen_at)
            period.late_at = self._engine.late_at = now
            period.late_count += 1
        if period and not period.problem:
            period.unwritten.append((stamp.seen_at, body))
            period.unwritten_bytes += len(body)
            if period.unwritten_bytes > _MAX_UNWRITTEN_BYTES:
                period.problem, period.unwritten = "the disk could not keep up with them", []

    def _begin(self, now: float) -> _Period:
        """Starts with what the other senders reported while these could not."""
        self._count += 1
        period, after = _Period(self._saver.store.path.with_name(f"backlog-{self._count}.spool"), now), 0
        while page := self._recent.page(after):
            period.unwritten += [(entry.seen_at, entry.report) for entry in page]
            after = page[-1].number
        return period

    def tick(self) -> None:
        if (period := self._period) is None:
            return
        now, is_eventful = self._clock(), self._engine.eventful_at >= period.began_at
        if is_eventful and period.late_count > period.late_count_judged:
            self._warn(period, period.problem or "their replay has not finished")
        is_over = now - period.late_at >= _QUIET_SECONDS or now - period.began_at >= _LONGEST_PERIOD_SECONDS
        if is_over and not (self._judging or self._writing):
            self._period = None
            if is_eventful:
                self._start(period)
            elif period.size_bytes or period.problem:
                asyncio.get_running_loop().run_in_executor(None, _remove, period.path)
        elif period.unwritten_bytes >= _WRITE_BYTES and not self._writing:
            self._writing = asyncio.create_task(self._write(period))
            self._writing.add_done_callback(lambda _: setattr(self, "_writing", None))

    async def bring_up_to_date(self, seconds: float = _ANSWER_SECONDS) -> None:
        """Judges what has come so far, for someone who asks for the history. It waits for that long at most."""
        until = time.monotonic() + seconds
        for _ in range(2):  # One that is running may have begun too early.
            period = self._period
            if period and not self._judging and self._is_unjudged(period) and period.judgements < _MAX_EARLY_JUDGEMENTS:
                self._start(period)
            if self._judging:
                await asyncio.wait([self._judging], timeout=max(min(self._answer_by, until) - time.monotonic(), 0))

    async def stop(self) -> None:
        if period := self._period:
            period.judgements = 0
            if self._is_unjudged(period):
                self._warn(period, "the collector stopped first")
        await self.bring_up_to_date(_STOP_SECONDS)
        for task in filter(None, (self._judging, self._writing)):
            task.cancel()
            await asyncio.wait([task])
        await self._worker.stop()
        if period:
            _remove(period.path)

    def _is_unjudged(self, period: _Period) -> bool:
        return self._engine.eventful_at >= period.began_at and period.late_count > period.late_count_judged

    def _warn(self, period: _Period, reason: str | None) -> None:
        """Keeps a row that says why the period is not judged in full, or with no reason deletes it."""
        rows: dict[EpisodeKey, Episode | None] = {period.warning: None} if period.warning else {}
        period.warning = None
        if reason:
            summary = f"Reports that came late were not judged in full, because {reason}"
            next_step = "Congestion in this time may be missing here, and a dead switch may be listed as its cables."
            row = own_episode("backlog", period.since, period.until, summary, next_step)
            period.warning = row.finding.id, row.finding.since
            rows[period.warning] = row
        self._saver.note_episodes(rows)

    async def _write(self, period: _Period) -> None:
        async with period.writing:
            entries, late_count = period.unwritten, period.late_count
            period.unwritten, period.unwritten_bytes = [], 0
            if period.problem:
                return
            try:
                period.size_bytes += await asyncio.to_thread(self._append, period, entries)
                period.late_count_written = late_count
            except OSError as error:
                period.problem = error.strerror or str(error)
                log.warning("a backlog cannot be judged in full, because %s", period.problem)

    def _append(self, period: _Period, entries: list[tuple[float, bytes | msgspec.Raw]]) -> int:
        blocks = pack_blocks((at, bytes(body)) for at, body in entries)
        if period.size_bytes + len(blocks) > self._max_bytes:
            raise OSError("they did not fit in backlog_megabytes")
        if shutil.disk_usage(period.path.parent).free < len(blocks) + _RESERVED_BYTES:
            raise OSError("the disk had no room for them")
        with period.path.open("ab") as file:
            return file.write(blocks)

    def _start(self, period: _Period) -> None:
        period.judgements += 1
        self._answer_by = time.monotonic() + _ANSWER_SECONDS
        self._judging = asyncio.create_task(self._judge(period))

    async def _judge(self, period: _Period) -> None:
        try:
            now, late_count = self._clock(), period.late_count
            await self._write(period)
            is_whole = period.late_count_written >= late_count
            if period.late_count_written:
                await self._revise(period, now)
            period.late_count_judged = late_count
            self._warn(period, None if is_whole else period.problem)
        except NetmonError as error:
            log.error("cannot judge a backlog: %s", error)
            self._warn(period, f"their replay failed: {error}")
        finally:
            if period is not self._period:
                await asyncio.to_thread(_remove, period.path)  # Deleting gigabytes takes seconds.
            await self._worker.stop()  # It holds a second copy of the cluster's state.
            self._judging = None

    async def _revise(self, period: _Period, now: float) -> None:
        engine, saver, state = self._engine, self._saver, self._engine.state
        limits, since, late_at = state.limits, period.since, period.late_at
        await saver.save()
        roster = [list((await saver.read(saver.store.table, table)).values()) for table in ("nodes", "switches")]
        routes = state.routes.only(state.routes.tables)
        setting = hindsight.Setting(limits, saver.topologies, routes, state.lost_cables, *roster)
        start = since - limits.load_window_seconds - limits.stale_seconds
        replayed = await self._worker.run(hindsight.replay_spool, period.path, period.size_bytes, start, setting)
        replayed = [row for row in replayed if row.finding.seen_until >= since and row.finding.since <= late_at]
        revision = hindsight.revise(await saver.history(start, _MAX_ROWS), replayed, now, limits)
        saver.note_episodes(revision.rows)
        for finding in revision.widened:
            if finding.id in engine.ledger.opened_at:
                engine.ledger.widen(finding)


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
