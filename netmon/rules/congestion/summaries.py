"""Puts a verdict on congestion into words."""

from __future__ import annotations

import numpy as np

from netmon.base.hostlists import brief
from netmon.base.units import count_text
from netmon.rules.congestion.causes import Cause
from netmon.rules.congestion.costs import Loss
from netmon.rules.congestion.links import Links
from netmon.rules.congestion.parameters import FULL_RATIO
from netmon.rules.congestion.roots import Tracer
from netmon.rules.congestion.verdicts import Excuse, Verdict

_NAMED_JOBS, _NAMED_RIVALS = 2, 3
_EXCUSES: dict[Excuse | None, str] = {
    "young": "It has not lasted long enough to show that a job loses time to it",
    "slight": "If a job loses time to it, that is little",
    "harmless": "No job is seen to lose time to it",
    "side_traffic": "It is traffic outside the jobs' collectives, such as a checkpoint, with pauses",
    "secondary": "Another link slows these jobs more",
}


def summary(tracer: Tracer, verdict: Verdict) -> str:
    links, cause = tracer.links, verdict.cause
    sentences = [_problem(tracer, verdict)]
    if len(np.setdiff1d(cause.victims, cause.links)):
        sentences[0] += f"; {victims_text(tracer, verdict)}"
    if cause.usual_count > len(cause.parallel):
        uplinks = count_text(len(cause.parallel), "uplink")
        sentences.append(f"That switch has {uplinks} in use, where its peers have {cause.usual_count}")
    if verdict.excuse in _EXCUSES:
        sentences.append(_EXCUSES[verdict.excuse])
    elif not verdict.excuse:
        sentences += map(_loss_text, verdict.losses[:_NAMED_JOBS])
        if len(verdict.losses) > _NAMED_JOBS:
            sentences.append(f"It also slows {count_text(len(verdict.losses) - _NAMED_JOBS, 'other job')}")
    if cause.rivals:
        sentences.append(f"The counters cannot tell this link from {_rivals_text(links, cause)}")
    return ". ".join(sentences)


def _problem(tracer: Tracer, verdict: Verdict) -> str:
    links, cause, root = tracer.links, verdict.cause, verdict.cause.links[0]
    label, used = links.link(root).label, links.busy[root]
    full = "full" if used >= FULL_RATIO else f"full in bursts ({used:.0%} of the time)"
    if verdict.basis == "weak":
        full = f"busy for {used:.0%} of the time"
    more = f" (and {len(cause.links) - 1} more)" if len(cause.links) > 1 else ""
    receiver = links.receiver_of(root) or "the adapter at its end"
    if cause.kind == "slow_receiver":
        blocked = f"{label}{more} is blocked waiting for it and runs at {used:.0%} of line rate"
        return f"{links.receiver_of(root) or 'An adapter'} is receiving too slowly. {blocked}"
    if tracer.suspects.is_slow_link[root] and cause.kind == "incast":
        gbps = links.capacity_bytes_per_s[root] * 8e-9
        return f"{label}{more} is {full}, because it runs at {gbps:.0f} Gb/s, below the other links of its job"
    if cause.kind == "incast":
        return f"{label}{more} is {full}, because many ports send to {receiver} at once"
    leaf = links.fabric.link_end(links.end(links.back[root] if links.goes_down[root] else root)).switch
    paths = f"links into {leaf}" if links.goes_down[root] else f"uplinks of {leaf}"
    if cause.kind == "oversubscription":
        which = f"All {len(cause.parallel)} {paths} are" if len(cause.parallel) > 1 else f"{label}, the only path, is"
        return f"{which} {full}"
    spare = links.busy[np.setdiff1d(cause.parallel, cause.links)]
    others = f"{len(spare)} other {paths} average" if len(spare) > 1 else f"other of the {paths} is at"
    collide = "may collide" if verdict.basis == "weak" else "collide"
    return f"{label}{more} is {full} while the {others} {spare.mean():.0%}: the routes {collide}"


def victims_text(tracer: Tracer, verdict: Verdict) -> str:
    links, cause = tracer.links, verdict.cause
    victims = cause.blocked if len(cause.blocked) else cause.victims
    if links.from_host[victims].any():
        victims = victims[links.from_host[victims]]
    names = {name for victim in victims.tolist() if links.from_host[victim] and (name := links.node_of(victim))}
    ports = count_text(len(victims), "port" if names else "switch port") + (f" on {brief(names)}" if names else "")
    one = len(victims) == 1
    if len(cause.blocked):
        share = np.median(tracer.stall_ratios(victims, cause.links[0]))
        verb, having = ("is", "it has") if one else ("are", "they have")
        return f"{ports} {verb} blocked for {share:.0%} of the time {having} data to send"
    if verdict.basis == "overflowing":
        return f"{ports} {'waits' if one else 'wait'} so much that the counter overflows"
    if verdict.basis == "load":
        return f"it carries more than the jobs on it should put there, and {ports} may be waiting for it"
    return f"whether {ports} {'waits' if one else 'wait'} behind it is unknown"


def _jobs_text(ids: tuple[str, ...]) -> str:
    more = f" and {len(ids) - _NAMED_JOBS} more" if len(ids) > _NAMED_JOBS else ""
    return f"job{'s' if len(ids) > 1 else ''} {', '.join(ids[:_NAMED_JOBS])}{more}"


def _loss_text(loss: Loss) -> str:
    who = _jobs_text(loss.job.ids) if loss.job.ids else brief(loss.job.nodes)
    because = "because" if loss.is_slowed_surely else "probably because"
    why = f", {because} of the traffic of {_jobs_text(loss.slowed_by)}" if loss.slowed_by else ""
    takes = "takes" if loss.is_measured else "takes an estimated"
    return f"The communication of {who} {takes} {loss.slowdown:.1f} times as long as it should{why}"


def _rivals_text(links: Links, cause: Cause) -> str:
    more = f" or {len(cause.rivals) - _NAMED_RIVALS} more" if len(cause.rivals) > _NAMED_RIVALS else ""
    return ", ".join(links.link(link).label for link in cause.rivals[:_NAMED_RIVALS]) + more


def runner_up(tracer: Tracer, verdict: Verdict) -> str:
    """Returns the next best explanation, with the figure that speaks against it."""
    links, cause = tracer.links, verdict.cause
    root = cause.links[0]
    busy, pace = links.busy[root], tracer.traffic.pace[root]
    if cause.rivals:
        return f"The ports may be waiting for {_rivals_text(links, cause)} instead, which fits the counters as well."
    if cause.kind == "slow_receiver":
        return f"There may be too many senders, but they would fill the link, and it sends for {busy:.0%} of the time."
    if verdict.basis != "measured":
        return (
            "The link may be only busy, if its senders keep below line rate. No port is seen to be blocked, "
            f"but the link sends for {busy:.0%} of the time, where the jobs need {pace:.0%}."
        )
    if cause.kind == "incast":
        waited = f"waits for it for {links.wait[root]:.0%} of the time" if links.is_exact[root] else "has no known wait"
        return (
            f"The host may be receiving too slowly, but its link {waited}, and carries more than its peers' links do."
        )
    parallel = links.busy[cause.parallel]
    if cause.kind == "route_imbalance":
        return (
            f"There may be too few links, but evenly spread they would be busy for {parallel.mean():.0%} of the time."
        )
    if len(parallel) == 1:
        return "Another link on the way may be as full, but no route can avoid this one."
    return (
        f"The routes may collide, but even the least used parallel link is busy for {parallel.min():.0%} of the time."
    )
