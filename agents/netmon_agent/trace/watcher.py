"""Follows the ranks on this node from their start to their end, and removes what dead ones left."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from pathlib import Path

from netmon.base.errors import InputError
from netmon.model.report import Rank
from netmon_agent.trace.entries import Entry, Record
from netmon_agent.trace.poller import Poller
from netmon_agent.trace.processes import FileActivity, is_stopped

MAX_REPORTED_RANKS, GONE_SECONDS = 128, 120.0
# An answer that takes longer goes into the next report.
WAIT_SECONDS = 0.25


class _Watched:
    """One entry of the trace folder. It is a rank while it has a record."""

    def __init__(self, path: Path, now: float) -> None:
        self.entry = Entry(str(path))
        self.poller, self._files = Poller(self.entry, now), FileActivity()
        self.record: Record | None = None
        self.pid, self.is_stopped, self.problem = 0, False, ""
        self.dead_at: float | None = None
        self.seen_at, self.is_replaced = now, False
        self._was_alive = False

    def look(self, now: float) -> None:
        if self.dead_at is not None and self.record:
            return
        pid, self.problem = None, ""
        try:
            # The lock is read first. A rank that ends cleanly removes its record before it lets go of the lock.
            pid = self.entry.living_pid()
            self.record = self.entry.record()
        except FileNotFoundError:
            self.record = None
        except (OSError, InputError) as error:
            self.record, self.problem = None, str(getattr(error, "strerror", None) or error)
        if pid is not None:
            self.pid, self.is_stopped, self.dead_at, self._was_alive = pid, is_stopped(pid), None, True
            return
        self.dead_at = now if self.dead_at is None else self.dead_at
        if not self._was_alive and time.time() - self.entry.written_at > GONE_SECONDS:
            self.record = None  # It may have died long before the agent started.

    def rank(self, record: Record, now: float) -> Rank:
        poller, is_dead = self.poller, self.dead_at is not None
        state = "gone" if is_dead else "stopped" if self.is_stopped else "running" if poller.is_answering else "silent"
        calls, period = poller.take_calls()
        return Rank(
            job=record.job,
            rank=record.rank,
            world_size=record.world_size,
            pid=self.pid,
            state=state,
            # A rank whose answer is on its way is not known to have stood still since its last.
            still_seconds=round(max((poller.answered_at if state == "running" else now) - poller.moved_at, 0.0), 3),
            is_writing=not is_dead and self._files.is_busy(self.pid, now),
            has_unrecorded_calls=record.has_unrecorded_calls,
            calls=calls,
            calls_period=period,
            place=poller.place,
        )


class Watcher:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._watched: dict[str, _Watched] = {}

    def read(self, names: Iterable[str], now: float) -> tuple[list[Rank], list[str]]:
        """Takes the names of the entries. Returns the ranks, and a sentence for each kind of trouble."""
        self._watched = {name: self._watched.get(name) or _Watched(self._folder / name, now) for name in names}
        for name, own in list(self._watched.items()):
            own.look(now)
            if own.dead_at is not None and now - own.dead_at > GONE_SECONDS:
                own.entry.remove()
                del self._watched[name]
        current = self._current()
        shown = current[:MAX_REPORTED_RANKS]
        asked = [
            own for own, record in shown if own.dead_at is None and not own.is_stopped and own.poller.start(record, now)
        ]
        deadline = time.monotonic() + WAIT_SECONDS
        for own in asked:
            own.poller.wait(max(deadline - time.monotonic(), 0.0))
        problems = {own.problem or own.poller.problem for own in self._watched.values()} - {""}
        notes = [f"a rank cannot be read: {problem}" for problem in sorted(problems)[:4]]
        if len(current) > len(shown):
            notes.append(f"only {len(shown)} of {len(current)} ranks are read")
        ranks = [own.rank(record, now) for own, record in shown]
        return sorted(ranks, key=lambda rank: (rank.job, rank.rank)), notes

    def _current(self) -> list[tuple[_Watched, Record]]:
        """Returns one process for each rank, the living first. A restart leaves dead ones with the same numbers."""
        known = [(own, own.record) for own in self._watched.values() if own.record and not own.is_replaced]
        known.sort(key=lambda pair: (pair[0].dead_at is not None, -pair[0].entry.written_at))
        started_at: dict[str, float] = {}
        current: dict[tuple[str, int], tuple[_Watched, Record]] = {}
        for own, record in known:
            key = record.job, record.rank
            if own.dead_at is None:
                started_at[record.job] = max(own.seen_at, started_at.get(record.job, -math.inf))
            elif key in current or started_at.get(record.job, -math.inf) > own.dead_at:
                own.is_replaced = True
                continue
            current.setdefault(key, (own, record))
        return list(current.values())
