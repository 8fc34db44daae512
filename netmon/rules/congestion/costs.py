"""Estimates what a cause of congestion costs each job."""

from __future__ import annotations

from collections import defaultdict
from itertools import chain, combinations_with_replacement
from typing import NamedTuple

import numpy as np

from netmon.rules.congestion.causes import Cause
from netmon.rules.congestion.jobs import Job, exceeds, is_same
from netmon.rules.congestion.parameters import EXACT_FACTOR, SAME_FACTOR, STRAY_RATIO
from netmon.rules.congestion.roots import Tracer
from netmon.state.columns import Array
from netmon.state.window import MIN_WAIT_RATIO


class Loss(NamedTuple):
    """The ratios are shares of the time that a job spends communicating: now, and on a free fabric."""

    place: int  # This is the job's place in `Traffic.jobs`.
    job: Job
    taken_ratio: float
    needed_ratio: float
    is_measured: bool  # Its own adapters were seen to wait.
    is_sure: bool  # Otherwise it is one of several jobs that may use the link.
    lost_bytes_per_s: float  # Its adapters could have sent this much in the time that it loses.
    slowed_by: tuple[str, ...] = ()  # These other jobs fill the link.
    is_slowed_surely: bool = True  # Otherwise their loads only suggest that they do.

    @property
    def slowdown(self) -> float:
        return self.taken_ratio / self.needed_ratio


def losses_of(tracer: Tracer, cause: Cause) -> list[Loss]:
    """Returns the jobs that lose time, the worst first."""
    links, traffic, root = tracer.links, tracer.traffic, cause.links[0]
    hosts = defaultdict(list)
    for victim in cause.victims[links.from_host[cause.victims]].tolist():
        hosts[int(traffic.job[victim])].append(victim)
    users = [int(traffic.job[root])] if links.to_host[root] else traffic.jobs_below(root)
    if hosts and links.is_trunk[root]:
        users = [place for place in users if place in hosts]
    losses = []
    for place in {*users, *hosts}:
        job, own = traffic.jobs[place], np.array(hosts.get(place, []), np.intp)
        blocked = np.intersect1d(own, cause.blocked)
        if place == traffic.job[root]:
            taken, needed = _of_receiver(tracer, cause)
        elif len(blocked):
            taken, needed = _measured(tracer, root, blocked)
        else:
            taken, needed = _estimated_ratio(tracer, cause, job, own), job.pace_ratio
        if cause.kind == "slow_receiver" and job.ids:  # The job may have all but stopped.
            needed = max(needed, MIN_WAIT_RATIO)
        if needed >= MIN_WAIT_RATIO and exceeds(taken, needed):
            lost = (taken - needed) * float(links.capacity_bytes_per_s[traffic.senders[place]].sum())
            is_measured = bool(len(blocked))
            losses.append(Loss(place, job, taken, needed, is_measured, is_measured or users == [place], lost))
    fillers, is_sure = _fillers(tracer, cause, [loss for loss in losses if loss.place in users])

    def blaming(loss: Loss) -> Loss:
        others = (traffic.jobs[other].ids for other in fillers if traffic.are_strangers(loss.place, other))
        return loss._replace(slowed_by=tuple(dict.fromkeys(chain(*others))), is_slowed_surely=is_sure)

    return sorted(map(blaming, losses), key=lambda loss: (-loss.lost_bytes_per_s, loss.place))


def _fillers(tracer: Tracer, cause: Cause, users: list[Loss]) -> tuple[list[int], bool]:
    """Returns the jobs whose traffic fills a root, the heaviest first, and whether that is certain."""
    links, root = tracer.links, cause.links[0]
    if links.to_host[root]:
        return [int(tracer.traffic.job[root])] if tracer.traffic.pace[root] > STRAY_RATIO else [], True
    if cause.usual_count > len(cause.parallel):  # Missing uplinks are no job's doing.
        return [], True
    users = sorted(users, key=lambda loss: -loss.job.pace_ratio)
    # A job that fills a trunk link waits for it too.
    if (is_sure := all(loss.is_sure for loss in users)) or cause.kind == "oversubscription":
        return [loss.place for loss in users], is_sure
    # Two whole flows that collide add up to the link's load.
    pairs = combinations_with_replacement(users, 2)
    loads = {(one.place, other.place): one.job.pace_ratio + other.job.pace_ratio for one, other in pairs}
    pair = min(loads, key=lambda pair: abs(loads[pair] - links.busy[root]))
    return list(pair) if is_same(loads[pair], links.busy[root], EXACT_FACTOR) else [], False


def _of_receiver(tracer: Tracer, cause: Cause) -> tuple[float, float]:
    """A job is done when its slowest host has taken in its share. Returns the shares of the time taken and needed."""
    links, root = tracer.links, cause.links[0]
    taken, needed = float(links.active[root]), float(tracer.traffic.pace[root])
    if cause.kind != "slow_receiver":
        return taken, needed
    if not links.is_exact[root] and len(cause.blocked):
        taken = max(taken, float((links.busy + tracer.wait)[cause.blocked[0]]))
    return taken, min(needed, float(links.busy[root]))


def _measured(tracer: Tracer, root: int, blocked: Array) -> tuple[float, float]:
    """No host can wait for a link for longer than that link is in use, whatever its tick."""
    links, traffic = tracer.links, tracer.traffic
    taken = float((links.busy[blocked] + np.minimum(tracer.wait[blocked], links.active[root])).max())
    pace = float(traffic.pace[blocked[0]])
    # Hosts that are at it for as long as their peers, and get less done, are in a job whose ranks do not keep in step.
    falls_behind = traffic.has_slack[blocked].all() and taken * SAME_FACTOR >= pace
    return min(taken, 1.0), float(np.median(links.busy[blocked])) if falls_behind else pace


def _estimated_ratio(tracer: Tracer, cause: Cause, job: Job, hosts: Array) -> float:
    """Returns the share of the time that a job spends communicating, where none of its hosts is seen to be blocked."""
    links, root = tracer.links, cause.links[0]
    active = float(links.active[root])
    if links.is_trunk[root]:
        overload = active / max(float(tracer.traffic.pace[root]), STRAY_RATIO)
        free_ratio = 1 - float(links.stall[cause.blocked[0]]) if len(cause.blocked) else 1.0
        return min(job.pace_ratio * max(overload, 1 / max(free_ratio, STRAY_RATIO)), active)
    # Another job keeps its own time, and is held up whenever the link that it shares is backed up.
    shared = tracer.waits_for[hosts[~links.is_exact[hosts]]]
    backed_up = np.where(tracer.is_root[shared], links.active[shared], links.wait[shared]).max(initial=0)
    return min(job.pace_ratio / max(1 - float(backed_up), STRAY_RATIO), job.pace_ratio + active, 1.0)
