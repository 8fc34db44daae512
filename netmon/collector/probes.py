"""The collector's probes, from their start to their stored conclusion."""

from __future__ import annotations

import asyncio
import logging
import secrets
from collections import Counter
from collections.abc import Awaitable, Callable

import msgspec
from msgspec.structs import replace

from netmon.collector import conclusions, planning
from netmon.collector.conclusions import Conclusion, Result
from netmon.collector.dispatch import Dispatch
from netmon.collector.probe_view import ProbeView
from netmon.collector.saver import Saver
from netmon.collector.worker import Worker, WorkerError
from netmon.engine.engine import Engine
from netmon.engine.health import health_of
from netmon.model.health import Finding
from netmon.model.probe import ProbeRequest, ProbeStatus, Work, WorkUpdate
from netmon.model.scaling import failed_probe
from netmon.state.snapshot import snapshot_of
from netmon.storage.store import ProbeRow, StoreError

log = logging.getLogger(__name__)
_REMEMBERED_PROBES = 200


class RawUpdate(WorkUpdate, kw_only=True):
    """A node's update, whose result is left for the worker to decode."""

    result: msgspec.Raw = msgspec.Raw(b"null")  # type: ignore[assignment]


class Probes:
    def __init__(
        self,
        engine: Engine,
        saver: Saver,
        worker: Worker,
        clock: Callable[[], float],
        settle: Callable[[], Awaitable[None]],
    ) -> None:
        """`settle` brings the findings up to date."""
        self._engine, self._saver, self._worker, self._clock, self._settle = engine, saver, worker, clock, settle
        self.dispatch = Dispatch(self._end)
        self.counts: Counter[str] = Counter()
        self.latest: ProbeView | None = None  # This is of the last one that had a verdict.
        self._concluding: dict[str, asyncio.Task[None]] = {}

    def restore(self) -> None:
        store = self._saver.store
        for row in reversed(store.probes(_REMEMBERED_PROBES)):
            status = store.decode(row.body, ProbeStatus)
            if was_running := status.result is None:
                status.state, status.result = "done", failed_probe("the collector stopped while it ran", [])
            self._keep(conclusion := conclusions.conclusion_of(status, self._engine.state.limits))
            if was_running:
                self._saver.note_probe(conclusion.row)

    async def start(self, request: ProbeRequest) -> ProbeStatus:
        state, now = self._engine.state, self._clock()
        work = planning.plan_work(state, request, now)
        status = self.dispatch.start(request, work, planning.pick_up_seconds(state, work), now)
        self._saver.note_probe(ProbeRow(status.id, status.started_at, msgspec.json.encode(status)))
        await self._saver.save()
        return status

    async def update(self, probe_id: str, update: RawUpdate) -> Work | None:
        work, result = self.dispatch.work_of(probe_id), None
        if work and update.node in work.nodes and (body := bytes(update.result)) != b"null":
            arguments = body, update.node, work.nodes, work.rendezvous is not None
            try:
                result = await self._worker.run(conclusions.check_from_node, *arguments)
            except WorkerError:  # A measurement is worth a pause.
                result = conclusions.check_from_node(*arguments)
        return self.dispatch.update(probe_id, update, result, self._clock())

    async def push(self, body: bytes) -> bytes | None:
        """Stores a result that was made elsewhere, and returns its status in JSON."""
        result, now = await self._worker.run(conclusions.check_pushed, body), self._clock()
        status = ProbeStatus(id=secrets.token_hex(8), state="done", started_at=now, ended_at=now)
        self._end(status, result)
        stored = await self.status(status.id)
        await self._saver.save_or_raise(f"the result {status.id} is kept only in memory")
        return stored

    async def status(self, probe_id: str) -> bytes | None:
        """Returns a probe's status in JSON."""
        if running := self.dispatch.status(probe_id):
            return msgspec.json.encode(running)
        if probe_id in self._concluding:
            await asyncio.wait([self._concluding[probe_id]])
        row = await self._saver.probe(probe_id)
        return row.body if row else None

    async def statuses(self, limit: int) -> list[bytes]:
        await self.wait_for_conclusions()
        rows = await self._saver.probes(limit)
        return [msgspec.json.encode(own) if (own := self.dispatch.status(row.id)) else row.body for row in rows]

    async def wait_for_conclusions(self) -> None:
        if self._concluding:
            await asyncio.wait(list(self._concluding.values()))

    def _end(self, status: ProbeStatus, result: Result) -> None:
        task = self._concluding[status.id] = asyncio.create_task(self._conclude(status, result))
        task.add_done_callback(lambda _: self._concluding.pop(status.id))

    async def _conclude(self, status: ProbeStatus, result: Result) -> None:
        engine, state, request = self._engine, self._engine.state, status.request
        await self._settle()
        is_qualify = request is not None and request.plan.kind == "qualify"
        earlier = await self._earlier(status.id) if is_qualify else []
        health = health_of(engine, self._clock(), request.nodes) if request and is_qualify else None
        hosts = request.nodes if request else result.hosts
        fabric, ports = state.compute_fabric(hosts), state.switches.columns
        snapshot = snapshot_of(state, [fabric], wanted_switch_ports=~ports.is_up & (ports.stale_at > 0))
        arguments = replace(status), result, snapshot, self._possible_causes(hosts), health, earlier
        try:
            conclusion = await self._worker.run(conclusions.conclude, *arguments)
        except WorkerError:  # A measurement is worth a pause.
            conclusion = conclusions.conclude(*arguments)
        log.info("probe %s: %s", status.id, conclusion.verdict)
        self.counts[conclusion.verdict] += 1
        engine.simulated |= conclusion.simulated
        self._keep(conclusion)
        self._saver.note_probe(conclusion.row)
        await self._settle()
        await self._saver.save()

    def _possible_causes(self, hosts: list[str]) -> list[Finding]:
        """Returns what the counters show, except in fabrics that a probe of these nodes cannot have used."""
        state = self._engine.state
        ports = (port for name in hosts if name in state.nodes for port in state.nodes[name].ports.values())
        used = {state.fabric_of(port).name for port in ports if port.role == "compute"} or set(state.fabrics)
        found = (finding for finding in self._engine.findings if finding.is_serious and not finding.is_from_probe)
        return [finding for finding in found if not finding.fabric or finding.fabric in used]

    def _keep(self, conclusion: Conclusion) -> None:
        self._engine.probes.add(conclusion.retest)
        self.latest = conclusion.view or self.latest

    async def _earlier(self, probe_id: str) -> list[bytes]:
        try:
            return [row.body for row in await self._saver.probes(_REMEMBERED_PROBES) if row.id != probe_id]
        except StoreError as error:  # The probe that has just ended must not be lost with them.
            log.error("%s", error)
            return []
