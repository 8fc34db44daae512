"""Blocked adapters that only the sweeps read, and that lead to no root."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from netmon.base.hostlists import brief
from netmon.base.units import count_text
from netmon.model.health import Facts, Finding
from netmon.rules.congestion.parameters import FULL_RATIO
from netmon.rules.congestion.traffic import Traffic
from netmon.state.columns import Array
from netmon.state.window import stalled

_LISTED = 64


def adapter_congestion(traffic: Traffic, is_explained: Array) -> Iterator[Finding]:
    links, limits = traffic.links, traffic.limits
    is_candidate = links.is_swept_host & traffic.is_blocked & ~(is_explained | traffic.has_slack)
    ends: dict[int, float] = {}
    for link in links.where(is_candidate & (links.busy < FULL_RATIO)):
        port = links.port(link)
        if port and (spell := stalled(port.slots, limits.stall_ratio)).seconds >= limits.congestion_seconds:
            ends[link] = port.seen_at - spell.ended_seconds_ago
    if not ends:
        return
    names = sorted(set(filter(None, map(links.node_of, ends))))
    ports = count_text(len(ends), "adapter port") + (f" on {brief(names)}" if names else "")
    verb, pronoun = ("were", "they") if len(ends) > 1 else ("was", "it")
    worst = sorted(ends, key=lambda link: -links.stall[link])[:_LISTED]
    facts = Facts(stall_ratio_by_port={links.label(n): round(float(links.stall[n]), 3) for n in worst}, is_swept=True)
    yield Finding(
        id="congestion:adapters",
        kind="congestion",
        severity="warning",
        since=min(ends.values()) - limits.congestion_seconds,
        last_seen=max(ends.values()),
        affected=names,
        summary=f"{ports} {verb} blocked for {np.median(links.stall[list(ends)]):.0%} of the time {pronoun} had data "
        "to send. netmon could not identify the congested link",
        evidence=facts.beside(waiting_ports=len(ends)),
        next_step="The switch counters show no link that explains it. Start netmon-agent run on these nodes, and "
        "then netmon scale-test.",
    )
