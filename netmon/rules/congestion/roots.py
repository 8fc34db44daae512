"""Follows waiting ports downstream to the links that they wait for.

A port that waits is a victim. Its root is a link that sends flat out for as long as the victim has something to
send, and hardly waits itself; or a switch port that waits for a host. So links are matched by their share of the
time, which holds for a job that communicates in bursts, where the root may be only 30% busy.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from netmon.model.thresholds import Thresholds
from netmon.rules.congestion.senders import SLIGHT_STALL_RATIO, Sender, judge_sender
from netmon.state.fabric import Fabric
from netmon.state.rates import TICK_DOUBT
from netmon.state.window import Load
from netmon.topology.graph import End

_MIN_ROOT_RATIO = 0.04
# A root is busy for as long as its victims are, but they are read at other moments.
_SHORTEST_MATCH = 0.75
# A match costs the logarithm of the two shares' ratio, and these on top. Up to _CLOSE they are the same share.
_CLOSE = 0.1
_BLIND_HOP_COST, _OTHER_TICK_COST, _EVEN_LOAD_COST, _UNMEASURED_COST = 0.03, 0.1, 0.06, 0.3
_UNHINDERED_COST, _FROM_ABOVE_COST = 0.12, 0.8
_FULL_RATIO = 0.9
_SURENESS = {"measured": 0, "overflowing": 1, "unknown": 2}


@dataclass(eq=False)
class Root:
    end: End
    load: Load
    receiver: bool  # it waits for the host at its far end
    victims: list[Sender] = field(default_factory=list)

    @property
    def is_certain(self) -> bool:
        waits = [victim.wait for victim in self.victims]
        return "measured" in waits or waits.count("overflowing") > waits.count("unknown")


class _Input(NamedTuple):
    port: End  # the switch's own
    from_above: bool
    load: Load
    sender: Sender | None


class Tracer:
    """Use it for one pass only, since it caches what it reads."""

    def __init__(self, fabric: Fabric, limits: Thresholds, now: float) -> None:
        self._fabric, self._topology, self._limits, self._now = fabric, fabric.topology, limits, now
        self.load, self._sender = cache(self._read_load), cache(self._read_sender)
        self._inputs, self._least_sent = cache(self._read_inputs), cache(self._read_least_sent)
        self._peer, self._facing = cache(self._topology.peer), cache(self._topology.facing)
        self._node_at = cache(fabric.node_at)
        self._reach: dict[tuple[str, bool], dict[End, float]] = {}
        self._roots: dict[End, Root] = {}
        self._host_utilizations: set[float] = set()

    def trace(self) -> list[Root]:
        senders = self._waiting_ports()
        if any(sender.wait != "measured" for sender in senders):
            loads = (self.load(adapter.end) for adapter in self._topology.hosts)
            self._host_utilizations = {round(load.utilization_ratio, 2) for load in loads if load}
        for sender in senders:
            if (end := self._root_of(sender)) and (load := self.load(end)):
                idles = load.active_ratio < _SHORTEST_MATCH * sender.load.active_ratio and self._overflows_alone(end)
                self._roots.setdefault(end, Root(end, load, idles or self._waits_for_host(end))).victims.append(sender)
        return list(self._roots.values())

    def _waiting_ports(self) -> list[Sender]:
        """Returns the senders with the surest evidence first. Those pick the roots, and the rest join them."""
        fabric = self._fabric
        ends = {end for end, _ in fabric.waiting_switch_ports(self._now)}
        ends.update(filter(None, map(fabric.end_of, fabric.waiting_host_ports(self._now))))
        senders = [sender for end in ends if self._peer(end) and (sender := self._sender(end))]
        return sorted(senders, key=lambda s: (_SURENESS[s.wait], s.is_host, -s.load.active_ratio, s.end))

    def _read_load(self, end: End) -> Load | None:
        port = self._fabric.port_at(end)
        return port.load if port and port.is_up and port.stale_at > self._now else None

    def _read_sender(self, end: End) -> Sender | None:
        port = self._fabric.port_at(end)
        if port and port.may_wait and (load := self.load(end)):
            return judge_sender(end, port, load, end.guid not in self._topology.switches, self._limits)
        return None

    def _stalls(self, sender: Sender | None) -> bool:
        return sender is not None and sender.load.stall_ratio >= self._limits.located_stall_ratio

    def _waits_for_host(self, end: End) -> bool:
        return self._facing(end) == "host" and self._stalls(self._sender(end))

    def _read_inputs(self, guid: str) -> list[_Input]:
        return [
            _Input(End(guid, port), self._facing(End(guid, port)) == "up", load, self._sender(peer))
            for port, peer in self._topology.peers(guid).items()
            if (load := self.load(peer))
        ]

    def _read_least_sent(self, guid: str) -> float:
        """Returns the lowest utilisation among the waiting ports that feed a switch."""
        return min((fed.load.utilization_ratio for fed in self._inputs(guid) if fed.sender), default=math.inf)

    def _held_back_by(self, end: End, load: Load) -> list[Sender]:
        """Returns the waiting ports that feed this port's switch, could send through it, and send less than it does."""
        going_up, slowed_below = self._facing(end) == "up", load.active_ratio * (1 - SLIGHT_STALL_RATIO)
        return [
            sender
            for port, from_above, fed, sender in self._inputs(end.guid)
            if sender and port != end and not (going_up and from_above) and fed.utilization_ratio <= slowed_below
        ]

    def _root_cost(self, end: End, load: Load) -> float | None:
        """Returns how unlikely a root this link is, or None if it cannot be one, as when no blocked port feeds it."""
        sender = self._sender(end)
        if self._facing(end) == "host" and sender and (self._stalls(sender) or self._overflows_alone(end)):
            return 0.0
        if self._stalls(sender) or load.utilization_ratio < _MIN_ROOT_RATIO:
            return None
        if self._least_sent(end.guid) > load.active_ratio * (1 - SLIGHT_STALL_RATIO):
            return None  # the quick way to the same answer, for most links
        if sum(fed.load.tx_bytes_per_s for fed in self._held_back_by(end, load)) < 0.25 * load.tx_bytes_per_s:
            return None
        # Where two links fit, one that stands out from its parallel links is the likelier, and one that does not wait.
        others = [other.utilization_ratio for port in self._topology.siblings(end) if (other := self.load(port))]
        evenness = min(sum(others) / len(others) / load.utilization_ratio, 1.0) if others else 0.0
        cost = _EVEN_LOAD_COST * evenness + (2 * load.stall_ratio if sender and load.wait_exact else 0.0)
        if self._facing(end) == "host" and self._filled_from_above(end, load):
            cost += _FROM_ABOVE_COST
        return cost + (_UNHINDERED_COST if self._fed_unhindered(end, load) else 0.0)

    def _filled_from_above(self, end: End, load: Load) -> bool:
        """True if unblocked traffic from higher switches explains a third or more of the leaf's busiest host links."""
        unhindered = sum(i.load.tx_bytes_per_s for i in self._inputs(end.guid) if i.from_above and not i.sender)
        rates = [other.tx_bytes_per_s for port in self._topology.host_links(end.guid) if (other := self.load(port))]
        as_busy = sum(rate for rate in rates if rate >= (1 - 2 * _CLOSE) * load.tx_bytes_per_s)
        return unhindered - (sum(rates) - as_busy) >= as_busy / 3

    def _fed_unhindered(self, end: End, load: Load) -> bool:
        """True if an unblocked input brings just what this link carries, which suggests that it is another job's."""
        going_up = self._facing(end) == "up"
        return any(
            abs(fed.tx_bytes_per_s - load.tx_bytes_per_s) <= _CLOSE / 2 * load.tx_bytes_per_s
            for port, from_above, fed, sender in self._inputs(end.guid)
            if port != end and not (going_up and from_above) and not self._stalls(sender)
        )

    def _reachable(self, guid: str, from_above: bool) -> dict[End, float]:
        """Returns the possible roots for a port that waits to enter this switch, each with its cost."""
        if (guid, from_above) in self._reach:
            return self._reach[guid, from_above]
        found = self._reach[guid, from_above] = {}  # set first, so that a ring of switches ends the walk
        for port, peer in self._topology.peers(guid).items():
            end = End(guid, port)
            facing, load = self._facing(end), self.load(end)
            if load is None or (from_above and facing == "up"):  # what came down does not go up again
                continue
            if (cost := self._root_cost(end, load)) is not None:
                found[end] = cost
            if peer.guid in self._topology.switches and (sender := self._sender(end)):
                hop = 0.0 if sender.wait == "measured" else _BLIND_HOP_COST
                for root, cost in list(self._reachable(peer.guid, facing == "down").items()):
                    if root != peer and cost + hop < found.get(root, math.inf):
                        found[root] = cost + hop
        return found

    def _root_of(self, sender: Sender) -> End | None:
        peer = self._peer(sender.end)
        if peer is None or peer.guid not in self._topology.switches:
            return sender.end if self._waits_for_host(sender.end) else None
        if not sender.is_host and (sender.wait != "measured" or not self._stalls(sender)):
            return None  # it only passes on what waits behind it
        reachable = self._reachable(peer.guid, self._facing(peer) == "up")
        for ends in (self._roots.keys() & reachable.keys(), reachable):
            fits = ((end, self._mismatch(sender, end)) for end in ends if end != peer)
            if costs := [(cost + reachable[end], end) for end, cost in fits if cost is not None]:
                return min(costs)[1]
        return None

    def _mismatch(self, sender: Sender, end: End) -> float | None:
        """Returns how badly a link fits as the one that a sender waits for, or None if it cannot be that link."""
        own, load = sender.load, self.load(end)
        if load is None or (sender.is_host and self._leads_home(sender.end, end)):
            return None
        if own.utilization_ratio > load.active_ratio * (1 - self._limits.located_stall_ratio):
            cost = None
        elif sender.wait == "measured":
            costs = (self._timed_mismatch(sender, scale, end, load) for scale in sender.tick_scales)
            cost = min((cost for cost in costs if cost is not None), default=None)
        else:
            cost = self._blind_mismatch(sender, end, load)
        if cost is None and own.stall_ratio >= self._limits.stall_ratio and self._overflows_alone(end):
            return _UNMEASURED_COST
        return cost

    def _leads_home(self, host: End, end: End) -> bool:
        """True if the link leads to the sender's own node, whose GPUs reach each other by NVLink instead."""
        far = self._peer(end)
        name = self._node_at(far) if far else None
        return name is not None and name == self._node_at(host)

    def _timed_mismatch(self, sender: Sender, scale: float, end: End, load: Load) -> float | None:
        own = sender.load
        active = own.utilization_ratio + own.wait_ratio * scale
        if own.wait_ratio * scale < self._limits.located_stall_ratio * active:
            return None
        if load.active_ratio < _SHORTEST_MATCH * active:
            return None
        off = _off(own, scale, load)
        cost = off + (0 if scale == 1 else _OTHER_TICK_COST)
        if end in self._roots or not sender.is_host:
            return cost
        # A healthy host's wait, counted in too short a tick, can pass for a slight stall.
        if scale == TICK_DOUBT:
            severe = own.wait_ratio * scale >= 2 * self._limits.located_stall_ratio * active
            return cost if severe and self._agree_on_long_tick(end, load) else None
        beyond_doubt = scale == 1 and own.stall_ratio >= self._limits.stall_ratio
        return cost if beyond_doubt or off <= _CLOSE else None

    def _agree_on_long_tick(self, end: End, load: Load) -> bool:
        """True if a tick 8 times longer makes the waits of nearly all the link's feeders fit it exactly."""
        feeders = self._held_back_by(end, load)
        fitting = [
            fed
            for fed in feeders
            if fed.is_host and fed.load.wait_exact and _off(fed.load, TICK_DOUBT, load) <= _CLOSE / 2
        ]
        fills_it = sum(fed.load.tx_bytes_per_s for fed in fitting) >= _SHORTEST_MATCH * load.tx_bytes_per_s
        return fills_it and len(fitting) > max(1, _SHORTEST_MATCH * len(feeders))

    def _blind_mismatch(self, sender: Sender, end: End, load: Load) -> float | None:
        """Returns the mismatch for an unknown wait. It favours the busiest link that no single sender accounts for."""
        alike = any(abs(used - load.utilization_ratio) <= _CLOSE * used for used in self._host_utilizations)
        if end in self._roots or self._waits_for_host(end) or sender.wait == "overflowing":
            return 1 - load.active_ratio + (_UNMEASURED_COST if alike else 0)
        stands_out = load.utilization_ratio >= min(_FULL_RATIO, 1.5 * sender.load.utilization_ratio)
        return 1 - load.active_ratio if stands_out and not alike else None

    def _overflows_alone(self, end: End) -> bool:
        """True for a host-facing port whose wait counter overflows unlike its neighbours'. It waits for its host."""
        own = self._sender(end) if self._facing(end) == "host" else None
        if own is None or own.wait != "overflowing":
            return False
        ports = [port for port in self._topology.host_links(end.guid) if self.load(port)]
        return 2 * sum(bool((s := self._sender(port)) and s.wait == "overflowing") for port in ports) <= len(ports)


def _off(sender: Load, scale: float, root: Load) -> float:
    return abs(math.log(root.active_ratio / (sender.utilization_ratio + sender.wait_ratio * scale)))
