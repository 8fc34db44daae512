"""Which adapters work together, and for how much of the time they would send if nothing held them up.

The ranks of a job wait for each other, so all of them send about as much. An adapter sends at line rate, so the share
of the time that it is busy is also what its job's communication would take on a free fabric. That is the job's pace.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from netmon.rules.congestion.parameters import BYSTANDER_RATIO, PACE_QUANTILE, SAME_FACTOR, SLOWED_FACTOR, STRAY_RATIO
from netmon.state.rates import TICK_DOUBT


class Member(NamedTuple):
    """One adapter."""

    node: str
    job_ids: tuple[str, ...]
    role: str | None
    busy_ratio: float


class Job(NamedTuple):
    ids: tuple[str, ...]  # It has one, or none if it was inferred from the traffic.
    role: str
    nodes: list[str]
    members: list[int]  # These are places in the list that it was found in.
    pace_ratio: float


# These comparisons take numbers or arrays.
def exceeds(ratio: Any, pace_ratio: Any) -> Any:
    """True if a share of the time is so far above a job's pace that the job would be losing time."""
    return (ratio >= SLOWED_FACTOR * pace_ratio) & (ratio >= pace_ratio + STRAY_RATIO)


def is_same(one: Any, other: Any, factor: float = SAME_FACTOR) -> Any:
    return (one <= factor * other) & (other <= factor * one)


def is_end_stage(busy_ratio: Any, wait_ratio: Any, tick_is_in_doubt: Any, pace_ratio: Any) -> Any:
    """True for an adapter that sends half as much as its peers, and may still be done when they are.

    The first and the last stage of a pipeline have one neighbour, whose link they share with its other neighbour.
    """
    least_wait_ratio = wait_ratio / (1 + tick_is_in_doubt * (TICK_DOUBT - 1))
    is_in_time = busy_ratio + least_wait_ratio < SLOWED_FACTOR * pace_ratio
    return is_same(2 * busy_ratio, pace_ratio, SLOWED_FACTOR) & is_in_time


def _pace_ratio(members: Sequence[Member], places: list[int]) -> float:
    """One node alone, such as a checkpoint's writer, does not make bystanders of all the others."""
    rising = sorted((members[place] for place in places), key=attrgetter("busy_ratio"))
    others = [one for one in rising if one.node != rising[-1].node and one.busy_ratio > STRAY_RATIO]
    least_ratio = BYSTANDER_RATIO * (others or rising)[-1].busy_ratio
    taking_part = [one.busy_ratio for one in rising if one.busy_ratio >= least_ratio]
    return taking_part[round(PACE_QUANTILE * (len(taking_part) - 1))]


def jobs_of(members: Sequence[Member]) -> list[Job]:
    """Puts each adapter in one job. Storage adapters are no peers of compute adapters, so each role is a job apart."""
    by_node, sizes = defaultdict(list), Counter(name for member in members for name in member.job_ids)
    for place, member in enumerate(members):
        # A node that several jobs share keeps the pace of the largest.
        ids = (max(sorted(member.job_ids), key=sizes.__getitem__),) if member.job_ids else ()
        by_node[member.node, ids, member.role or "compute"].append(place)
    by_job = defaultdict(list)
    for (_, ids, role), places in by_node.items():
        by_job[ids, role].append(places)
    return [
        Job(ids, role, sorted({members[place].node for place in places}), places, _pace_ratio(members, places))
        for (ids, role), nodes in by_job.items()
        for places in ([[place for own in nodes for place in own]] if ids else _alike(members, nodes))
    ]


def _alike(members: Sequence[Member], nodes: list[list[int]]) -> list[list[int]]:
    """Joins the nodes that send about as much. A busy node that is like no other joins the next, as it has peers."""
    groups: list[list[int]] = []
    idle: list[int] = []
    top_ratio, is_alone = math.inf, False
    for ratio, places in sorted(((_pace_ratio(members, places), places) for places in nodes), reverse=True):
        if ratio < STRAY_RATIO:
            idle += places
        elif is_alone or ratio * SAME_FACTOR >= top_ratio:
            groups[-1] += places
            top_ratio, is_alone = ratio if is_alone else top_ratio, False
        else:
            groups.append(list(places))
            top_ratio, is_alone = ratio, True
    groups = _with_end_stages(members, groups)
    return [*groups, idle] if idle else groups


def _with_end_stages(members: Sequence[Member], groups: list[list[int]]) -> list[list[int]]:
    """A pipeline's two end stages send half as much as the others. The groups come busiest first."""
    jobs: list[tuple[float, list[int]]] = []
    for places in groups:
        ratio = _pace_ratio(members, places)
        middles = (own for pace, own in jobs if is_same(2 * ratio, pace) and len(places) <= 2 * len(own))
        if len({members[place].node for place in places}) % 2 == 0 and (middle := next(middles, None)):
            middle += places
        else:
            jobs.append((ratio, places))
    return [places for _, places in jobs]
