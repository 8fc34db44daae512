"""Feeds the collector from a Prometheus server. A worker asks the server and makes the reports."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from netmon.base.errors import InputError, NetmonError
from netmon.base.text import to_text
from netmon.collector.bodies import decode
from netmon.collector.service import Collector
from netmon.collector.worker import Worker
from netmon.importers.prometheus.importer import Importer, Source
from netmon.importers.prometheus.server import Server
from netmon.model.report import DEFAULT_FABRIC, IMPORTER, Report

log = logging.getLogger(__name__)
_FIRST_SECONDS = 130.0  # This holds two scrapes at the default pace.
_OVERLAP_SECONDS = 60.0  # A sample has the time at which its scrape began, and may be stored this much later.
_LONGEST_CATCH_UP_SECONDS = 3600.0
_SHORTEST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 2.0, 15.0


class _Batch(NamedTuple):
    asked_at: float  # This is by the server's clock.
    topologies: dict[str, str]
    reports: list[bytes]


def _poll(importer: Importer, asked_before: float | None) -> Iterator[_Batch | Importer]:
    """Yields the new reports, and at last the importer as it is after them. This is a job for a worker."""
    with contextlib.closing(Server(importer.source.access, is_patient=False)) as server:
        now, began = server.now(), time.monotonic()
        since = now - _FIRST_SECONDS if asked_before is None else min(asked_before, now) - _OVERLAP_SECONDS
        for _, reports in importer.pieces(server, max(since, now - _LONGEST_CATCH_UP_SECONDS), now):
            elapsed_seconds = time.monotonic() - began
            # A reading is replaced only after the next poll, and must not go stale for that.
            slack_seconds = (_poll_seconds(importer) + min(elapsed_seconds, _OVERLAP_SECONDS)) / 2
            for report in reports:
                report.age_seconds = max(now + elapsed_seconds - report.time, 0.0)
                report.interval_seconds = (report.interval_seconds or 0.0) + slack_seconds
            yield _Batch(now, dict(importer.cabling.texts), list(map(msgspec.json.encode, reports)))
    yield importer


def _poll_seconds(importer: Importer) -> float:
    return min(max((importer.pace_seconds or 10.0) / 2, _SHORTEST_POLL_SECONDS), _LONGEST_POLL_SECONDS)


class Follower:
    def __init__(self, collector: Collector, source: Source) -> None:
        self._collector, self._source = collector, source
        self._worker = Worker("reading Prometheus", lambda: None)
        self._importer: Importer | None = None
        self._asked_at: float | None = None
        self._topologies: dict[str, bytes] = {}  # The collector had these when the importer last heard of them.
        self._said: set[str] = set()
        state = collector.engine.state
        # Counts from before a restart are stored, and an older reading would look like a counter that was reset.
        self._stored_until = {name: node.seen_at for name, node in state.nodes.items()}
        self._stored_until[IMPORTER] = max((own.seen_at for own in state.switches.by_guid.values()), default=0.0)
        for node in (own for own in state.nodes.values() if own.awaited_until and own.is_imported):
            node.awaited_until = state.started_at + _FIRST_SECONDS  # Its next scrape may be a while off.
        self._has_failed = True
        collector.input_trouble = "Waiting for the first answer of Prometheus"

    async def keep_following(self) -> None:
        try:
            while True:
                await self.poll()
                await asyncio.sleep(_poll_seconds(self._importer) if self._importer else _SHORTEST_POLL_SECONDS)
        finally:
            await self._worker.stop()

    async def poll(self) -> None:
        try:
            trouble = await self._follow()
        except NetmonError as error:
            trouble = f"Nothing new is read: {error}"
        except Exception:
            log.exception("reading Prometheus failed, which is a bug")
            trouble = "Reading Prometheus has crashed; the collector's log says where"
        if trouble and trouble != self._collector.input_trouble:
            log.warning("%s", trouble)
        # One failure changes no status, since the last readings are still fresh.
        self._collector.input_trouble, self._has_failed = trouble if self._has_failed else None, bool(trouble)

    async def _follow(self) -> str | None:
        collector, asked_at = self._collector, self._asked_at
        if self._importer is None and self._source.topology_text:
            await collector.set_topology([self._source.topology_text.encode()], DEFAULT_FABRIC)
        if self._importer is None or self._topologies != collector.saver.topologies:  # Someone has sent another.
            self._topologies = collector.saver.topologies
            importer = self._importer or Importer(self._source, {})
            self._importer = await self._worker.run(_with_topologies, importer, self._topologies)
        self._importer.hosts.names.known.update(collector.engine.state.nodes)
        texts = self._importer.cabling.texts
        async for part in self._worker.stream(_poll, self._importer, asked_at):
            if isinstance(part, Importer):
                self._importer, self._asked_at = part, asked_at
                continue
            for name, text in part.topologies.items():
                if text != texts.get(name) and self._topologies == collector.saver.topologies:
                    await collector.set_topology([text.encode()], name)
                    self._topologies = collector.saver.topologies
            asked_at, texts = part.asked_at, part.topologies
            await self._take(part.reports)
        found, collector.input_gaps = list(self._importer.found()), list(self._importer.lacks())
        for line in (line for line in (*found, *collector.input_gaps) if line not in self._said):
            log.info("%s", line)
        self._said = {*found, *collector.input_gaps}
        return None if found else "Prometheus has no series of RDMA ports, switches or GPUs"

    async def _take(self, bodies: list[bytes]) -> None:
        collector, arrival = self._collector, self._collector.clock()
        for body in bodies:
            try:
                report = decode(body, Report)  # Its ports stay unpacked, since a sweeper may have some of them.
                read_at = arrival - (report.age_seconds or 0.0)
                if read_at > self._stored_until.get(report.node, 0.0):
                    report.age_seconds = max(collector.clock() - read_at, 0.0)
                    await collector.take_report(report, body)
            except InputError as error:
                collector.report_counts["refused"] += 1
                log.warning("a report from Prometheus was refused: %s", error)
            await asyncio.sleep(0)


def _with_topologies(importer: Importer, packed: dict[str, bytes]) -> Importer:
    importer.cabling.reset({name: to_text(own) for name, own in packed.items()})
    return importer
