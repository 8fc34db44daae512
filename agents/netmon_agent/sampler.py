"""Reads every source and combines the results into one report."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

from netmon import __version__
from netmon.model.report import HostPort, Report, Role, SourceStatus, Unread
from netmon.state.roles import infer_roles
from netmon_agent.guard import Guard, attempt
from netmon_agent.settings import AgentSettings
from netmon_agent.sources.base import Job, Reading, Round, Source, Unavailable
from netmon_agent.sources.registry import SOURCES
from netmon_agent.sources.slurm_jobs import SlurmJobs
from netmon_agent.sources.sysfs import is_live, read_text

T = TypeVar("T")
# NVML takes seconds to start on GPUs that are not in persistence mode.
_FIRST_PATIENCE_FACTOR = 4
# A copied tree did not boot with this machine, so its uptime is put past the time in which a node counts as starting.
_COPY_HEAD_START_SECONDS = 300.0
_HUNG = "a call into the driver has not returned"
# The collector refuses a whole report that exceeds one of these limits.
_MAX_UNREAD, _MAX_PORTS, _MAX_COUNTERS, _MAX_GAUGES, _MAX_TEXT, _MAX_JOBS = 256, 512, 512, 64, 2000, 1024
# These are all the fields that infer_roles uses.
_ROLE_FACTS = attrgetter("device", "port", "role", "state", "rate_gbps", "link_layer", "board_id", "subnet")


class Sampler:
    """Reads the registered sources. A call that has not returned after `patience_seconds` is reported as hung."""

    def __init__(self, settings: AgentSettings, sysfs_root: Path, patience_seconds: float = 2.5) -> None:
        self._node = settings.node_name()
        self._interval_seconds = settings.interval_seconds
        self._patience_seconds = patience_seconds
        self._agent_id = os.urandom(8).hex()
        self._boot_id = read_text(Path("/proc/sys/kernel/random/boot_id")) or self._agent_id
        self.head_start_seconds = 0.0 if is_live(sysfs_root) else _COPY_HEAD_START_SECONDS
        self._versions = {"netmon": __version__, "kernel": os.uname().release}
        if ofed := read_text(sysfs_root / "module/mlx5_core/version"):
            self._versions["mlx5_core"] = ofed
        self._sources: list[Source] = [_source_class(name)(settings, sysfs_root) for name in SOURCES]
        self._jobs = SlurmJobs(sysfs_root, settings.slurm.spool_dir, self._node)
        self._finding: Guard[str, dict[str, Job]] = Guard()
        self._reading: Guard[tuple[str, str], Reading] = Guard()
        self._best_gbps: dict[str, float] = {}
        self._roles: dict[str, Role] = {}
        self._roles_follow_from: list[object] = []
        self._sequence = 0
        self._first = True
        self._lock = threading.Lock()

    def __enter__(self) -> Sampler:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            Guard[str, None]().run({source.name: source.close for source in self._sources}, self._patience_seconds)

    def read(self, everything: bool = False, verbatim: bool = False) -> Report:
        """Returns a report of the node. It is thread-safe.

        With `everything`, the counters that change slowly are read too. Such a report has no sequence number, and does
        not affect what the regular reports hold. `verbatim` keeps counters that are meaningless on their type of port;
        they may be shown, but never judged.
        """
        with self._lock:
            patience_seconds = self._patience_seconds * (_FIRST_PATIENCE_FACTOR if self._first else 1)
            self._first = False
            found = self._find_jobs(patience_seconds)
            turn = Round(time.monotonic(), everything, verbatim)
            report = self._begin(turn)
            calls = {
                (name, subject): partial(job, turn)
                for name, (jobs, _) in found.items()
                if not isinstance(jobs, Exception)
                for subject, job in jobs.items()
            }
            results = self._reading.run(calls, patience_seconds)
            for source in self._sources:
                report.sources.append(_gather(report, source, found.get(source.name), results))
            for reading, _ in results.values():
                if isinstance(reading, Reading) and (reading.port_counters or reading.port_gauges):
                    _add_port_values(report.ports, reading)
            report.jobs = list(dict.fromkeys([*report.jobs, *(rank.job for rank in report.ranks)]))
            _trim(report)
            self._give_roles(report.ports)
            return report

    def _find_jobs(self, patience_seconds: float) -> dict[str, tuple[dict[str, Job] | Exception, float]]:
        starting = {source.name: source.jobs for source in self._sources if source.must_start()}
        found = self._finding.run(starting, patience_seconds) if starting else {}
        return found | {source.name: attempt(source.jobs) for source in self._sources if source.name not in starting}

    def _begin(self, turn: Round) -> Report:
        self._sequence += not turn.everything
        return Report(
            schema=1,
            node=self._node,
            boot_id=self._boot_id,
            time=time.time(),
            monotonic_seconds=turn.started + self.head_start_seconds,
            agent_id=self._agent_id,
            sequence=None if turn.everything else self._sequence,
            interval_seconds=self._interval_seconds,
            versions=self._versions.copy(),
            jobs=self._jobs.read(),
        )

    def _give_roles(self, ports: list[HostPort]) -> None:
        facts: list[object] = [_ROLE_FACTS(port) for port in ports]
        if facts != self._roles_follow_from:
            # A port that slows down or goes down keeps the role that it had at its highest rate.
            for port in ports:
                if port.state == "ACTIVE" and port.rate_gbps:
                    self._best_gbps[port.key] = max(port.rate_gbps, self._best_gbps.get(port.key, 0.0))
            self._roles, self._roles_follow_from = infer_roles(ports, self._best_gbps), facts
        for port in ports:
            if port.role is None:
                port.role, port.role_inferred = self._roles[port.key], True


def _source_class(name: str) -> Any:
    """Returns the class that `MODULE:CLASS` names. pkgutil does the same, but would add to every agent's memory."""
    module, _, attribute = name.partition(":")
    return getattr(import_module(module), attribute)


