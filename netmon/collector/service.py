"""The collector without its HTTP: the monitor, the probes in flight, and keeping the store up to date.

Everything here runs on the event loop's one thread, so nothing needs a lock.
"""

from __future__ import annotations

import contextlib
import gc
import gzip
import logging
import secrets
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Sequence

import msgspec

from netmon.base.errors import InputError
from netmon.base.text import to_text
from netmon.collector import probing
from netmon.collector.assessor import Assessor
from netmon.collector.dispatch import Dispatch
from netmon.collector.recent import RecentReports
from netmon.collector.settings import CollectorSettings
from netmon.collector.steady_clock import SteadyClock
from netmon.engine.engine import Monitor
from netmon.engine.health import health_of
from netmon.formats.routes import format_routes, parse_routes
from netmon.formats.topology import parse_topology
from netmon.model.health import Episode, Health
from netmon.model.probe import ProbeRequest, ProbeStatus
from netmon.model.report import Report, sum_of_links
from netmon.model.scaling import Scaling, failed_probe
from netmon.model.silence import Silence, SilenceRequest
from netmon.state import roster
from netmon.storage.store import REPAIR_HINT, Store, StoreError
from netmon.topology.graph import Topology
from netmon.topology.routes import Routes

log = logging.getLogger(__name__)
_BACKLOG_SECONDS = 15.0
_HOUSEKEEPING_SECONDS = 3600.0
_RESTORED_PROBES = 200
_RETRY_SECONDS = 5.0
_MAX_UNSAVED_EPISODES = 50_000
_MAX_SILENCES = 1000


def _sum_nvlinks(report: Report) -> None:
    """Keeping every link's bytes until the next report, only to export their sum, costs a seventh of the intake."""
    for gpu in report.gpus:
        if links := gpu.nvlinks:
            links.tx_bytes, links.rx_bytes = [sum_of_links(links.tx_bytes)], [sum_of_links(links.rx_bytes)]


