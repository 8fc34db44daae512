"""Lays the jobs over a fabric's links: whose each host is, what a link should carry, and who waits."""

from __future__ import annotations

import numpy as np

from netmon.model.thresholds import Thresholds
from netmon.rules.congestion.jobs import Job, Member, exceeds, is_end_stage, jobs_of
from netmon.rules.congestion.links import Links
from netmon.rules.congestion.parameters import SAME_FACTOR, SLIGHT_STALL_RATIO, STRAY_RATIO
from netmon.state.columns import Array
from netmon.state.window import MIN_WAIT_RATIO

NO_JOB = -1


class Traffic:
    """Each array has an entry for each link."""

    def __init__(self, links: Links, limits: Thresholds) -> None:
        self.links, self.limits = links, limits
        hosts, count = np.flatnonzero(links.from_host), len(links.busy)
        self.jobs = jobs_of([self._member(link) for link in hosts.tolist()])
        self.senders = [hosts[job.members] for job in self.jobs]
        self.job = np.full(count, NO_JOB)  # Both links of a host's cable have the place of its job.
        self.pace, self.may_leave_leaf = np.zeros(count), links.from_host.copy()
        is_uplink = links.is_trunk & ~links.goes_down
        unread_bytes_per_s = np.where(links.bytes_per_s + links.is_read, 0, np.inf)
        going_up_bytes_per_s = np.bincount(
            links.tail[is_uplink], (links.bytes_per_s + unread_bytes_per_s)[is_uplink], len(links.tiers)
        )
        for place, (job, own) in enumerate(zip(self.jobs, self.senders, strict=True)):
            both = np.concatenate([own, links.back[own]])
            self.job[both], self.pace[both] = place, job.pace_ratio
            if job.ids:
                self.may_leave_leaf[own] = self._may_leave_leaf(job, own, going_up_bytes_per_s)

        # In the time that the busiest host below it needs, a trunk link can carry any mix of their traffic.
        leaving = np.flatnonzero(self.may_leave_leaf)
        sent, received = (self._most_below(leaving, links.busy[side]) for side in (leaving, links.back[leaving]))
        self.pace = np.where(links.is_trunk, np.where(links.goes_down, received, sent), self.pace)
        working = leaving[np.minimum(links.busy[leaving], self.pace[leaving]) > STRAY_RATIO]
        paced = working[self.pace[working] > 2 * STRAY_RATIO]  # Idle hosts with stray traffic may pass for a job.
        least = 1 - self._most_below(paced, 1 - self.pace[paced])
        self.least_pace = np.where(least < 1, least, 0)  # For a trunk link, this is that of the lightest job below it.
        self._jobs_below: dict[int, list[int]] = {}

        is_settled = links.seconds >= limits.congestion_seconds
        has_waited = is_settled & (links.wait >= MIN_WAIT_RATIO)
        self.waits = has_waited & links.is_exact & (links.stall >= SLIGHT_STALL_RATIO)
        self.is_blocked = self.waits & (links.stall >= limits.located_stall_ratio)
        stalls = has_waited & (links.stall >= limits.stall_ratio)  # An inexact wait is at least this long.
        self.is_unknown = is_settled & ~links.is_exact & (stalls | (links.busy >= MIN_WAIT_RATIO))
        self.overflows = self.is_unknown & (stalls | links.overflows)
        is_done_in_time = ~exceeds(links.active, self.pace)
        is_done_in_time |= is_end_stage(links.busy, links.wait, links.tick_is_in_doubt, self.pace)
        self.has_slack = links.from_host & is_done_in_time  # Its wait delays no job whose ranks keep in step.
        self.carries_end_stage = self._carries_end_stages(working)

    def _member(self, link: int) -> Member:
        links = self.links
        port, name = links.hosts.get(link), links.node_of(link) or links.end(link).guid
        node = links.fabric.hosts.nodes.get(name)
        return Member(
            name,
            node.jobs if node and node.stale_at > links.now else (),
            port.role if port else None,
            float(links.busy[link]),
        )

    def _may_leave_leaf(self, job: Job, hosts: Array, going_up_bytes_per_s: Array) -> Array:
        """A job whose nodes share their leaves uses the uplinks only to cross rails, and then for most of its data."""
        leaves, place, counts = np.unique(self.links.head[hosts], return_inverse=True, return_counts=True)
        crossing_bytes_per_s = np.bincount(place, self.links.bytes_per_s[hosts]) * (1 - counts / len(hosts))
        may_cross = (counts < len(hosts)) & (going_up_bytes_per_s[leaves] * SAME_FACTOR >= crossing_bytes_per_s)
        is_local = (counts % len(job.nodes) == 0) & (counts.min() == counts.max())
        return np.take(may_cross | ~is_local, place)

    def _most_below(self, hosts: Array, values: Array) -> Array:
        """Returns, for each link, the highest value of a host below its lower end. For a sideways link, all count."""
        links = self.links
        most = np.zeros(len(links.tiers))
        np.maximum.at(most, links.head[hosts], values)
        for tier in range(links.tiers.max()):
            up = np.flatnonzero(links.is_trunk & links.goes_up & (links.tiers[links.tail] == tier))
            np.maximum.at(most, links.head[up], most[links.tail[up]])
        return np.select([links.goes_up, links.goes_down], [most[links.tail], most[links.head]], most.max())

    def are_strangers(self, job: int, other: int) -> bool:
        """True if two jobs are known to be different ones, so that neither sends to the other."""
        ids, others = self.jobs[job].ids, self.jobs[other].ids
        return bool(ids and others) and set(ids).isdisjoint(others)

    def jobs_below(self, link: int) -> list[int]:
        """Returns the working jobs that have a host below a trunk link."""
        links = self.links
        switch = int(links.head[link] if links.goes_down[link] else links.tail[link])
        if switch not in self._jobs_below:
            hosts = links.hosts_below(switch)
            hosts = hosts[self.may_leave_leaf[hosts] & (links.busy[hosts] > STRAY_RATIO)]
            self._jobs_below[switch] = np.unique(self.job[hosts]).tolist()
        return self._jobs_below[switch]

    def _carries_end_stages(self, working_hosts: Array) -> Array:
        """Says which trunk links send and wait just as the end stage of a pipeline below them does."""
        links, carries = self.links, np.zeros(len(self.job), bool)
        is_end = is_end_stage(links.busy[working_hosts], 0, False, self.pace[working_hosts])
        pipelines = set(self.job[working_hosts[is_end]].tolist())
        for link in links.where(links.is_trunk & self.is_blocked) if pipelines else []:
            paces = np.array([self.jobs[place].pace_ratio for place in pipelines.intersection(self.jobs_below(link))])
            carries[link] = is_end_stage(links.busy[link], links.wait[link], False, paces).any()
        return carries
