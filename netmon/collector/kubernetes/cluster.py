"""Joins the API server to the collector. Two threads make the calls, so a server that is away holds nothing up."""

from __future__ import annotations

import asyncio
import logging
import threading
from collections.abc import Callable
from typing import TypeVar

import msgspec

from netmon.base.text import printable
from netmon.collector.kubernetes.api import Api, ApiError, Pod
from netmon.collector.kubernetes.pods import PodJobs
from netmon.collector.kubernetes.taints import Tainter
from netmon.collector.settings import KubernetesSettings
from netmon.engine.engine import Engine
from netmon.model.report import MAX_REPORT_JOBS, Report

log = logging.getLogger(__name__)
T = TypeVar("T")
_ROUND_SECONDS, _MAX_BACKOFF_SECONDS = 0.5, 30.0
_WATCH_SECONDS = 60  # The server ends a watch after this, so that a connection that has died is noticed.
_UNKNOWN_VERSION = (410, 504)  # It is too old, or too new for a server whose data was restored.
_JOBS, _TAINTS = "Jobs that start or end in Kubernetes are not seen", "Taints are neither set nor cleared"
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Cluster:
    def __init__(self, api: Api, engine: Engine, settings: KubernetesSettings, clock: Callable[[], float]) -> None:
        self._api, self._engine, self._clock = api, engine, clock
        self.jobs = PodJobs()
        self._tainter = Tainter(api, engine, settings, clock) if settings.taint else None
        self._problems: dict[str, str | None] = {_JOBS: None, _TAINTS: None}
        self._version = ""  # The pods are known up to this version, or must be listed.
        self._stopped = threading.Event()

    @property
    def warnings(self) -> list[str]:
        remark = self._tainter.remark if self._tainter else None
        return list(filter(None, (*self._problems.values(), remark)))

    def add_jobs(self, report: Report, body: bytes, now: float) -> bytes:
        """Adds its node's jobs to an agent's report. Returns its new text, so that a replay has the same jobs."""
        at = now - (report.age_seconds or 0.0)
        if self.jobs.is_known:
            found = self.jobs.on(report.node, at)
        else:  # After a restart, the jobs that ran before go on until the server says otherwise.
            node = self._engine.state.nodes.get(report.node)
            found = [job for job in node.jobs if "/" in job] if node else []
        changed: dict[str, object] = {}
        if names := self.jobs.of_ranks(report.node, report.ranks, at):
            for rank in report.ranks:
                rank.job = names.get(rank.job, rank.job)
            for call in report.roll_calls:
                call.job = names.get(call.job or "", call.job)
            changed = {"ranks": report.ranks, "roll_calls": report.roll_calls}
        jobs = list(dict.fromkeys([*(names.get(job, job) for job in report.jobs), *found]))[:MAX_REPORT_JOBS]
        if jobs == report.jobs and not changed:
            return body
        report.jobs = jobs
        return msgspec.json.encode({**_members(body), **changed, "jobs": jobs})

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        steps = {_JOBS: self._follow_pods} | ({_TAINTS: self._taint} if self._tainter else {})
        for loss, step in steps.items():
            # A call that waits for the server cannot be interrupted, and must not keep the process from ending.
            threading.Thread(target=self._repeat, args=(loss, step), name="netmon-kubernetes", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _repeat(self, loss: str, step: Callable[[], None]) -> None:
        pause_seconds = 0.0
        while not self._stopped.wait(pause_seconds):
            try:
                step()
                problem = None
            except ApiError as error:
                problem = f"{loss}: {printable(str(error))}."
            except Exception:
                if self._stopped.is_set():
                    return
                log.exception("a call to Kubernetes failed, which is a bug")
                problem = f"{loss}: the collector's log says why."
            if problem and not self._problems[loss]:
                log.warning("%s", problem)
            elif self._problems[loss] and not problem:
                log.info("the Kubernetes API server answers again")
            self._problems[loss] = problem
            pause_seconds = min(2 * pause_seconds + _ROUND_SECONDS, _MAX_BACKOFF_SECONDS) if problem else _ROUND_SECONDS

    def _in_loop(self, call: Callable[[], T]) -> T:
        """Runs a call on the event loop's thread, which alone may use the engine, the clock and the jobs."""

        async def run() -> T:
            return call()

        return asyncio.run_coroutine_threadsafe(run(), self._loop).result()

    def _follow_pods(self) -> None:
        """Lists the pods, or watches them for a while."""
        self._in_loop(lambda: self.jobs.forget_old(self._clock()))
        if not self._version:
            pods, self._version = self._api.pods()
            self._in_loop(lambda: self.jobs.note_all(pods, self._clock()))
            return
        try:
            # After a failure, a short watch shows soonest that the server is back.
            for change, pod in self._api.pod_changes(self._version, 1 if self._problems[_JOBS] else _WATCH_SECONDS):
                self._version = pod.metadata.resource_version
                if change != "BOOKMARK":
                    self._loop.call_soon_threadsafe(self._note, pod, change == "DELETED")
        except ApiError as error:
            if error.status_code not in _UNKNOWN_VERSION:
                raise
            self._version = ""

    def _note(self, pod: Pod, is_gone: bool) -> None:
        self.jobs.note(pod, self._clock(), is_gone)

    def _taint(self) -> None:
        assert self._tainter is not None
        remark = self._tainter.remark
        if wishes := self._in_loop(self._tainter.wishes):
            self._tainter.grant(wishes)
        if self._tainter.remark not in (None, remark):
            log.warning("%s", self._tainter.remark)
