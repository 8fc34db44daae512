"""Hands a probe to its nodes, brings them together, and ends it if one of them drops out."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from netmon.base.errors import InputError
from netmon.base.hostlists import brief
from netmon.collector.conclusions import Result
from netmon.model.probe import ProbeRequest, ProbeStatus, Rendezvous, Work, WorkUpdate
from netmon.model.scaling import failed_probe

_SILENT_SECONDS = 30.0
# After another node fails, the collector waits this long for the first node's result, which has the runs so far.
_FAILURE_GRACE_SECONDS = 2.0
# The nodes keep to the deadline themselves, and can say more about why it passed.
_DEADLINE_GRACE_SECONDS = 2.0


class NodesBusyError(InputError):
    pass


@dataclass
class _Active:
    status: ProbeStatus
    work: Work
    taken_by: float
    updates: dict[str, WorkUpdate] = field(default_factory=dict)
    heard_at: dict[str, float] = field(default_factory=dict)
    failure: tuple[Result, float] | None = None

    @property
    def ends_by(self) -> float:
        return self.status.started_at + self.work.plan.deadline_seconds


class Dispatch:
    def __init__(self, on_end: Callable[[ProbeStatus, Result], None]) -> None:
        self._on_end = on_end
        self._active: dict[str, _Active] = {}
        self._by_node: dict[str, _Active] = {}

    def status(self, probe_id: str) -> ProbeStatus | None:
        active = self._active.get(probe_id)
        return active.status if active else None

    def start(self, request: ProbeRequest, work: Work, pick_up_seconds: float, now: float) -> ProbeStatus:
        """Starts a probe and returns its status. The id and the expiry of `work` are filled in later."""
        if busy := [node for node in work.nodes if node in self._by_node]:
            raise NodesBusyError(f"probe {self._by_node[busy[0]].status.id} is still running on {brief(busy)}")
        status = ProbeStatus(id=secrets.token_hex(8), state="waiting", request=request, started_at=now)
        status.progress = [f"waiting for the agents on {brief(work.nodes)}"]
        active = self._active[status.id] = _Active(status, replace(work, id=status.id), now + pick_up_seconds)
        self._by_node.update(dict.fromkeys(work.nodes, active))
        return status

    def has_work_for(self, node: str) -> bool:
        return node in self._by_node and node not in self._by_node[node].updates

    def offer(self, node: str, now: float) -> list[Work]:
        return [_work(self._by_node[node], now)] if self.has_work_for(node) else []

    def work_of(self, probe_id: str) -> Work | None:
        active = self._active.get(probe_id)
        return active.work if active else None

    def update(self, probe_id: str, update: WorkUpdate, result: Result | None, now: float) -> Work | None:
        """Returns the work as it now stands, or None once it is over. `result` is the update's, once checked."""
        active = self._active.get(probe_id)
        if active is None or update.node not in active.work.nodes:
            return None
        active.updates[update.node], active.heard_at[update.node] = replace(update, result=None), now
        nodes, status = active.work.nodes, active.status
        if update.node == nodes[0]:
            status.progress[1:] = update.progress
        if result and update.node == nodes[0]:
            first_failure = active.failure[0] if active.failure and result.failed else None
            self._end(active, first_failure._replace(runs_from=result.body) if first_failure else result, now)
            return None
        if result:
            active.failure = active.failure or (result, now)
            if status.state == "waiting":
                self._end(active, result, now)
                return None
        elif status.state == "waiting":
            self._meet(active)
        return _work(active, now)

    def cancel(self, probe_id: str, cause: str, now: float) -> None:
        if active := self._active.get(probe_id):
            self._end(active, _failed(cause, []), now)

    def cancel_all(self, cause: str, now: float) -> None:
        for probe_id in list(self._active):
            self.cancel(probe_id, cause, now)

    def expire(self, now: float) -> None:
        for active in list(self._active.values()):
            if result := _overdue(active, now):
                self._end(active, result, now)

    @staticmethod
    def _meet(active: _Active) -> None:
        updates = [active.updates.get(node) for node in active.work.nodes]
        ready = [update for update in updates if update and update.state == "ready" and update.rendezvous]
        if len(ready) == len(updates) and (first := ready[0].rendezvous):
            ranks = [update.ranks for update in ready]
            active.work.rendezvous = Rendezvous(address=first.address, port=first.port, ranks_per_node=ranks)
            active.status.state = "running"

    def _end(self, active: _Active, result: Result, now: float) -> None:
        del self._active[active.status.id]
        for node in active.work.nodes:
            del self._by_node[node]
        active.status.state, active.status.ended_at = "done", now
        self._on_end(active.status, result)


def _failed(cause: str, nodes: list[str]) -> Result:
    return Result.of(failed_probe(cause, nodes))


def _work(active: _Active, now: float) -> Work:
    return replace(active.work, expires_in_seconds=max(active.ends_by - now, 0.0))


def _overdue(active: _Active, now: float) -> Result | None:
    if active.failure and now - active.failure[1] > _FAILURE_GRACE_SECONDS:
        return active.failure[0]
    late = now > active.ends_by + _DEADLINE_GRACE_SECONDS
    nodes = active.work.nodes
    if (missing := [node for node in nodes if node not in active.updates]) and now > min(
        active.taken_by, active.ends_by
    ):
        return _failed(f"no agent on {brief(missing)} took the work", missing)
    at_work = [node for node, update in active.updates.items() if update.state != "done"]
    if silent := [node for node in at_work if now - active.heard_at[node] > (5.0 if late else _SILENT_SECONDS)]:
        return _failed(f"the agent on {brief(silent)} fell silent", silent)
    if late:
        slow = [node for node in at_work if active.updates[node].state == "preparing"]
        return _failed(f"{brief(slow)} never became ready" if slow else "it passed its deadline", slow)
    return None
