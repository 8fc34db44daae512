"""Waiting that leads to no root, and needs none."""

from __future__ import annotations

import numpy as np

from netmon.rules.congestion.jobs import exceeds
from netmon.rules.congestion.parameters import LIGHT_RATIO, SAME_FACTOR, SEVERE_STALL_RATIO, SLOWED_FACTOR
from netmon.rules.congestion.roots import Tracer
from netmon.rules.congestion.suspects import NOWHERE
from netmon.state.columns import Array
from netmon.state.rates import TICK_DOUBT


def harmless_waits(tracer: Tracer) -> Array:
    """Says for each link whether its wait is accounted for, so that it is no sign of a root that is out of sight."""
    links, traffic = tracer.links, tracer.traffic

    def at_next_switch(values: Array) -> Array:
        most = np.zeros(len(links.tiers))
        np.maximum.at(most, links.tail, values)
        return most[links.head]

    # Several senders take turns at a host that only keeps its job's pace, as they do in any healthy collective.
    is_for_a_host = links.goes_down & (links.active <= SLOWED_FACTOR * at_next_switch(links.active * links.to_host))
    is_mild = links.stall < traffic.limits.stall_ratio
    # Adaptive routing spreads one port's traffic over many, each of which then waits only a little.
    onward_wait = np.bincount(links.tail, links.wait * links.is_trunk, len(links.tiers))[links.head]
    is_passed_on = (tracer.waits_for != NOWHERE) | (links.wait <= onward_wait)
    of_trunks = links.is_trunk & (is_for_a_host | is_passed_on | ~exceeds(links.active, traffic.pace) | is_mild)

    # A port that hardly gets to send is never just taking turns. In a deadlock, every port seems to pass its wait on.
    of_trunks &= (links.stall < SEVERE_STALL_RATIO) | (links.wait < LIGHT_RATIO) | (links.active <= traffic.pace)

    # The leaf shows no cause, so a mild wait is a few bad bursts, or is counted in too short a tick.
    longest = at_next_switch(np.where(links.is_read & ~links.is_exact, np.inf, links.active))
    is_contradicted = links.tick_is_in_doubt & (longest > 0) & (longest * SAME_FACTOR < links.active)
    least_wait = links.wait / TICK_DOUBT
    is_contradicted &= least_wait < traffic.limits.stall_ratio * (links.busy + least_wait)
    of_hosts = links.from_host & ((is_mild & (longest > 0) & np.isfinite(longest)) | is_contradicted)
    is_harmless: Array = of_trunks | of_hosts | traffic.carries_end_stage
    return is_harmless
