"""Which jobs ran on which node, and when, going by the pods."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from netmon.collector.kubernetes.api import Pod, Variable
from netmon.importers.prometheus.host_names import short
from netmon.model.report import Rank

# The first that a pod has names its job. The pods of a JobSet, and Kubeflow's launcher, also have a Job's labels.
_JOB_LABELS = (
    "jobset.sigs.k8s.io/jobset-name",
    "training.kubeflow.org/job-name",
    "volcano.sh/job-name",
    "ray.io/cluster",
    "leaderworkerset.sigs.k8s.io/name",
    "batch.kubernetes.io/job-name",
    "job-name",
)
_GROUP_LABEL = "leaderworkerset.sigs.k8s.io/group-index"  # Each group of such a set is a program of its own.
_NAMING_VARIABLE, _FOLDER_VARIABLE = "NETMON_TRACE_JOB", "NETMON_TRACE_DIR"
_FIELD = re.compile(r"metadata\.(labels|annotations)\['(.+)'\]")
_DEVICE = re.compile(r"(nvidia\.com|amd\.com|habana\.ai|rdma)/.+|.+/(.*(gpu|rdma).*|efa)")
_KEPT_SECONDS = 3600.0  # A pod that has ended is remembered for the reports that come late.


def job_of(pod: Pod) -> str | None:
    """Returns the id of the job that a pod belongs to, if it has one and uses GPUs or RDMA."""
    containers, labels = pod.spec.containers, pod.metadata.labels
    if name := _given_name(pod):
        return name
    limits = (limit for container in containers for limit in container.resources.limits.items())
    if not (pod.spec.resource_claims or any(_DEVICE.fullmatch(name) and count != "0" for name, count in limits)):
        return None
    if not (name := next(filter(None, map(labels.get, _JOB_LABELS)), None)):
        return None
    return f"{pod.metadata.namespace}/{name}" + (f"-{labels[_GROUP_LABEL]}" if _GROUP_LABEL in labels else "")


def _given_name(pod: Pod) -> str | None:
    """A traced job's ranks report under this name."""
    given = (_value(own, pod) for own in _variables(pod) if own.name == _NAMING_VARIABLE)
    return next((name for name in given if 0 < len(name) <= 255 and "$(" not in name), None)


def _has_unnamed_ranks(pod: Pod) -> bool:
    return not _given_name(pod) and any(own.name in (_NAMING_VARIABLE, _FOLDER_VARIABLE) for own in _variables(pod))


def _variables(pod: Pod) -> Iterator[Variable]:
    return (own for container in pod.spec.containers for own in container.env)


def _value(variable: Variable, pod: Pod) -> str:
    path = variable.value_from.field_ref.field_path if variable.value_from else ""
    if found := _FIELD.fullmatch(path):
        return (pod.metadata.labels if found[1] == "labels" else pod.metadata.annotations).get(found[2], "")
    return variable.value


@dataclass
class _Stay:
    job: str
    has_unnamed_ranks: bool
    since: float
    until: float = math.inf


class PodJobs:
    def __init__(self) -> None:
        self.is_known = False  # The pods have been listed at least once.
        self._stays: dict[str, dict[str, _Stay]] = {}  # The keys are a node's name, and then a pod's uid.
        self._full_names: dict[str, set[str]] = {}  # A report may name its node without the domain.
        self._rank_jobs: dict[str, dict[str, str]] = {}

    def note_all(self, pods: Sequence[Pod], now: float) -> None:
        """Takes a whole list. The pods that it lacks have ended at some time since the last news."""
        listed = {pod.metadata.uid for pod in pods}
        for stays in self._stays.values():
            for uid in stays.keys() - listed:
                stays[uid].until = min(stays[uid].until, now)
        for pod in pods:
            self.note(pod, now)
        self.is_known = True

    def note(self, pod: Pod, now: float, is_gone: bool = False) -> None:
        node, uid = pod.spec.node_name, pod.metadata.uid
        # On a node that is down, a pod that was told to go stays in the list for ever.
        job = None if is_gone or pod.metadata.deletion_timestamp else job_of(pod)
        stays = self._stays.get(node, {})
        if job is None:
            if uid in stays:
                stays[uid].until = min(stays[uid].until, now)
        elif uid in stays:
            stays[uid] = _Stay(job, _has_unnamed_ranks(pod), stays[uid].since)
        else:
            started = pod.status.start_time
            stays[uid] = _Stay(job, _has_unnamed_ranks(pod), min(started.timestamp(), now) if started else now)
            self._stays[node] = stays
            self._full_names.setdefault(short(node), set()).add(node)

    def forget_old(self, now: float) -> None:
        """Forgets the pods that ended long ago, and the nodes with no others. An autoscaler never reuses a name."""
        for node, stays in list(self._stays.items()):
            for uid in [uid for uid, stay in stays.items() if stay.until <= now - _KEPT_SECONDS]:
                del stays[uid]
            if not stays:
                del self._stays[node]
                self._rank_jobs.pop(node, None)
                self._full_names[name := short(node)].remove(node)
                if not self._full_names[name]:
                    del self._full_names[name]
                    self._rank_jobs.pop(name, None)

    def on(self, node: str, at: float) -> list[str]:
        return sorted({stay.job for stay in self._stays_on(node, at)})

    def of_ranks(self, node: str, ranks: Sequence[Rank], at: float) -> dict[str, str]:
        """Returns the pods' job for each id that ranks gave themselves, or each node would seem to run two jobs.

        An id keeps its job while the node reports it, since a rank's end is reported after its pod has gone.
        """
        before, ids = self._rank_jobs.pop(node, {}), {rank.job for rank in ranks}
        found = {own: job for own, job in before.items() if own in ids}
        if stays := self._stays_on(node, at) if ids else []:
            jobs = {stay.job for stay in stays}
            traced = {stay.job for stay in stays if stay.has_unnamed_ranks}
            alive = {rank.job for rank in ranks if rank.state != "gone"}
            # A new id is of the one job that lacks ranks. The next job on a node may use the same id.
            new = [own for own in alive - jobs if found.get(own) not in jobs]
            free = traced - {found.get(own) for own in alive}
            if len(new) == len(free) == 1:
                # The dead ranks of an earlier try must not pass for this one's.
                found = {own: job for own, job in found.items() if job not in free} | {new[0]: free.pop()}
        if found:
            self._rank_jobs[node] = found
        return found

    def _stays_on(self, node: str, at: float) -> list[_Stay]:
        if node not in self._stays and len(names := self._full_names.get(node, set())) == 1:
            [node] = names
        return [stay for stay in self._stays.get(node, {}).values() if stay.since <= at < stay.until]
