"""Joins the roots that are one thing to repair, and says why each is a root, from the links beside it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from netmon.model.health import Kind
from netmon.rules.congestion.jobs import is_same
from netmon.rules.congestion.links import Links
from netmon.rules.congestion.parameters import EXACT_FACTOR, NO_ROOM_RATIO, SAME_FACTOR
from netmon.rules.congestion.roots import Tracer
from netmon.rules.congestion.suspects import NOWHERE
from netmon.state.columns import Array


@dataclass
class Cause:
    id: str
    kind: Kind
    links: list[int]  # The root comes first.
    parallel: list[int] = field(default_factory=list)  # These links could share the root's traffic. It is one of them.
    usual_count: int = 0  # Most switches of that tier have this many of them.
    victims: Array = field(default_factory=lambda: np.zeros(0, np.intp))
    blocked: Array = field(default_factory=lambda: np.zeros(0, np.intp))  # These victims surely wait, the worst first.
    rivals: list[int] = field(default_factory=list)


def causes_of(tracer: Tracer) -> list[Cause]:
    """One cause may have several roots, such as the uplinks of a leaf or the ports of a node."""
    links, by_root = tracer.links, defaultdict(list)
    waiting = np.flatnonzero(tracer.root_of != NOWHERE)
    for victim, root in zip(waiting.tolist(), tracer.root_of[waiting].tolist(), strict=True):
        by_root[root].append(victim)
    causes: dict[str, Cause] = {}
    # Traffic meets a leaf's uplinks before the links into another leaf, so they come first among equals.
    for root in sorted(by_root, key=lambda root: -links.active[root] * (SAME_FACTOR if links.goes_up[root] else 1)):
        _add(tracer, causes, root, by_root[root])

    # A port is put behind one root, but may wait for two at the same switch.
    is_named = np.zeros(len(links.busy), bool)
    is_named[[*by_root, *(link for cause in causes.values() for link in cause.links)]] = True
    has_blocked_feeders = np.bincount(links.head, tracer.traffic.is_blocked)[links.tail] > 0
    for root in links.where(tracer.suspects.stands_out & has_blocked_feeders & ~is_named):
        if not is_named[root] and len(victims := tracer.suspects.sure_victims(root)):
            is_named[_add(tracer, causes, root, victims.tolist()).links] = True

    for cause in causes.values():
        cause.blocked = _blocked(tracer, cause)
    return list(causes.values())


def _add(tracer: Tracer, causes: dict[str, Cause], first_root: int, victims: list[int]) -> Cause:
    links, root = tracer.links, _last_root(tracer, first_root)
    new = _of_host(tracer, root) if links.to_host[root] else _of_trunk(links, root)
    cause = causes.setdefault(new.id, new)
    if cause is new:
        cause.rivals = [link for link in tracer.rivals.get(root, []) if link not in cause.links]
    elif cause.kind == new.kind:
        cause.links += [link for link in new.links if link not in cause.links]
    cause.victims = np.union1d(cause.victims, victims)
    return cause


def _blocked(tracer: Tracer, cause: Cause) -> Array:
    links, limits, victims = tracer.links, tracer.traffic.limits, cause.victims
    active = links.busy[victims] + tracer.wait[victims]
    stall = tracer.wait[victims] / active
    # A healthy host's wait, counted in too short a tick, can pass for a slight stall.
    is_sure = (
        ~links.tick_is_in_doubt[victims] | (stall >= limits.stall_ratio) | is_same(active, links.active[cause.links[0]])
    )
    is_blocked = links.is_exact[victims] & (stall >= limits.located_stall_ratio) & is_sure
    return np.take(victims[is_blocked], np.argsort(-stall[is_blocked], kind="stable"))


def _last_root(tracer: Tracer, root: int) -> int:
    """A root may lead only to a hot host, or itself wait for a busier root. Repairing it would then gain nothing."""
    links, passed = tracer.links, {NOWHERE}
    while (sink := int(tracer.suspects.sink[root])) == NOWHERE:
        passed.add(root)
        beyond = int(tracer.root_of[root])
        if (
            beyond in passed
            or not tracer.traffic.waits[root]
            or links.active[beyond] * SAME_FACTOR < links.active[root]
        ):
            return root
        if links.is_trunk[beyond] and is_same(links.bytes_per_s[beyond], links.bytes_per_s[root], EXACT_FACTOR):
            return root  # That one only carries this one's traffic on.
        root = beyond
    return sink


def _of_host(tracer: Tracer, root: int) -> Cause:
    links = tracer.links
    name = links.receiver_of(root) or links.end(links.back[root]).guid
    return Cause(
        f"congestion:host:{name}", "slow_receiver" if tracer.suspects.is_slow_receiver[root] else "incast", [root]
    )


def _of_trunk(links: Links, root: int) -> Cause:
    parallel = links.parallel(root)
    parallel = parallel[links.capacity_bytes_per_s[parallel] > 0]
    others = parallel[parallel != root]
    others = others[np.argsort(-links.busy[others], kind="stable")]
    all_full = (
        not len(others) or np.minimum(links.busy[others], links.busy[root]).mean() >= NO_ROOM_RATIO * links.busy[root]
    )
    full = others if all_full else others[is_same(links.busy[others], links.busy[root])]
    lower = links.end(links.back[root] if links.goes_down[root] else root)
    facing = "down" if links.goes_down[root] else "up" if links.goes_up[root] else "sideways"
    # A leaf's uplinks are too few in both directions at once; routes collide in each by themselves.
    name = f"congestion:{lower.guid}" + ("" if all_full else f":{facing}")
    kind = "oversubscription" if all_full else "route_imbalance"
    return Cause(name, kind, [root, *full.tolist()], parallel.tolist(), links.usual_parallel_count(root))