class Collector:
    def __init__(self, settings: CollectorSettings, store: Store, clock: Callable[[], float] | None = None) -> None:
        clock = clock or SteadyClock()
        self.settings, self.store, self.clock = settings, store, clock
        self.monitor = Monitor(settings.thresholds, started_at=clock())
        self.assessor = Assessor(self.monitor, clock)
        self.dispatch = Dispatch(self._probe_ended)
        self.recent = RecentReports(settings.recent_megabytes * 1e6)
        self.topology_text: str | None = None
        self.report_counts: Counter[str] = Counter(accepted=0, repeated=0, refused=0)
        self.probe_counts: Counter[str] = Counter()
        self.store_error: str | None = None
        self._housekept_at = self._failed_at = -_HOUSEKEEPING_SECONDS
        self._unsaved_probes: dict[str, ProbeStatus] = {}
        self._unsaved_documents: dict[str, Callable[[], bytes]] = {}
        self._saved_sweepers: set[str] = set()
        self._restore()

    def _restore(self) -> None:
        store, monitor, now = self.store, self.monitor, self.clock()
        try:
            if packed := store.document("topology"):
                self.topology_text = to_text(packed)
                monitor.set_topology(parse_topology(self.topology_text))
            if packed := store.document("routes"):
                monitor.fabric.routes = parse_routes(to_text(packed))
            lost = msgspec.json.decode(store.document("lost_cables") or b"[]", type=roster.LostCables)
            monitor.silences = msgspec.json.decode(store.document("silences") or b"[]", type=list[Silence])
            probes = store.probes(_RESTORED_PROBES)[::-1]
            monitor.restore(store.nodes(), lost, probes)
            monitor.ledger.restore(store.open_findings(), now)
            monitor.restore_sweepers(msgspec.json.decode(store.document("sweepers") or b"{}", type=roster.Sweepers))
            self._saved_sweepers = set(monitor.sweepers)
        except (msgspec.DecodeError, UnicodeDecodeError, InputError) as error:
            raise InputError(f"{store.path} is damaged: {error}. {REPAIR_HINT}") from None
        for status in probes:
            if status.result is None:
                status.state, status.result = "done", failed_probe("the collector stopped while it ran", [])
                self._unsaved_probes[status.id] = status

    def take_report(self, report: Report, body: bytes) -> None:
        """Raises InputError for one that cannot be taken."""
        now = self.clock()
        if not self.settings.per_nvlink_metrics:
            _sum_nvlinks(report)
        if stamp := self.monitor.ingest(report, now):
            self.recent.add(body, stamp.seen_at, now)
        self.report_counts["accepted" if stamp else "repeated"] += 1
        if self.monitor.backlog_seconds >= min(_BACKLOG_SECONDS, 4 * self.monitor.limits.state_seconds):
            self.refresh()  # so that a fault which came and went within a backlog reaches the history

    def set_topology(self, topology: Topology, text: str) -> None:
        self.assessor.end_trace()
        self.topology_text = text
        self.monitor.set_topology(topology)
        self._unsaved_documents["topology"] = lambda: gzip.compress(text.encode(), 1)
        self._lost_cables_changed()

    def add_routes(self, routes: Routes) -> None:
        known = self.monitor.fabric.routes
        known.update(routes)
        self._unsaved_documents["routes"] = lambda: gzip.compress(format_routes(known).encode(), 1)

    def forget(self, name: str) -> bool:
        known = self.monitor.forget(name, self.clock())
        self._lost_cables_changed()
        self.assessor.assess()
        self.save()
        return known

    def add_silence(self, request: SilenceRequest) -> Silence:
        if not (request.nodes or request.links):
            raise InputError("a silence needs a node or a link")
        links = [end.strip() for link in request.links for end in link.split("->")]
        until = self.clock() + request.seconds
        silence = Silence(id=secrets.token_hex(4), nodes=request.nodes, links=links, until=until, reason=request.reason)
        self._set_silences([*self.monitor.silences_at(self.clock()), silence])
        return silence

    def end_silence(self, silence_id: str) -> bool:
        silences = self.monitor.silences_at(self.clock())
        self._set_silences([silence for silence in silences if silence.id != silence_id])
        return len(self.monitor.silences) < len(silences)

    def _set_silences(self, silences: list[Silence]) -> None:
        if len(silences) > _MAX_SILENCES:
            raise InputError(f"there are {_MAX_SILENCES} silences already")
        self.monitor.silences = silences
        self._unsaved_documents["silences"] = lambda: msgspec.json.encode(silences)
        self.assessor.conclude()
        self.save()

    def _lost_cables_changed(self) -> None:
        self._unsaved_documents["lost_cables"] = lambda: msgspec.json.encode(
            list(self.monitor.fabric.lost_ends.values())
        )

    def start_probe(self, request: ProbeRequest) -> ProbeStatus:
        work = probing.plan_work(self.monitor, request, self.clock())
        status = self.dispatch.start(request, work, probing.pick_up_seconds(self.monitor, work), self.clock())
        self._unsaved_probes[status.id] = status
        self.save()
        return status

    def push_result(self, result: Scaling) -> ProbeStatus:
        now = self.clock()
        status = ProbeStatus(id=secrets.token_hex(8), state="done", started_at=now, ended_at=now, result=result)
        self.monitor.simulated |= result.simulated
        self._probe_ended(status)
        return status

    def probe(self, probe_id: str) -> ProbeStatus | None:
        return self.dispatch.status(probe_id) or self._unsaved_probes.get(probe_id) or self.store.probe(probe_id)

    def probes(self, limit: int) -> list[ProbeStatus]:
        """Newest first, with those that a full disk keeps out of the store."""
        known = {status.id: status for status in self.store.probes(limit)} | self._unsaved_probes
        newest = sorted(known.values(), key=lambda status: -status.started_at)[:limit]
        return [self.dispatch.status(status.id) or status for status in newest]

    def _earlier_probes(self) -> list[ProbeStatus]:
        try:
            return self.probes(_RESTORED_PROBES)
        except StoreError as error:  # the probe that has just ended must not be lost with them
            log.error("%s", error)
            return []

    def _probe_ended(self, status: ProbeStatus) -> None:
        self.assessor.assess()
        probing.conclude(self.monitor, status, self._earlier_probes)
        assert status.result is not None
        log.info("probe %s: %s", status.id, status.result.verdict)
        self.probe_counts[status.result.verdict] += 1
        self._unsaved_probes[status.id] = status
        self.monitor.probes.add(status)
        self.assessor.conclude()
        self.save()

    def health(self, nodes: Sequence[str] | None = None) -> Health:
        whole = self.assessor.refresh()
        return whole if nodes is None else health_of(self.monitor, self.clock(), nodes)

    def history(self, since: float, limit: int) -> list[Episode]:
        self.refresh()
        self.save()
        episodes = [*self.store.history(since, limit), *self.monitor.ledger.changes]  # the latter on a full disk
        latest = {(episode.finding.id, episode.finding.since): episode for episode in episodes}.values()
        wanted = [episode for episode in latest if episode.until is None or episode.until >= since]
        return sorted(wanted, key=lambda episode: -episode.finding.since)[:limit]

    def refresh(self) -> None:
        self.assessor.refresh()

    def tick(self) -> None:
        """Call about once a second."""
        self.dispatch.expire(self.clock())
        self.refresh()
        if time.monotonic() - self._housekept_at > _HOUSEKEEPING_SECONDS:
            self._housekept_at = time.monotonic()
            self.monitor.changed_nodes.update(self.monitor.fabric.nodes)  # for when each was last seen
            gc.collect()
            self._saved_sweepers = set()
            with contextlib.suppress(sqlite3.Error):  # the next write says what is wrong
                self.store.prune(self.clock() - self.settings.history_days * 86400)
        if self.store_error is None or time.monotonic() - self._failed_at > _RETRY_SECONDS:
            self.save()

    def stop(self) -> None:
        self.dispatch.cancel_all("the collector was stopped", self.clock())
        self.monitor.changed_nodes.update(self.monitor.fabric.nodes)
        self.monitor.ledger.changes += [Episode(finding=finding) for finding in self.monitor.findings]
        self.save()

    def save(self) -> None:
        """What cannot be written, as on a full disk, stays in memory for the next try."""
        monitor = self.monitor
        if monitor.sweepers.keys() != self._saved_sweepers:
            self._saved_sweepers = set(monitor.sweepers)
            self._unsaved_documents["sweepers"] = lambda: msgspec.json.encode(monitor.sweepers)
        pending = (monitor.ledger.changes, monitor.changed_nodes, self._unsaved_probes, self._unsaved_documents)
        if not any(pending):
            return
        nodes = {
            n: roster.remember(node) if (node := monitor.fabric.nodes.get(n)) else None for n in monitor.changed_nodes
        }
        documents = {name: make() for name, make in self._unsaved_documents.items()}
        try:
            self.store.write(monitor.ledger.changes, self._unsaved_probes.values(), nodes, documents)
        except sqlite3.Error as error:
            if self.store_error is None:
                log.error("cannot write to %s: %s. Monitoring goes on from memory", self.store.path, error)
            self.store_error, self._failed_at = str(error), time.monotonic()
            del monitor.ledger.changes[:-_MAX_UNSAVED_EPISODES]
            return
        if self.store_error:
            log.info("%s can be written again", self.store.path)
        self.store_error = None
        for written in pending:
            written.clear()