def _gather(
    report: Report,
    source: Source,
    found: tuple[dict[str, Job] | Exception, float] | None,
    results: Mapping[tuple[str, str], tuple[Reading | Exception, float]],
) -> SourceStatus:
    """Adds a source's readings to the report, and returns its status, which is `ok` only if no device failed."""
    if found is None:
        return SourceStatus(name=source.name, state="hung", detail=_HUNG)
    jobs, seconds = found
    if isinstance(jobs, Exception):
        state = jobs.state if isinstance(jobs, Unavailable) else "failed"
        return SourceStatus(name=source.name, state=state, detail=_cause(jobs))
    states, notes = set(), []
    for subject in jobs:
        reading, took = results.get((source.name, subject), (None, 0.0))
        seconds += took
        if isinstance(reading, Reading):
            states.add("failed" if reading.failed else "ok")
        elif isinstance(reading, Unavailable) and reading.state == "absent":
            states.add("absent")
            reading = Reading(note=_cause(reading))
        else:
            states.add("hung" if reading is None else "failed")
            reason = _HUNG if reading is None else _cause(reading)
            reading = source.stand_in(subject)
            reading.note = f"{subject}: {reason}"
            reading.unread.append(Unread(source=source.name, subject=subject, reason=reason))
        report.ports += reading.ports
        report.interfaces += reading.interfaces
        report.gpus += reading.gpus
        report.ranks += reading.ranks
        report.unread += reading.unread
        report.versions.update(reading.versions)
        notes.append(reading.note)
    state = next((state for state in ("hung", "failed", "ok") if state in states), "absent")
    detail = "; ".join(dict.fromkeys(filter(None, notes)))[:_MAX_TEXT]
    return SourceStatus(name=source.name, state=state, duration_seconds=round(seconds, 6), detail=detail)


def _add_port_values(ports: list[HostPort], reading: Reading) -> None:
    """Adds one source's values to the ports that another found. It drops values that would invalidate the report."""
    for port in ports:
        if port.state or port.counters:  # a port that did not answer must not look as if it had
            counters = {name: n for name, n in reading.port_counters.get(port.key, {}).items() if 0 <= n < 1 << 64}
            gauges = {name: x for name, x in reading.port_gauges.get(port.key, {}).items() if math.isfinite(x)}
            port.counters = _merged(port.counters, counters, _MAX_COUNTERS)
            port.gauges = _merged(port.gauges, gauges, _MAX_GAUGES)


def _merged(own: dict[str, T], extra: dict[str, T], limit: int) -> dict[str, T]:
    """Returns a new dict of at most `limit` entries, in which `own` comes first and keeps its values."""
    return dict(islice((own | extra | own).items(), limit))


def _cause(error: Exception) -> str:
    known = isinstance(error, Unavailable | OSError)
    return (str(error) if known else f"{type(error).__name__}: {error}")[:_MAX_TEXT]


def _trim(report: Report) -> None:
    if (extra := len(report.ports) - _MAX_PORTS) > 0:
        reason, remedy = f"a report holds at most {_MAX_PORTS} ports", "choose some with the `devices` setting"
        report.unread.insert(0, Unread(source="rdma", subject=f"{extra} ports", reason=reason, remedy=remedy))
        del report.ports[_MAX_PORTS:]
    del report.unread[_MAX_UNREAD:], report.jobs[_MAX_JOBS:]
