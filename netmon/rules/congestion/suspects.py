"""Picks the links that could be a root of congestion, from what they carry. Who waits for them comes later."""

from __future__ import annotations

import numpy as np

from netmon.rules.congestion.jobs import exceeds, is_same
from netmon.rules.congestion.parameters import DOUBLED_FACTOR, EXACT_FACTOR, SAME_FACTOR, SLOWED_FACTOR, STRAY_RATIO
from netmon.rules.congestion.traffic import NO_JOB, Traffic
from netmon.state.columns import Array

NOWHERE = -1


class Suspects:
    """Each array has an entry for each link."""

    def __init__(self, traffic: Traffic) -> None:
        self._traffic, self._links = traffic, traffic.links
        links = traffic.links
        # A port that has been watched too briefly to count as blocked is no root either.
        may_be_blocked = links.is_exact & (links.stall >= traffic.limits.located_stall_ratio)
        is_free = links.is_read & ~may_be_blocked & (links.busy > STRAY_RATIO)
        is_over_pace = is_free & exceeds(links.busy, traffic.pace)
        self.is_slow_receiver = links.to_host & (traffic.is_blocked | self._overflows_alone())
        # A host that sends as much as it takes in may be in a faster exchange of its own, unless its link is slow.
        is_hot = is_over_pace & links.to_host & exceeds(links.busy, traffic.pace * SAME_FACTOR)
        self.is_slow_link = self._is_slow_link()
        is_hot &= exceeds(links.busy, links.busy[links.back]) | self.is_slow_link
        is_hot &= exceeds(links.busy, self._usual_intake())
        self.is_slow_receiver &= traffic.is_blocked | ~is_hot
        self.sink = np.where(is_hot, np.arange(len(is_hot)), NOWHERE)  # All that a link carries goes to this hot one.
        for link in links.where(is_hot):
            self._follow_funnel(link)
        is_over_pace &= ~self._only_passes_on(is_over_pace & links.is_trunk)
        # These hold up whoever uses them, and the others only if the time that somebody waits points to them.
        self.stands_out = self.is_slow_receiver | (self.sink != NOWHERE) | (is_over_pace & links.is_trunk)
        self._leave_out_lone_streams()
        self.is_possible = is_free & (links.is_trunk | (links.to_host & (links.busy >= DOUBLED_FACTOR * traffic.pace)))
        self.receiving_job = np.where(self.sink != NOWHERE, traffic.job[self.sink], traffic.job)
        serves_all = [place for place, job in enumerate(traffic.jobs) if job.pace_ratio < STRAY_RATIO]
        self.receiving_job[np.isin(self.receiving_job, serves_all)] = NO_JOB  # A job that sends nothing is a server.
        self.receiving_job[links.is_trunk & traffic.waits] = NO_JOB  # Whoever else uses it waits with it.

    def _leave_out_lone_streams(self) -> None:
        """A link that one host fills without waiting holds nobody else up, since senders take turns at it."""
        links, most = self._links, np.zeros(len(self._links.tiers))
        free_hosts = np.flatnonzero(links.from_host & links.is_exact & ~self._traffic.waits)
        np.maximum.at(most, links.head[free_hosts], links.bytes_per_s[free_hosts])
        is_lone = is_same(most[links.tail], links.bytes_per_s, EXACT_FACTOR) & ~self.is_slow_receiver
        is_lone |= np.isin(self.sink, self.sink[is_lone]) & (self.sink != NOWHERE)
        self.stands_out &= ~is_lone

    def _overflows_alone(self) -> Array:
        """Says which host-facing ports' wait counters overflow unlike most of their neighbours'."""
        links, overflows = self._links, self._traffic.overflows
        read, overflowing = (
            np.bincount(links.tail, links.to_host & is_counted, len(links.tiers))
            for is_counted in (links.is_read, overflows)
        )
        has_time_to_wait = links.busy * SLOWED_FACTOR < 1  # On a fuller link, a slight wait has wrapped the counter.
        return overflows & has_time_to_wait & (2 * overflowing <= read)[links.tail]

    def _only_passes_on(self, is_overloaded: Array) -> Array:
        """Says which links only carry on what an overloaded one brings. With unknown waits, both look like roots."""
        links, traffic = self._links, self._traffic
        passes_on = np.zeros(len(is_overloaded), bool)
        has_unknown_feeders = np.bincount(links.head, traffic.is_unknown & links.is_trunk)[links.tail] > 0
        for link in links.where(is_overloaded & has_unknown_feeders):
            feeders = links.feeders(link)
            is_alike = is_same(links.bytes_per_s[feeders], links.bytes_per_s[link], EXACT_FACTOR)
            passes_on[link] = (is_alike & is_overloaded[feeders]).any() and not traffic.is_blocked[feeders].any()
        return passes_on

    def _usual_intake(self) -> Array:
        """Returns what the usual host of each link's job takes in, which is above its pace while it loads data."""
        links, traffic = self._links, self._traffic
        intake = np.zeros(len(links.busy))
        for job, senders in zip(traffic.jobs, traffic.senders, strict=True):
            if job.pace_ratio > STRAY_RATIO:
                into_hosts = links.back[senders]
                intake[into_hosts] = np.sort(links.busy[into_hosts])[(len(senders) - 1) // 2]
        return intake

    def _is_slow_link(self) -> Array:
        """Says which host links have a lower rate than others of their job."""
        job, capacity = self._traffic.job, self._links.capacity_bytes_per_s
        most = np.zeros(job.max() + 2)
        np.maximum.at(most, job, capacity)
        is_slow: Array = capacity * SAME_FACTOR < most[job]
        return is_slow

    def _follow_funnel(self, sink: int) -> None:
        """With static routes, everything for one host may share the links on the way.

        The queue then starts on the first of them, but moving routes would only move the queue.
        """
        links, rim = self._links, [sink]
        fabric = links.fabric
        lid = fabric.topology.adapters[links.end(links.back[sink]).guid].lid or 0
        while rim:
            feeders = np.unique(np.concatenate([links.feeders(link) for link in rim]))
            feeders = feeders[links.is_trunk[feeders] & (self.sink[feeders] == NOWHERE)]
            is_as_full = is_same(links.bytes_per_s[feeders], links.bytes_per_s[sink])
            ends = {
                link: links.end(link)
                for link in feeders[is_as_full & is_same(links.busy[feeders], links.busy[sink])].tolist()
            }
            rim = [link for link, end in ends.items() if fabric.may_route(end, lid)]
            self.sink[rim] = sink

    def is_fed_freely(self, link: int) -> bool:
        """True if one feeder that is not blocked brings just what a link carries, so no traffic need merge on it."""
        links, feeders = self._links, self._links.feeders(link)
        is_alike = is_same(links.bytes_per_s[feeders], links.bytes_per_s[link], EXACT_FACTOR)
        return bool((is_alike & ~self._traffic.is_blocked[feeders]).any())

    def held_back_ratio(self, link: int) -> float:
        """Returns what the feeders that may be waiting for a link send, as a share of what it carries."""
        links, traffic, feeders = self._links, self._traffic, self._links.feeders(link)
        is_held = traffic.is_blocked[feeders] | traffic.is_unknown[feeders]
        is_held &= links.busy[feeders] * SAME_FACTOR < links.active[link]
        return float(links.bytes_per_s[feeders[is_held]].sum() / links.bytes_per_s[link])

    def sure_victims(self, link: int) -> Array:
        """Returns the blocked ports that feed an overloaded link, if they can fill it and no free one does."""
        links, feeders = self._links, self._links.feeders(link)
        held: Array = feeders[
            self._traffic.is_blocked[feeders] & (links.active[feeders] <= SAME_FACTOR * links.active[link])
        ]
        fill_it = links.bytes_per_s[held].sum() * SAME_FACTOR >= links.bytes_per_s[link]
        return held if fill_it and not self.is_fed_freely(link) else held[:0]

    def must_carry_the_blocked(self, link: int) -> bool:
        """True if the feeders that are not blocked send too little to fill a link and those beside it."""
        links, feeders = self._links, self._links.feeders(link)
        outputs = links.out_of(links.tail[link])
        beside = outputs[links.goes_up[outputs]] if links.goes_up[link] else outputs[~links.goes_up[outputs]]
        free_bytes_per_s = links.bytes_per_s[feeders[~self._traffic.is_blocked[feeders]]].sum()
        return bool((links.bytes_per_s[beside].sum() - free_bytes_per_s) * SAME_FACTOR >= links.bytes_per_s[link])
