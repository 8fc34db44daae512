"""Decides which causes of congestion deserve a warning: those that a job is known to lose time to."""

from __future__ import annotations

from collections import defaultdict
from typing import Literal, NamedTuple

import numpy as np

from netmon.rules.congestion.causes import Cause, causes_of
from netmon.rules.congestion.costs import Loss, losses_of
from netmon.rules.congestion.parameters import (
    BRIEF_RATIO,
    DOUBLED_FACTOR,
    LIGHT_RATIO,
    MOSTLY_BUSY_RATIO,
    SAME_FACTOR,
    SLIGHT_STALL_RATIO,
    SLOWED_FACTOR,
    STRAY_RATIO,
    TRIPLED_FACTOR,
)
from netmon.rules.congestion.roots import Tracer
from netmon.state.rates import TICK_DOUBT
from netmon.state.window import MIN_WAIT_RATIO, stalled

_MOST_WITNESSES = 16
# Ports are `measured` to be blocked, or their counters are `overflowing`. Failing that, the link's `load` may leave no
# doubt. Otherwise it may be only busy, and the evidence is `weak`.
Basis = Literal["measured", "overflowing", "load", "weak"]
# These are the reasons for which a cause is only `info`.
Excuse = Literal["unproven", "young", "slight", "harmless", "side_traffic", "secondary"]


class Verdict(NamedTuple):
    cause: Cause
    losses: list[Loss]
    basis: Basis
    since: float
    last_seen: float
    excuse: Excuse | None


def verdicts_of(tracer: Tracer) -> list[Verdict]:
    verdicts = [verdict for cause in causes_of(tracer) if (verdict := _judge(tracer, cause))]
    longest: dict[int, float] = defaultdict(float)
    for loss in (loss for verdict in verdicts if not verdict.excuse for loss in verdict.losses):
        longest[loss.place] = max(longest[loss.place], loss.taken_ratio / (1 if loss.is_sure else SLOWED_FACTOR**2))
    for place, verdict in enumerate(verdicts):
        # A job is as slow as its worst link, so repairing a lesser one gains nothing.
        is_lesser = all(loss.taken_ratio * SLOWED_FACTOR < longest[loss.place] for loss in verdict.losses)
        if is_lesser and not verdict.excuse and tracer.links.is_trunk[verdict.cause.links[0]]:
            verdicts[place] = verdict._replace(excuse="secondary")
    return verdicts


def _judge(tracer: Tracer, cause: Cause) -> Verdict | None:
    """Returns None for a link that nobody has waited for long enough."""
    basis, hosts = _basis(tracer, cause), cause.victims[tracer.links.from_host[cause.victims]]
    if (basis == "weak" and not tracer.traffic.is_unknown[hosts].any()) or not (times := _times(tracer, cause)):
        return None
    verdict = Verdict(cause, losses_of(tracer, cause), basis, *times, None)
    return verdict._replace(excuse=_excuse(tracer, verdict))


def _excuse(tracer: Tracer, verdict: Verdict) -> Excuse | None:
    links, cause, losses = tracer.links, verdict.cause, verdict.losses
    if verdict.basis == "weak":
        return "unproven"
    if cause.kind == "slow_receiver":
        return None
    if _is_brief_side_traffic(tracer, cause, losses):
        return "side_traffic"
    if not losses:
        return "harmless"
    root, worst = cause.links[0], max(loss.slowdown for loss in losses)
    if links.to_host[root] or worst >= TRIPLED_FACTOR or links.busy[root] >= MOSTLY_BUSY_RATIO:
        return None
    # Over a few of a job's bursts, shares of the time are too rough to show a moderate loss.
    if verdict.last_seen - verdict.since < 2 * tracer.traffic.limits.congestion_seconds:
        return "young"
    if any(loss.is_measured for loss in losses) or 1 - links.busy[root] < MOSTLY_BUSY_RATIO:
        return None
    # The link is mostly free, and the loss is an estimate.
    if len(cause.blocked) and tracer.traffic.has_slack[cause.blocked].all():
        return "harmless"
    return "slight" if worst < SLOWED_FACTOR**2 else None  # It rests on two comparisons, and each may be off.


