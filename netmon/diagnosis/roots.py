"""Follows waiting ports downstream to the links that they wait for.

A port that waits is a victim. Its root is a link that sends flat out for as long as the victim has something to
send, and hardly waits itself; or a switch port that waits for a host. So links are matched by their share of the
time, which holds for a job that communicates in bursts, where the root may be only 30% busy.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, NamedTuple

from netmon.diagnosis.load import MIN_WAIT_RATIO, Load, load_of, stalled_seconds
from netmon.model.fabric import Fabric
from netmon.model.rates import TICK_DOUBT
from netmon.model.thresholds import Thresholds
from netmon.model.topology import End
from netmon.model.tracks import PortTrack

_MIN_ROOT_RATIO = 0.04
# A root is busy for as long as its victims are, but they are read at other moments.
_SHORTEST_MATCH = 0.75
# What a match costs, beside the logarithm of the two shares' ratio.
_BLIND_HOP_COST, _OTHER_TICK_COST, _UNMEASURED_COST = 0.04, 0.05, 0.3
_CLOSE = 0.12
_FULL_RATIO = 0.9

# measured: its wait is known. overflowing: its counter wraps or has just filled. unknown: it is stuck or absent.
Sight = Literal["measured", "overflowing", "unknown"]


class Sender(NamedTuple):
    """A port that waits, or might."""

    end: End
    load: Load
    sight: Sight
    is_host: bool
    held_seconds: float
    seen_at: float


@dataclass(eq=False)
class Root:
    end: End
    load: Load
    receiver: bool  # it waits for the host at its far end
    victims: list[Sender] = field(default_factory=list)

    @property
    def is_certain(self) -> bool:
        return any(victim.sight != "unknown" for victim in self.victims)


class Tracer:
    def __init__(self, fabric: Fabric, limits: Thresholds, now: float) -> None:
        self._fabric, self._topology, self._limits, self._now = fabric, fabric.topology, limits, now
        self.load = cache(self._load)
        self._sender = cache(self._judge_sender)
        self._inputs = cache(self._inputs_of)
        self._reach: dict[tuple[str, bool], dict[End, float]] = {}
        self._roots: dict[End, Root] = {}

    def trace(self) -> list[Root]:
        ends = [end for end, track in self._fabric.switch_ports.items() if self._may_wait(track)]
        for node in self._fabric.nodes.values():
            ends += [end for t in node.ports.values() if self._may_wait(t) and (end := self._fabric.end_of(t))]
        senders = [sender for end in ends if self._topology.peer(end) and (sender := self._sender(end))]
        # The surest evidence picks the roots, and the rest joins them where it can.
        order = {"measured": 0, "overflowing": 1, "unknown": 2}
        for sender in sorted(senders, key=lambda s: (order[s.sight], s.is_host, -s.load.active_ratio, s.end)):
            if end := self._root_of(sender):
                root = self._roots.get(end) or Root(end, self._known_load(end), self._waits_for_host(end))
                self._roots.setdefault(end, root).victims.append(sender)
        return list(self._roots.values())

    def _may_wait(self, track: PortTrack[Any]) -> bool:
        return bool(track.intervals) and track.may_wait(self._limits.load_window_seconds)

    def _load(self, end: End) -> Load | None:
        track = self._fabric.track_at(end)
        return load_of(track.intervals) if track and track.is_up and track.stale_at > self._now else None

    def _known_load(self, end: End) -> Load:
        load = self.load(end)
        assert load is not None
        return load

    def _judge_sender(self, end: End) -> Sender | None:
        track, load, limits = self._fabric.track_at(end), self.load(end), self._limits
        if track is None or load is None or load.seconds < limits.congestion_seconds:
            return None
        is_host = end.guid not in self._topology.switches
        doubt = TICK_DOUBT if is_host else 1
        # Wait and sending time are in the ratio of the stall to the rest, whatever the tick.
        odds = limits.located_stall_ratio / (1 - limits.located_stall_ratio) / (doubt / 2 if is_host else 1)
        held_seconds = stalled_seconds(track.intervals, odds / (1 + odds), MIN_WAIT_RATIO / doubt)
        if load.wait_exact:
            waits = held_seconds >= limits.congestion_seconds
            return Sender(end, load, "measured", is_host, held_seconds, track.seen_at) if waits else None
        if load.utilization_ratio < MIN_WAIT_RATIO and held_seconds < limits.congestion_seconds:
            return None
        waited_lately = track.waited_at is not None and (
            load.overflows > 1
            or held_seconds >= limits.congestion_seconds
            or (track.intervals[-1].wait_state == "saturated" and track.may_have_waited(limits.error_window_seconds))
        )
        return Sender(end, load, "overflowing" if waited_lately else "unknown", is_host, load.seconds, track.seen_at)

    def _waits_for_host(self, end: End) -> bool:
        sender = self._sender(end) if self._topology.facing(end) == "host" else None
        return bool(sender and sender.load.stall_ratio >= self._limits.located_stall_ratio)

    def _inputs_of(self, guid: str) -> list[tuple[End, bool, Load, Sender | None]]:
        """What feeds a switch: its own port, whether that comes from above, and the sender's load."""
        inputs = []
        for port, peer in self._topology.switches[guid].peers.items():
            if load := self.load(peer):
                inputs.append(
                    (End(guid, port), self._topology.facing(End(guid, port)) == "up", load, self._sender(peer))
                )
        return inputs

    def _is_contended(self, end: End, load: Load) -> bool:
        """Ports that it holds back could be what fills it. A link that one sender fills unhindered is only busy."""
        going_up, held_back = self._topology.facing(end) == "up", 0.0
        slowed_below = load.active_ratio * (1 - self._limits.located_stall_ratio)
        for port, from_above, fed, sender in self._inputs(end.guid):
            if port == end or (going_up and from_above):
                continue
            if sender and fed.utilization_ratio <= slowed_below:
                held_back += fed.tx_bytes_per_s
        return held_back >= 0.25 * load.tx_bytes_per_s

    def _reachable(self, guid: str, from_above: bool) -> dict[End, float]:
        """The possible roots of a wait to enter this switch, each with the cost of the way there."""
        if (guid, from_above) in self._reach:
            return self._reach[guid, from_above]
        found = self._reach[guid, from_above] = {}  # set first, so that a ring of switches ends the walk
        for port, peer in self._topology.switches[guid].peers.items():
            end, facing = End(guid, port), self._topology.facing(End(guid, port))
            load = self.load(end)
            if load is None or (from_above and facing == "up"):  # what came down does not go up again
                continue
            sender = self._sender(end)
            waits = sender is not None and load.stall_ratio >= self._limits.located_stall_ratio
            if (facing == "host" and (waits or (sender and sender.sight == "overflowing"))) or (
                not waits and load.utilization_ratio >= _MIN_ROOT_RATIO and self._is_contended(end, load)
            ):
                found[end] = 0.0
            if sender and peer.guid in self._topology.switches:
                hop = 0.0 if sender.sight == "measured" else _BLIND_HOP_COST
                for root, cost in self._reachable(peer.guid, facing == "down").items():
                    if root != peer:
                        found[root] = min(cost + hop, found.get(root, math.inf))
        return found

    def _root_of(self, sender: Sender) -> End | None:
        peer = self._topology.peer(sender.end)
        if peer is None or peer.guid not in self._topology.switches:
            return sender.end if self._waits_for_host(sender.end) else None
        if sender.sight != "measured" and not sender.is_host:
            return None  # a switch port with no figure only passes on what waits behind it
        costs = {}
        for end, way in self._reachable(peer.guid, self._topology.facing(peer) == "up").items():
            if end != peer and (cost := self._mismatch(sender, end)) is not None:
                costs[end] = cost + way
        known = [end for end in costs if end in self._roots]
        return min(known or costs, key=lambda end: (costs[end], end), default=None)

    def _mismatch(self, sender: Sender, end: End) -> float | None:
        """How badly a link fits as the one that a sender waits for. None if it cannot be."""
        own, load = sender.load, self._known_load(end)
        busy = load.active_ratio
        slowed = own.utilization_ratio <= busy * (1 - self._limits.located_stall_ratio)
        if sender.sight != "measured":
            return self._blind_mismatch(sender, end, load) if slowed else None
        if not slowed or busy < _SHORTEST_MATCH * (own.utilization_ratio + own.wait_ratio / TICK_DOUBT):
            return self._receiver_mismatch(sender, end, load)
        costs = []
        for scale in (1, 1 / TICK_DOUBT, TICK_DOUBT) if sender.is_host else (1,):
            waited = own.wait_ratio * scale
            active = own.utilization_ratio + waited
            cost = abs(math.log(busy / active)) + (_OTHER_TICK_COST if scale != 1 else 0)
            if waited < self._limits.located_stall_ratio * active or busy < _SHORTEST_MATCH * active:
                continue
            # A host's word alone does not make a root of a link that is far busier than the host is.
            if end in self._roots or not sender.is_host or cost <= (_CLOSE * 2 if scale == 1 else _CLOSE):
                costs.append(cost)
        return min(costs) if costs else self._receiver_mismatch(sender, end, load)

    def _receiver_mismatch(self, sender: Sender, end: End, load: Load) -> float | None:
        """A host-facing port whose wait counter overflows, alone among its neighbours, waits for its host."""
        if load.wait_exact or sender.load.stall_ratio < self._limits.stall_ratio or not self._overflows_alone(end):
            return None
        return _UNMEASURED_COST

    def _overflows_alone(self, end: End) -> bool:
        if self._topology.facing(end) != "host":
            return False
        ports = [port for port in self._topology.host_links(end.guid) if self.load(port)]
        overflowing = [port for port in ports if (sender := self._sender(port)) and sender.sight == "overflowing"]
        return end in overflowing and len(overflowing) * 2 <= len(ports)

    def _blind_mismatch(self, sender: Sender, end: End, load: Load) -> float | None:
        """With no figure for the wait, a root must be a link that is busier than any sender could make it."""
        if end in self._roots or self._waits_for_host(end):
            return 1 - load.active_ratio
        if sender.sight == "unknown" and load.utilization_ratio < _FULL_RATIO:
            return None
        alike = any(abs(used - load.utilization_ratio) <= _CLOSE * used for used in self._host_utilizations())
        return None if alike else 1 - load.active_ratio

    def _host_utilizations(self) -> set[float]:
        if not hasattr(self, "_utilizations"):
            loads = (self.load(adapter.end) for adapter in self._topology.hosts)
            self._utilizations = {round(load.utilization_ratio, 2) for load in loads if load}
        return self._utilizations
