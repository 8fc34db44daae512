"""Runs `netmon audit` for the console. It has a worker of its own, since a large audit would hold up the scrapes."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Sequence

import msgspec

from netmon.base.errors import NetmonError
from netmon.collector.page.told import Document, told
from netmon.collector.service import Collector
from netmon.collector.snapshot import snapshot_pieces
from netmon.collector.worker import Worker
from netmon.model.health import Health
from netmon.storage.recording import Snapshot

_MAX_FINDINGS, _MAX_NAMES = 200, 200
_KEPT_SECONDS = 600.0  # Whoever opens the view within this time gets the last result.


def run_audit(health: Health, snapshot: Sequence[bytes]) -> Document:
    from netmon.audit.live import from_collector
    from netmon.audit.verdict import audit

    result = audit(from_collector(health, msgspec.json.decode(b"".join(snapshot), type=Snapshot), None))
    rows = [told(finding, _MAX_NAMES) for finding in result.findings[:_MAX_FINDINGS]]
    fields = {name: getattr(result, name) for name in ("status", "summary", "as_of", "blind_spots")}
    return {**fields, "findings": {"rows": rows, "count": len(result.findings)}}


class Audits:
    def __init__(self, collector: Collector) -> None:
        self._collector, self._worker = collector, Worker("audits", lambda: None)
        self._running: asyncio.Task[None] | None = None
        self._result: Document | None = None
        self._error: str | None = None

    def document(self, start: str | None) -> Document:
        """`start` is `again`, or `if_old`. Only one audit runs at a time."""
        is_old = not self._result or self._result["as_of"] < self._collector.clock() - _KEPT_SECONDS
        if not self._running and (start == "again" or (start and is_old)):
            self._running, self._error = asyncio.create_task(self._run()), None
        return {"is_running": bool(self._running), "result": self._result, "error": self._error}

    async def _run(self) -> None:
        try:
            snapshot = await snapshot_pieces(self._collector, self._worker)
            self._result = await self._worker.run(run_audit, await self._collector.health(), snapshot)
        except NetmonError as error:
            self._error = str(error)
        finally:
            await self._worker.stop()  # This gives its memory back.
            self._running = None

    async def stop(self) -> None:
        if running := self._running:
            running.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await running
