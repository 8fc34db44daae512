"""Has a worker judge the calls of traced jobs, one job at a time."""

from __future__ import annotations

import asyncio
import logging

from netmon.collector.worker import Worker, WorkerError
from netmon.engine.job_watch import JobWatch
from netmon.model.job import JobDocument
from netmon.rules.jobs.live import Judgement, judge_case

log = logging.getLogger(__name__)


class JobJudge:
    def __init__(self, watch: JobWatch) -> None:
        # It starts with the first traced job. The fabric's status does not depend on it.
        self._watch, self._worker = watch, Worker("traced jobs", lambda: None)
        self._running: asyncio.Task[None] | None = None

    def start_if_due(self) -> None:
        if self._watch.cases and (self._running is None or self._running.done()):
            self._running = asyncio.create_task(self._judge())

    async def bring_up_to_date(self, seconds: float) -> None:
        self.start_if_due()
        if self._running:
            await asyncio.wait([self._running], timeout=seconds)

    async def _judge(self) -> None:
        while self._watch.cases:
            case = self._watch.cases.pop(job := next(iter(self._watch.cases)))
            try:
                judgement = await self._worker.run(judge_case, case)
            except WorkerError as error:
                log.error("cannot judge the traces of a job: %s", error)
                failed = JobDocument(verdict="undetermined", summary=f"Its traces could not be judged: {error}")
                judgement = Judgement(None, failed, {})
            self._watch.take(job, case, judgement)

    async def stop(self) -> None:
        if running := self._running:
            running.cancel()
            await asyncio.wait([running])
        await self._worker.stop()
