"""Keeps the store up to date with the engine, and fills the engine from it at the start.

The store has a thread of its own, so the event loop never waits for the disk.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
import sqlite3
import time
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import ParamSpec, TypeVar

import msgspec

from netmon.base.errors import InputError
from netmon.base.text import to_text
from netmon.collector.outages import outage
from netmon.engine.engine import Engine
from netmon.formats.topology import parse_topology
from netmon.model.cables import KnownCableEnd
from netmon.model.health import Episode, Finding
from netmon.model.history import HistoryFilter
from netmon.model.roster import Context, KnownNode, KnownSubnet, KnownSwitch, LostEnd, Sweeper
from netmon.model.silence import Silence
from netmon.state.jobs import RETURN_SECONDS
from netmon.storage.store import REPAIR_HINT, EpisodeKey, JobRow, ProbeRow, Store, StoreError, Table, by_key

log = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")
_RETRY_SECONDS = 5.0
_PULSE_SECONDS = 2.0
# The times at which nodes and switches were last seen go with each pulse, or less often where there are many.
_TIMES_PER_SECOND, _MAX_TIMES_SECONDS = 1000, 30.0
# The timelines of running jobs are written this often, or less often where there are many. A new verdict never waits.
_JOBS_SECONDS, _JOBS_PER_SECOND = 10.0, 10
_PRUNE_SECONDS = 3600.0
_MAX_UNSAVED_ROWS = 50_000
_ROWS_AT_ONCE = 256
_CABLES = "cables/"  # With a node's name or a GUID after it, this names the document of its cables' ends.
_encode = msgspec.json.encode


class _Times(msgspec.Struct):
    """When each node and switch was last seen. One document is far cheaper to write than a row for each."""

    nodes: dict[str, float] = {}
    switches: dict[str, float] = {}


class _Pulse(msgspec.Struct):
    """The collector's last sign of life."""

    at: float
    has_stopped: bool = False
    last_seen: dict[str, float] = {}  # This has each open finding, whose own row is rewritten far less often.


def _as_last_seen(rows: list[Finding], eased: list[Finding]) -> list[Finding]:
    """An open finding's row has its worst moment, which may have had another severity or other nodes."""
    latest = {(own.id, own.kind, own.since): own for own in eased}
    return [latest.get((row.id, row.kind, row.since), row) for row in rows]