def _basis(tracer: Tracer, cause: Cause) -> Basis:
    links, traffic, root = tracer.links, tracer.traffic, cause.links[0]
    if len(cause.blocked):
        return "measured"
    others = np.setdiff1d(cause.victims, cause.links)
    unknown = others[traffic.is_unknown[others]]
    hosts = unknown[links.from_host[unknown]]
    # If its hosts are all seen not to wait, what switch ports show is only the drift of a narrow counter.
    if len(hosts):
        witnesses = hosts[links.is_read[hosts]] if links.is_read[hosts].any() else unknown[links.is_read[unknown]]
        if 2 * traffic.overflows[witnesses].sum() > max(len(witnesses), 2):  # One counter may fill up by chance.
            return "overflowing"
    if cause.kind == "slow_receiver":
        return "overflowing" if links.stall[root] >= traffic.limits.stall_ratio else "weak"
    may_be_load = len(hosts) and tracer.suspects.stands_out[root] and _may_hold_back(tracer, cause)
    return "load" if may_be_load and _stands_far_out(tracer, cause) else "weak"


def _may_hold_back(tracer: Tracer, cause: Cause) -> bool:
    """False for a link whose load comes from one sender, or from ports that are seen not to wait, as in a read."""
    links, suspects, root = tracer.links, tracer.suspects, cause.links[0]
    if tracer.traffic.waits[cause.victims].any():
        return True
    if links.is_trunk[root]:
        return suspects.held_back_ratio(root) * SLOWED_FACTOR >= 1
    held_back_ratio = max(map(suspects.held_back_ratio, links.where(suspects.sink == root)))
    return bool(held_back_ratio * SLOWED_FACTOR >= 1 - tracer.traffic.pace[root] / links.busy[root])


def _stands_far_out(tracer: Tracer, cause: Cause) -> bool:
    """True if a link's load could hardly be that of senders who keep below line rate of their own accord."""
    links, root = tracer.links, cause.links[0]
    busy, pace = links.busy[root], tracer.traffic.pace[root]
    if cause.usual_count >= SLOWED_FACTOR * len(cause.parallel) > 0:
        return True
    if busy < LIGHT_RATIO:
        return False
    if cause.kind == "incast":
        return bool(busy >= DOUBLED_FACTOR * pace)
    # Two senders may take turns, or each keep to half of line rate. More than two of the lightest job's must meet.
    is_shared = len(tracer.traffic.jobs_below(root)) > 1
    is_crowded = busy >= TRIPLED_FACTOR * (tracer.traffic.least_pace[root] if is_shared else pace)
    spare = links.busy[np.setdiff1d(cause.parallel, cause.links)]
    takes_most_routes = len(spare) > 2 and busy >= SAME_FACTOR * (links.busy[cause.parallel].sum() - busy)
    if busy >= MOSTLY_BUSY_RATIO or takes_most_routes:
        return bool(is_crowded)
    return bool(len(spare) and busy >= TRIPLED_FACTOR * pace)


def _is_brief_side_traffic(tracer: Tracer, cause: Cause, losses: list[Loss]) -> bool:
    """True for traffic outside the jobs' collectives, such as a checkpoint, that leaves the link free half the time."""
    links, traffic, root = tracer.links, tracer.traffic, cause.links[0]
    for loss in losses:
        is_severe = loss.slowdown >= TRIPLED_FACTOR and loss.taken_ratio - loss.needed_ratio >= LIGHT_RATIO
        if is_severe and loss.is_measured and loss.job.ids and loss.job.role == "compute":
            return False
    has_ids = any(job.ids for job in traffic.jobs)
    jobs = [traffic.jobs[traffic.job[root]]] if links.to_host[root] else [loss.job for loss in losses]
    if jobs and all(job.role != "compute" or (has_ids and not job.ids) for job in jobs):
        return bool(links.busy[root] < BRIEF_RATIO or links.seconds[root] < traffic.limits.load_window_seconds)
    only_receives = links.to_host[root] and not jobs[0].ids and links.busy[links.back[root]] < STRAY_RATIO
    return bool(only_receives and links.busy[root] < BRIEF_RATIO)


def _times(tracer: Tracer, cause: Cause) -> tuple[float, float] | None:
    """Returns when the congestion began and when it was last seen, or None if it has been too short."""
    links, spells = tracer.links, []
    if not len(cause.blocked):
        port = links.port(cause.links[0])
        return (port.seen_at - float(links.seconds[cause.links[0]]), port.seen_at) if port else None
    for victim in cause.blocked[:_MOST_WITNESSES].tolist():
        if port := links.port(victim):
            in_doubt = links.tick_is_in_doubt[victim]
            least = (SLIGHT_STALL_RATIO / 2, MIN_WAIT_RATIO / TICK_DOUBT) if in_doubt else (SLIGHT_STALL_RATIO,)
            spell = stalled(port.slots, *least)
            if spell.seconds >= tracer.traffic.limits.congestion_seconds:
                last_seen = port.seen_at - spell.ended_seconds_ago
                spells.append((last_seen - spell.seconds, last_seen))
    return (min(since for since, _ in spells), max(until for _, until in spells)) if spells else None
