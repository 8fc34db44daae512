"""Follows waiting ports downstream to the links that they wait for.

A port that waits is a victim. Its root is busy for as long as the victim has something to send, and hardly waits.
So links are matched by their share of the time, which also holds for a job that communicates in bursts.
"""

from __future__ import annotations

import math

import numpy as np

from netmon.rules.congestion.jobs import exceeds, is_same
from netmon.rules.congestion.parameters import (
    EXACT_FACTOR,
    MOST_RATIO,
    SAME_FACTOR,
    SLIGHT_STALL_RATIO,
    SLOWED_FACTOR,
    STRAY_RATIO,
)
from netmon.rules.congestion.suspects import NOWHERE, Suspects
from netmon.rules.congestion.traffic import NO_JOB, Traffic
from netmon.state.columns import Array
from netmon.state.rates import TICK_DOUBT

# These bound the work: the links kept in mind behind ports whose wait is unknown, and those weighed for one root.
_MOST_UNSEEN, _MOST_WEIGHED = 64, 16
_MOST_HOPS = 8  # No route is longer, even in a tree of four tiers.
_TOLERANCE = math.log(SAME_FACTOR)  # A mismatch is the logarithm of the ratio of two shares of the time.


class Tracer:
    """Each array has an entry for each link."""

    def __init__(self, traffic: Traffic) -> None:
        self.traffic, self.links, self.suspects = traffic, traffic.links, Suspects(traffic)
        count = len(self.links.busy)
        self.is_root = self.suspects.stands_out.copy()  # It is one, if anybody turns out to wait for it.
        self.waits_for, self.root_of = np.full((2, count), NOWHERE)  # These are the next link, and the last.
        self.wait = self.links.wait.copy()  # This has each host's wait in the tick that fits what it waits for.
        self.rivals: dict[int, list[int]] = {}  # For some roots, the counters fit these other links about as well.
        self._options: dict[tuple[int, bool], Array] = {}
        self._trace()

    def stall_ratios(self, victims: Array, root: int) -> Array:
        """An adapter's tick is in doubt, but it cannot have data to send for longer than its root is in use."""
        links = self.links
        stall = self.wait[victims] / (links.busy[victims] + self.wait[victims])
        by_time = 1 - links.busy[victims] / links.active[root]
        return np.where(links.from_host[victims] & (by_time > 0), np.minimum(stall, by_time), stall)

    def _trace(self) -> None:
        links, traffic = self.links, self.traffic
        slow = np.flatnonzero(self.suspects.is_slow_receiver)
        self.waits_for[slow] = self.root_of[slow] = slow
        may_wait = (
            traffic.waits | traffic.is_unknown | (links.tick_is_in_doubt & (links.wait * TICK_DOUBT > links.busy / 2))
        )
        switches = np.unique(links.head[may_wait & (links.head < links.switch_count)])
        upwards = switches[np.argsort(links.tiers[switches], kind="stable")].tolist()
        # Each switch comes after those that its traffic goes on to.
        for switch, from_above in [(s, True) for s in upwards] + [(s, False) for s in reversed(upwards)]:
            inputs = links.into(switch)
            inputs = inputs[may_wait[inputs] & (links.goes_down[inputs] == from_above)]
            for job in set(traffic.job[inputs].tolist()):
                self._explain(inputs[traffic.job[inputs] == job], job, self._options_at(switch, from_above))

    def _options_at(self, switch: int, from_above: bool, hops: int = 0) -> Array:
        """Returns the links that a port may be waiting for when it cannot enter this switch."""
        if (switch, from_above) not in self._options:
            links, traffic, suspects = self.links, self.traffic, self.suspects
            self._options[switch, from_above] = np.zeros(0, np.intp)  # A ring of switches ends the walk.
            outputs = links.out_of(switch)
            outputs = outputs[~(links.goes_up[outputs] & from_above)]
            found = outputs[suspects.stands_out[outputs] | suspects.is_possible[outputs] | traffic.waits[outputs]]
            if hops < _MOST_HOPS and len(hidden := outputs[traffic.is_unknown[outputs] & links.is_trunk[outputs]]):
                steps = set(zip(links.head[hidden].tolist(), links.goes_down[hidden].tolist(), strict=True))
                beyond = np.unique(np.concatenate([self._options_at(*step, hops + 1) for step in steps]))
                beyond = beyond[links.head[beyond] != switch]
                likeliest_first = np.lexsort((-links.active[beyond], ~suspects.stands_out[beyond]))
                found = np.concatenate([found, beyond[likeliest_first[:_MOST_UNSEEN]]])
            self._options[switch, from_above] = found
        return self._options[switch, from_above]

    def _explain(self, inputs: Array, job: int, options: Array) -> None:
        """The inputs are one job's hosts on a leaf, or the trunk links that enter a switch from one side."""
        links, traffic = self.links, self.traffic
        if job != NO_JOB:
            receivers = self.suspects.receiving_job[options].tolist()
            is_foreign = [other != NO_JOB and traffic.are_strangers(job, other) for other in receivers]
            options = options[
                ~np.array(is_foreign, bool) & (links.to_host[options] | traffic.may_leave_leaf[inputs[0]])
            ]
        measured, unknown = inputs[links.is_exact[inputs]], inputs[~links.is_exact[inputs]]
        if len(measured) and len(options):
            self._lengthen_tick(measured, options[self.is_root[options]])
            self._join(measured, options[self.is_root[options] | traffic.waits[options]])
            # Adaptive routing spreads a trunk link's traffic over many, each of which then waits only a little.
            onward_wait = links.wait[options[traffic.waits[options]]].sum() * (job == NO_JOB)
            self._find_root(measured[links.wait[measured] > onward_wait], options[self.suspects.is_possible[options]])
        if len(unknown) and len(options):
            self._join_blindly(unknown, options[self.is_root[options] | traffic.is_blocked[options]])

    def _leads_to(self, options: Array) -> Array:
        """Returns the root that each link is, or waits for."""
        return np.where(self.is_root[options], options, self.root_of[options])

    def _lengthen_tick(self, hosts: Array, roots: Array) -> None:
        """Takes a tick that is 8 times longer, if that makes several hosts, and nearly all, fit one root exactly."""
        links = self.links
        hosts = hosts[links.tick_is_in_doubt[hosts]]
        if len(hosts) > 1 and len(roots):
            active = (links.busy[hosts] + links.wait[hosts] * TICK_DOUBT)[:, None]
            fits = is_same(active, links.active[roots], EXACT_FACTOR) & (
                active > SLOWED_FACTOR**3 * links.busy[hosts, None]
            )
            leaf = links.into(links.head[hosts[0]])
            if fits.sum(axis=0).max() > max(
                1, MOST_RATIO * (self.traffic.job[leaf] == self.traffic.job[hosts[0]]).sum()
            ):
                self.wait[hosts] = links.wait[hosts] * TICK_DOUBT

    def _waits(self, inputs: Array) -> Array:
        """Returns two rows: each port's wait as it was counted, and the least that it may be."""
        return self.wait[inputs] / np.where(self.links.tick_is_in_doubt[inputs], [[1], [TICK_DOUBT]], 1)

    def _join(self, inputs: Array, options: Array) -> None:
        """Puts each port behind the root or the waiting port that fits it best. The axes are tick, port and option."""
        links = self.links
        if not len(options):
            return
        roots, is_root, own_active = self._leads_to(options), self.is_root[options], links.active[options]
        longest = np.maximum(own_active, np.where(roots == NOWHERE, 0, links.active[roots]))
        busy, waits = links.busy[inputs, None], self._waits(inputs)[:, :, None]
        active = busy + waits
        # It is held up throughout, or it is another job's and waits only while that link is backed up.
        fits = (active <= longest * SLOWED_FACTOR) | (
            waits <= np.where(is_root, own_active, links.wait[options]) * SAME_FACTOR
        )
        # A slow receiver whose counter overflows may wait for any length of time.
        is_open_ended = self.suspects.is_slow_receiver[options] & ~links.is_exact[options]
        fits[:, :, is_open_ended] = (self.traffic.is_blocked[inputs] & ~self.traffic.has_slack[inputs])[:, None]
        fits &= (waits >= SLIGHT_STALL_RATIO * active) & (options != links.back[inputs, None])
        fits &= self.traffic.waits[options] | is_open_ended | (busy * SAME_FACTOR < own_active)
        mismatch = np.minimum(np.abs(np.log(own_active / active)), np.abs(np.log(longest / active)))
        mismatch[:, :, is_open_ended] = 2 * _TOLERANCE - links.stall[options[is_open_ended]] * _TOLERANCE
        mismatch[1] += _TOLERANCE
        mismatch[~fits] = np.inf
        best, places = mismatch.min(axis=0).argmin(axis=1), np.arange(len(inputs))
        found = places[fits.any(axis=(0, 2))]
        self.wait[inputs[found]] = waits[mismatch[:, found, best[found]].argmin(axis=0), found, 0]
        self.waits_for[inputs[found]], self.root_of[inputs[found]] = options[best[found]], roots[best[found]]

    def _find_root(self, inputs: Array, options: Array) -> None:
        """Looks for a link that does not stand out, and yet holds up the most blocked of the ports left over."""
        links, traffic = self.links, self.traffic
        inputs = inputs[self.waits_for[inputs] == NOWHERE]
        left = inputs[
            traffic.is_blocked[inputs] & (links.wait[inputs] > STRAY_RATIO) & ~traffic.carries_end_stage[inputs]
        ]
        if not len(left):
            return
        top = int(left[np.argmax(links.active[left] - traffic.has_slack[left])])
        waits, busy = self._waits(np.array([top])), links.active[options]
        active = links.busy[top] + waits
        fits = (
            (busy * SLOWED_FACTOR >= active) & (busy >= SLOWED_FACTOR * links.busy[top]) & (options != links.back[top])
        )
        fits &= waits >= traffic.limits.located_stall_ratio * active
        mismatch = np.where(fits, np.abs(np.log(busy / active)), np.inf).min(axis=0)
        weighed = [place for place in np.argsort(mismatch)[:_MOST_WEIGHED].tolist() if mismatch[place] < np.inf]
        ranked = sorted(
            (mismatch[place] + self._doubt(link), link)
            for place, link in zip(weighed, options[weighed].tolist(), strict=True)
            if self._may_block(link, top, mismatch[place])
        )
        if ranked:
            (least, root), *others = ranked
            self.is_root[root] = True
            self.rivals[root] = [link for cost, link in others if cost <= least + _TOLERANCE / 2]
            self._join(inputs, np.array([root]))

    def _may_block(self, link: int, victim: int, mismatch: float) -> bool:
        """True if blocked ports can fill a link, and some job would lose time to it."""
        links, traffic, suspects = self.links, self.traffic, self.suspects
        held_back_ratio, is_severe = suspects.held_back_ratio(link), links.stall[victim] >= traffic.limits.stall_ratio
        is_late = not links.from_host[victim] or min(links.active[[victim, link]]) * SAME_FACTOR >= traffic.pace[victim]
        if held_back_ratio * SAME_FACTOR >= 1 and is_severe and is_late and suspects.must_carry_the_blocked(link):
            return True
        if 2 * held_back_ratio < 1 or traffic.has_slack[victim]:
            return False
        if links.from_host[victim]:
            return bool(
                mismatch <= 2 * _TOLERANCE
                if is_severe
                else mismatch <= _TOLERANCE and not links.tick_is_in_doubt[victim]
            )
        return bool(is_severe and exceeds(links.active[link], traffic.least_pace[link]))

    def _doubt(self, link: int) -> float:
        """Of two links that fit, the likelier is one on which traffic merges, that stands alone, and does not wait."""
        links = self.links
        evenness = min(links.busy[links.parallel(link)].mean() / links.busy[link], 1) if links.is_trunk[link] else 1
        stall_ratio = links.stall[link] * links.is_exact[link]
        return float(_TOLERANCE * (self.suspects.is_fed_freely(link) + evenness / 2 + stall_ratio / SLIGHT_STALL_RATIO))

    def _join_blindly(self, inputs: Array, options: Array) -> None:
        """Puts each port whose wait is unknown behind the busiest root that could hold it up."""
        links, suspects = self.links, self.suspects
        options = options[self._leads_to(options) != NOWHERE]
        if not len(options):
            return
        roots = self._leads_to(options)
        fits = exceeds(links.active[options], links.busy[inputs, None]) | ~self.is_root[options]
        fits |= suspects.is_slow_receiver[options]
        likelihood = np.where(fits & (options != links.back[inputs, None]), links.active[roots], 0)
        found, best = likelihood.any(axis=1), likelihood.argmax(axis=1)
        self.waits_for[inputs[found]], self.root_of[inputs[found]] = options[best[found]], roots[best[found]]
