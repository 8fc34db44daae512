"""Decides when congestion is traced, and has a worker do it on a snapshot."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable

from netmon.collector.worker import Worker, WorkerError
from netmon.engine.engine import Engine
from netmon.engine.tracing import trace_snapshot
from netmon.state.fabric import Fabric
from netmon.state.snapshot import snapshot_of

log = logging.getLogger(__name__)
# The pause after a trace is this many times its duration: short while a stall is new, and long otherwise.
_HURRIED_PAUSE_FACTOR, _PAUSE_FACTOR = 1.0, 9.0
_MAX_PAUSE_SECONDS = 10.0


class Tracer:
    def __init__(
        self, engine: Engine, clock: Callable[[], float], worker: Worker, on_trace: Callable[[], None]
    ) -> None:
        self._engine, self._clock, self._worker, self._on_trace = engine, clock, worker, on_trace
        self._running: asyncio.Task[None] | None = None
        self._traced_revision, self._traced_at, self._ended_at = -1, 0.0, 0.0
        self.took_seconds = 0.0
        self._errors: dict[str, str] = {}  # This has each fabric whose last trace failed.

    @property
    def error(self) -> str | None:
        return next(iter(self._errors.values()), None)

    def start_if_due(self, waiting: list[Fabric]) -> None:
        engine = self._engine
        is_new = self._clock() - engine.stall_began_at < engine.state.limits.load_window_seconds
        pause_seconds = min(
            self.took_seconds * (_HURRIED_PAUSE_FACTOR if is_new else _PAUSE_FACTOR), _MAX_PAUSE_SECONDS
        )
        if time.monotonic() - self._ended_at >= pause_seconds:
            self._start(waiting)

    async def bring_up_to_date(self, waiting: list[Fabric], seconds: float) -> None:
        """Waits, for at most that long, until a trace has seen all the reports that have been applied."""
        for _ in range(2):  # One that is running may have begun too early.
            self._start(waiting)
            if self._running and not self._worker.is_down:
                await asyncio.wait([self._running], timeout=seconds)

    def _start(self, waiting: list[Fabric]) -> None:
        self._errors = {fabric.name: self._errors[fabric.name] for fabric in waiting if fabric.name in self._errors}
        has_news = (
            self._engine.revision != self._traced_revision or self._clock() - self._traced_at >= _MAX_PAUSE_SECONDS
        )
        if waiting and self._running is None and (has_news or self._errors):
            self._traced_revision, self._traced_at = self._engine.revision, self._clock()
            self._running = asyncio.create_task(self._trace(waiting))

    async def _trace(self, fabrics: list[Fabric]) -> None:
        started = time.monotonic()
        try:
            for fabric in fabrics:
                try:
                    await self._trace_one(fabric)
                    self._errors.pop(fabric.name, None)
                except Exception as error:  # Whatever it was, the status must not stay healthy.
                    log.error("cannot trace %s: %s", fabric.name, error, exc_info=not isinstance(error, WorkerError))
                    self._errors[fabric.name] = str(error) or type(error).__name__
                self._on_trace()
        finally:
            self._running, self._ended_at = None, time.monotonic()
            self.took_seconds = self._ended_at - started

    async def _trace_one(self, fabric: Fabric) -> None:
        state, topology = self._engine.state, fabric.topology
        if state.fabrics.get(fabric.name) is not fabric:
            return
        now, snapshot = self._clock(), snapshot_of(state, [fabric], with_routes=True)
        await asyncio.sleep(0)
        trace = await self._worker.run(trace_snapshot, snapshot, fabric.name, now)
        # Meanwhile it may have been forgotten, renamed or given other cables.
        if state.fabrics.get(fabric.name) is fabric and fabric.topology is topology:
            self._engine.traces[fabric.name] = trace

    async def stop(self) -> None:
        if running := self._running:
            running.cancel()
            await asyncio.wait([running])
