"""Runs this node's part of one probe that the collector has asked for."""

from __future__ import annotations

import contextlib
import logging
import threading
import time

import msgspec

from netmon.base.errors import CollectorError, NetmonError, ProbeError
from netmon.client import Client
from netmon.model.probe import Rendezvous, Work, WorkReply, WorkUpdate
from netmon.model.scaling import Scaling, failed_probe
from netmon_agent.probes import addresses, conductor, guards
from netmon_agent.probes.session import RankFailure, Seat, Session, worker_environment
from netmon_agent.sampler import Sampler
from netmon_agent.settings import AgentSettings

log = logging.getLogger(__name__)
_UPDATE_SECONDS = 0.5
_RESULT_RETRY_SECONDS = 30.0


class ProbeTask(threading.Thread):
    """A thread that sends the probe's progress to the collector, while a second thread runs the probe."""

    def __init__(self, work: Work, settings: AgentSettings, sampler: Sampler, url: str) -> None:
        super().__init__(name="probe", daemon=True)
        self._work, self._settings, self._sampler, self._url = work, settings.probe, sampler, url
        self._node = settings.node_name()
        self._update = WorkUpdate(node=self._node, state="preparing")
        self._lines: list[str] = []
        self._rendezvous: Rendezvous | None = None
        self._cancelled, self._abandoned = threading.Event(), threading.Event()

    def abandon(self) -> None:
        self._abandoned.set()
        self._cancelled.set()
        self.join(15)

    def run(self) -> None:
        with Client(self._url, "agent", timeout_seconds=3) as client:
            probe = threading.Thread(target=self._probe, args=(client.host,), daemon=True)
            probe.start()
            while probe.is_alive():
                if not self._cancelled.is_set():
                    self._tell(client)
                probe.join(_UPDATE_SECONDS)
            until = time.monotonic() + _RESULT_RETRY_SECONDS
            while not self._tell(client) and time.monotonic() < until and not self._abandoned.wait(1):
                pass

    def _tell(self, client: Client) -> bool:
        update = msgspec.structs.replace(self._update, progress=list(self._lines))
        try:
            work = client.call("POST", f"/api/v1/probes/{self._work.id}/updates", WorkReply, update).work
        except CollectorError as error:
            log.debug("probe %s: %s", self._work.id, error)
            return False
        if work is None:
            self._cancelled.set()
        else:
            self._rendezvous = work.rendezvous
        return True

    def _set(self, **fields: object) -> None:
        self._update = msgspec.structs.replace(self._update, **fields)

    def _probe(self, collector_host: str) -> None:
        log.info("probe %s: starting", self._work.id)
        try:
            with contextlib.ExitStack() as stack:
                result = self._take_part(stack, collector_host)
        except NetmonError as error:
            result = failed_probe(f"{self._node}: {error}", [self._node])
        except Exception as error:
            log.exception("probe %s crashed", self._work.id)
            result = failed_probe(f"{self._node}: the agent crashed: {error!r}", [self._node])
        if self._abandoned.is_set():
            result = failed_probe(f"the agent on {self._node} was stopped", [self._node])
        log.info("probe %s: %s", self._work.id, result.summary if result else "done")
        self._set(state="done", result=result)

    def _take_part(self, stack: contextlib.ExitStack, collector_host: str) -> Scaling | None:
        """Runs this node's ranks. The first node returns the verdict, and the others return None or a failure."""
        work, settings = self._work, self._settings
        if not settings.enabled:
            raise ProbeError("probes are turned off in its settings (probe.enabled)")
        if self._node not in work.nodes:
            raise ProbeError("the work is for other nodes")
        index = work.nodes.index(self._node)
        stack.enter_context(guards.one_probe_at_a_time(self._node, work.id))
        address = (
            addresses.address_of(settings.interface)
            if settings.interface
            else addresses.address_towards(collector_host)
        )
        environment = worker_environment(settings, work.plan, addresses.interface_with(address), len(work.nodes) == 1)
        session = stack.enter_context(
            Session(settings, self._sampler, environment, work.expires_in_seconds, self._cancelled)
        )
        listener = stack.enter_context(addresses.listen(address)) if index == 0 else None
        gpus = session.start(1, listener)
        if not (work.plan.force and settings.allow_force):
            how = "to probe it anyway, set probe.allow_force on the node and pass --force"
            report = self._sampler.read(everything=True)
            guards.refuse_other_jobs(work.job, report.jobs, settings.only_in_allocation, how)
            guards.refuse_busy_gpus(gpus, report.gpus, how)
        ranks = max(len(gpus), 1)
        session.start(ranks - 1)
        mine = Rendezvous(address=address, port=listener.getsockname()[1] if listener else 0)
        if listener:
            listener.close()  # The worker has its own copy, which must be the only one left open.
        self._set(state="ready", ranks=ranks, rendezvous=mine)

        meeting = self._await_rendezvous(session)
        first = sum(meeting.ranks_per_node[:index])
        seats = [Seat(first + local, index, local, local if gpus else None) for local in range(ranks)]
        rank_nodes = [
            node for node, count in zip(work.nodes, meeting.ranks_per_node, strict=True) for _ in range(count)
        ]
        session.join(seats, self._node, len(rank_nodes), meeting.address, meeting.port, work.id)
        self._set(state="running")
        if index == 0:
            return conductor.lead(
                session,
                conductor.Brief(work.plan, work.collapse_ratio, work.hold_seconds),
                rank_nodes,
                self._lines.append,
            )
        try:
            session.follow()
        except RankFailure as failure:
            return conductor.describe_failure(failure, rank_nodes)
        return None

    def _await_rendezvous(self, session: Session) -> Rendezvous:
        while self._rendezvous is None:
            if self._cancelled.wait(0.05) or session.seconds_left <= 0:
                raise ProbeError("the other nodes never became ready")
        return self._rendezvous