class Saver:
    def __init__(self, store: Store, engine: Engine, history_seconds: float) -> None:
        self.store, self._engine, self._history_seconds = store, engine, history_seconds
        self.error: str | None = None  # This says why the last write failed.
        self.topologies: dict[str, bytes] = {}  # This is each fabric's text, gzipped.
        # What cannot be written, as on a full disk, stays in these four for the next try.
        self._episodes: dict[EpisodeKey, Episode | None] = {}
        self._probes: dict[str, ProbeRow] = {}
        self._rows: dict[tuple[Table, str], bytes | None] = {}
        self._jobs: dict[tuple[str, float], JobRow] = {}
        self._thread, self._turn = ThreadPoolExecutor(1, "netmon-store"), asyncio.Lock()
        self._running: asyncio.Task[None] | None = None
        self._saved_sweepers: set[tuple[str, str]] = set()
        self._failed_at = self._pruned_at = -math.inf  # These two go by the monotonic clock.
        self._pulsed_at = self._timed_at = self._jobs_noted_at = -math.inf

    def restore(self) -> None:
        store, engine = self.store, self._engine
        self.topologies = store.table("topologies")
        try:
            for name, packed in self.topologies.items():
                engine.set_topology(parse_topology(to_text(packed)), name)
        except InputError as error:
            raise StoreError(f"{store.path} is damaged: {error}. {REPAIR_HINT}") from None
        engine.state.routes.tables.update(store.table("routes"))
        documents = store.table("documents")
        context = Context(
            nodes=[store.decode(body, KnownNode) for body in store.table("nodes").values()],
            switches=[store.decode(body, KnownSwitch) for body in store.table("switches").values()],
            sweepers=store.decode(documents.get("sweepers", b"[]"), list[Sweeper]),
            subnets=store.decode(documents.get("subnets", b"{}"), dict[str, KnownSubnet]),
            lost_cables=store.decode(documents.get("lost_cables", b"[]"), list[LostEnd]),
            silences=store.decode(documents.get("silences", b"[]"), list[Silence]),
            findings=store.open_findings(),
        )
        times = store.decode(documents.get("times", b"{}"), _Times)
        for node in context.nodes:
            node.seen_at = max(node.seen_at, times.nodes.get(node.name, 0.0))
        # One switch with a later time than the rest would make those look left out of the sweeps.
        newest = max(times.switches.values(), default=0.0) or math.inf
        for switch in context.switches:
            switch.seen_at = times.switches.get(switch.guid) or min(switch.seen_at, newest)
        if "pulse" in documents:
            pulse = store.decode(documents["pulse"], _Pulse)
            for finding in context.findings:
                finding.last_seen = max(finding.seen_until, pulse.last_seen.get(finding.id, 0.0))
            cause = "stopped" if pulse.has_stopped else "died"
            self.note_episodes(by_key([outage(cause, pulse.at, engine.state.started_at)]))
        rows = context.findings
        context.findings = _as_last_seen(rows, store.decode(documents.get("eased", b"[]"), list[Finding]))
        engine.restore(context)
        for name in [name for name in documents if name.startswith(_CABLES)]:
            ends = store.decode(documents[name], dict[str, KnownCableEnd])
            engine.state.cables.recall(name.removeprefix(_CABLES), ends)
        for record in store.jobs_since(engine.state.started_at - RETURN_SECONDS):
            engine.state.jobs.recall(record, engine.state.nodes)
        for row, finding in zip(rows, context.findings, strict=True):
            if finding is not row:
                engine.ledger.widen(row)
        self._saved_sweepers = set(engine.state.sweepers)

    async def read(self, query: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
        return await asyncio.wrap_future(self._thread.submit(query, *arguments, **options))

    def note_episodes(self, episodes: Mapping[EpisodeKey, Episode | None]) -> None:
        """None deletes a row."""
        self._episodes |= episodes

    def note_probe(self, row: ProbeRow) -> None:
        self._probes[row.id] = row

    def note_topology(self, fabric: str, packed: bytes | None) -> None:
        """`packed` is None for a fabric that is gone."""
        self.topologies = {name: own for name, own in (self.topologies | {fabric: packed}).items() if own}
        self._rows["topologies", fabric] = packed

    def note_routes(self, guids: set[str]) -> None:
        self._rows.update({("routes", guid): self._engine.state.routes.tables.get(guid) for guid in guids})

    def note_lost_cables(self) -> None:
        self._rows["documents", "lost_cables"] = _encode(self._engine.state.lost_cables)

    def note_silences(self, silences: list[Silence]) -> None:
        self._rows["documents", "silences"] = _encode(silences)

    def _note_pulse(self, now: float, has_stopped: bool = False) -> None:
        state = self._engine.state
        last_seen = {finding.id: finding.seen_until for finding in self._engine.findings}
        self._rows["documents", "pulse"] = _encode(_Pulse(now, has_stopped, last_seen))
        self._rows["documents", "subnets"] = _encode(state.subnets)
        self._pulsed_at, self._saved_sweepers = now, set()
        jobs = state.jobs
        if has_stopped or now - self._jobs_noted_at >= max(_JOBS_SECONDS, len(jobs.by_id) / _JOBS_PER_SECOND):
            jobs.unsaved.update(job for job in jobs.by_id.values() if job.members)
            self._jobs_noted_at = now
        count = len(state.nodes) + len(state.switches.by_guid) + len(state.adapters.by_guid)
        pause_seconds = min(count / _TIMES_PER_SECOND, _MAX_TIMES_SECONDS)
        if now - self._timed_at < pause_seconds and not has_stopped:
            return
        switches = {guid: own.seen_at for guid, own in (state.adapters.by_guid | state.switches.by_guid).items()}
        self._rows["documents", "times"] = _encode(_Times({n.name: n.seen_at for n in state.nodes.values()}, switches))
        self._rows["documents", "eased"] = _encode(self._engine.ledger.eased)
        self._timed_at = now

    def _gather_episodes(self) -> None:
        ledger = self._engine.ledger
        self.note_episodes(by_key(ledger.changes))
        self._episodes |= dict.fromkeys(ledger.retracted)
        ledger.changes, ledger.retracted = [], set()
        for key in list(islice(self._episodes, max(len(self._episodes) - _MAX_UNSAVED_ROWS, 0))):
            del self._episodes[key]

    async def _gather(self) -> None:
        """Takes over what has changed in the engine."""
        state = self._engine.state
        self._gather_episodes()
        if state.sweepers.keys() != self._saved_sweepers:
            self._saved_sweepers = set(state.sweepers)
            self._rows["documents", "sweepers"] = _encode(list(state.sweepers.values()))
        nodes, switches = state.hosts.unsaved, state.switches.unsaved
        state.hosts.unsaved, state.switches.unsaved = set(), set()
        for count, name in enumerate(nodes, 1):
            self._rows["nodes", name] = state.hosts.remember(state.nodes[name]) if name in state.nodes else None
            if count % _ROWS_AT_ONCE == 0:
                await asyncio.sleep(0)
        for count, guid in enumerate(switches, 1):
            switch = state.switches.by_guid.get(guid)
            self._rows["switches", guid] = _encode(state.remember_switch(switch)) if switch and switch.seen_at else None
            if count % _ROWS_AT_ONCE == 0:
                await asyncio.sleep(0)
        adapters, state.adapters.unsaved = state.adapters.unsaved, set()
        for count, guid in enumerate(adapters, 1):
            adapter = state.adapters.by_guid.get(guid)
            self._rows["switches", f"adapter:{guid}"] = _encode(state.remember_adapter(adapter)) if adapter else None
            if count % _ROWS_AT_ONCE == 0:
                await asyncio.sleep(0)

    async def _gather_cables(self) -> None:
        cables = self._engine.state.cables
        owners, cables.unsaved = cables.unsaved, set()
        for owner in owners:
            self._rows["documents", _CABLES + owner] = _encode(ends) if (ends := cables.remember(owner)) else None
            await asyncio.sleep(0)

    async def _gather_jobs(self) -> None:
        jobs, self._engine.state.jobs.unsaved = self._engine.state.jobs.unsaved, set()
        for job in jobs:
            self._jobs[job.record.id, job.record.since] = JobRow.of(job.record)
            await asyncio.sleep(0)
        for key in list(islice(self._jobs, max(len(self._jobs) - _MAX_UNSAVED_ROWS, 0))):
            del self._jobs[key]

    def save_soon(self, now: float) -> None:
        """Starts a write unless one is running, and does the housekeeping that is due."""
        if now - self._pulsed_at >= _PULSE_SECONDS:
            self._note_pulse(now)
        if self._running is None and (self.error is None or time.monotonic() - self._failed_at > _RETRY_SECONDS):
            self._running = asyncio.create_task(self._keep_house(now))

    async def _keep_house(self, now: float) -> None:
        try:
            if time.monotonic() - self._pruned_at > _PRUNE_SECONDS:
                self._pruned_at = time.monotonic()
                with contextlib.suppress(sqlite3.Error):  # The next write says what is wrong.
                    await self.read(self.store.prune, now - self._history_seconds)
            await self.save()
        finally:
            self._running = None

    async def save(self) -> None:
        """Writes all that has changed. If that fails, `error` says why."""
        async with self._turn:
            await self._gather()
            await self._gather_cables()
            await self._gather_jobs()
            episodes, probes, rows = dict(self._episodes), dict(self._probes), dict(self._rows)
            if not (episodes or probes or rows or self._jobs):
                return
            try:
                await self.read(self.store.write, episodes, probes.values(), rows, self._jobs.values())
            except sqlite3.Error as error:
                if self.error is None:
                    log.error("cannot write to %s: %s. Monitoring goes on from memory", self.store.path, error)
                self.error, self._failed_at = str(error), time.monotonic()
                return
            if self.error:
                log.info("%s can be written again", self.store.path)
            self.error, self._jobs = None, {}
            # More may have been noted while the thread wrote.
            self._episodes = {key: own for key, own in self._episodes.items() if episodes.get(key, ...) is not own}
            self._probes = {key: row for key, row in self._probes.items() if probes.get(key) is not row}
            self._rows = {key: body for key, body in self._rows.items() if rows.get(key, ...) is not body}

    @property
    def warning(self) -> str | None:
        """A sentence that says what a failing store means, or None if the last write worked."""
        return self.error and (
            f"The collector cannot write to its database ({self.error}), so what is new is kept only in memory, "
            "and is lost if it stops before a write succeeds."
        )

    async def save_or_raise(self, outcome: str) -> None:
        """Raises StoreError if the write fails. `outcome` then says what became of the request."""
        await self.save()
        if self.error:
            raise StoreError(f"{outcome}, because the collector cannot write to its database: {self.error}")

    async def history(self, since: float, limit: int) -> list[Episode]:
        return await self.find(HistoryFilter(since=since), limit)

    async def touching(self, job: str | None, nodes: Iterable[str], since: float, until: float) -> list[Episode]:
        """Returns up to 1,000 rows that touched a job or any of some nodes between two times, newest first."""
        wanted = HistoryFilter(since=since, until=until, job=job, nodes=frozenset(nodes), is_job_or_nodes=True)
        return await self.find(wanted, 1000)

    async def find(
        self, wanted: HistoryFilter, limit: int, only: Callable[[Episode], object] | None = None
    ) -> list[Episode]:
        """Returns the newest rows that match, and of which `only` is true."""
        async with contextlib.aclosing(self.pages(wanted)) as pages:
            unsaved, stored = list(filter(only, await anext(pages))), list[Episode]()
            async for page in pages:
                stored += filter(only, page)
                if len(stored) >= limit:
                    break
        return sorted(stored + unsaved, key=lambda episode: -episode.finding.since)[:limit]

    async def pages(self, wanted: HistoryFilter) -> AsyncGenerator[list[Episode], None]:
        """Yields all rows that match: first those in memory, and then the store's, newest first."""
        await self.save()
        self._gather_episodes()
        # These stand for their rows in the store, so a write between two pages neither hides nor repeats one.
        latest = self._episodes | by_key(self._engine.ledger.open_episodes)
        yield await self.read(lambda: [own for own in latest.values() if own and wanted.matches(own)])
        before: float | None = math.inf
        while before is not None:
            page, before = await self.read(self.store.history_page, wanted, before)
            yield [episode for key, episode in by_key(page).items() if key not in latest]

    async def probe(self, probe_id: str) -> ProbeRow | None:
        return self._probes.get(probe_id) or await self.read(self.store.probe, probe_id)

    async def probes(self, limit: int) -> list[ProbeRow]:
        """Returns the newest first, with those that a full disk keeps out of the store."""
        unsaved = dict(self._probes)
        rows = {row.id: row for row in await self.read(self.store.probes, limit)} | unsaved
        return sorted(rows.values(), key=lambda row: -row.started_at)[:limit]

    async def stop(self, now: float) -> None:
        if self._running:
            await self._running
        self._engine.ledger.changes += self._engine.ledger.open_episodes
        self._engine.state.cables.unsaved.update(self._engine.state.cables.rows)
        self._note_pulse(now, has_stopped=True)
        await self.save()
        self._thread.shutdown()
