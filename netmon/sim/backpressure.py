"""Computes a lossless network's steady state. Buffers fill in microseconds, so counters show only this state.

Three rules determine it:

1. A link sends only into room in the one finite buffer at its far end, so it slows down as a whole: traffic
   for a free port is held up with the traffic for a busy one.
2. An egress port serves its inputs in turn. An input that brings less than the others is never held up;
   those that bring the most get equal shares, and their buffers fill.
3. A sender offers a fixed mix of destinations, at its offered rate or as fast as backpressure allows.

Senders and receiving hosts are links too, whose capacity is what they offer or receive. A *turn* is a pair of
links, in and out of one device.
"""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from netmon.sim.fabric import Floats, Ints

_TINY = 1e-9
_MOST_STEPS, _SETTLED = 80, 0.003


class Balance(NamedTuple):
    pace: Floats  # For each sender, this is the share of its offered rate that it achieves.
    gbps: Floats  # This field and the following ones have a value for each link.
    wait: Floats  # This is the share of the time with data queued and no credit.
    root: Floats  # This is 1 for a link that is full, has credit, and blocks others.


class _Stage(NamedTuple):
    turns: slice
    starts: Ints  # These are the indices at which each link's turns begin.
    links: Ints


def _close(ratio: Floats) -> Floats:
    """Returns how close a load is to its limit, from 0 to 1. Packets come in bursts, so queues start a little early."""
    return np.clip((ratio - 0.9) / 0.08, 0, 1)


class Network:
    """A network in which `sender[i]`, if not blocked, sends `gbps[i]` through the turn from `into[i]` to `out[i]`.

    The senders are the last links, in order. A turn always leads to a link of a higher `stage`.
    """

    def __init__(self, capacity: Floats, stage: Ints, sender: Ints, into: Ints, out: Ints, gbps: Floats) -> None:
        self._capacity, self._sender, self._gbps = capacity, sender, gbps
        links = len(capacity)
        keys, self._turn = np.unique((stage[into] * links + into) * links + out, return_inverse=True)
        self._into, self._out = keys // links % links, keys % links
        self._first_sender = links - int(sender.max()) - 1
        self._by_out = np.argsort(self._out, kind="stable")
        _, self._out_starts, self._out_group = np.unique(
            self._out[self._by_out], return_index=True, return_inverse=True
        )
        self._out_group = self._out_group[np.argsort(self._by_out)]
        bounds = np.searchsorted(keys // links**2, np.arange(stage.max() + 2)).tolist()
        self._stages = []
        for first, end in pairwise(bounds):
            if end > first:
                inputs, starts = np.unique(self._into[first:end], return_index=True)
                self._stages.append(_Stage(slice(first, end), starts, inputs))

    def _carried(self, pace: Floats) -> tuple[Floats, Floats]:
        turns = np.bincount(self._turn, self._gbps * pace[self._sender]).astype(float, copy=False)
        links = np.bincount(self._out, turns, len(self._capacity)).astype(float, copy=False)
        links[self._first_sender :] = pace * self._capacity[self._first_sender :]
        return turns, links

    def gbps(self, pace: Floats) -> Floats:
        return self._carried(pace)[1]

    def _behind(self, turns: Floats) -> Floats:
        """Returns the factor by which each turn could grow before it is the largest input of its egress port."""
        largest: Floats = np.maximum.reduceat(turns[self._by_out], self._out_starts)[self._out_group]
        return (largest + _TINY) / (turns + _TINY)

    def _room(self, links: Floats, behind: Floats) -> Floats:
        """Returns the factor by which each link could grow or must shrink, as credits pass back from receivers."""
        room = (self._capacity + _TINY) / (links + _TINY)
        for turns, starts, inputs in reversed(self._stages):
            granted = np.minimum.reduceat(room[self._out[turns]] * behind[turns], starts)
            room[inputs] = np.minimum(room[inputs], granted)
        return room

    def settle(self, sending: Floats) -> Balance:
        """Returns the steady state. `sending` is 1 for each sender that has data to send, else 0."""
        pace, live = sending.copy(), np.flatnonzero(sending)
        turns, links = self._carried(pace)
        if (links <= self._capacity * (1 + _TINY)).all():
            return Balance(pace, links, np.zeros_like(links), np.zeros_like(links))
        for step in range(_MOST_STEPS):
            room = self._room(links, self._behind(turns))[self._first_sender + live]
            if np.abs(room - 1).max() < _SETTLED:
                break
            # Senders that grow into the same spare capacity overshoot, so later steps are smaller.
            pace[live] *= np.minimum(room, 2) ** (0.9 if step < 12 else 0.5)
            turns, links = self._carried(pace)
        # The remaining error must not push a link above its capacity.
        pace *= np.minimum(self._room(links, np.ones_like(turns))[self._first_sender :], 1)
        return self._queues(pace, sending)

    def _queues(self, pace: Floats, sending: Floats) -> Balance:
        """Returns the state with its waits and roots.

        Queues build from each blocked sender along the turns that block it.
        """
        turns, links = self._carried(pace)
        behind = self._behind(turns)
        tight = _close(1 / (self._room(links, behind)[self._out] * behind))
        used = np.minimum(links / (self._capacity + _TINY), 1)
        queued, starved = np.zeros_like(links), np.zeros_like(links)
        queued[self._first_sender :] = sending
        for span, starts, inputs in self._stages:
            no_credit = np.maximum.reduceat(tight[span], starts)
            # A full link has all the credit that it can use, so it does not pass a queue on.
            starved[inputs] = queued[inputs] * no_credit * np.minimum((1 - used[inputs]) / 0.04, 1)
            np.maximum.at(queued, self._out[span], starved[self._into[span]] * tight[span])
        return Balance(pace, links, starved * (1 - used), (queued - starved) * _close(used))
