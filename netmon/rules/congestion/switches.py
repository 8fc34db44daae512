"""Blocked switch ports that lead to no root, as when there is no topology to follow."""

from __future__ import annotations

from collections.abc import Container, Iterator

from netmon.base.units import count_text
from netmon.model.health import Finding
from netmon.model.thresholds import Thresholds
from netmon.state.fabric import Fabric
from netmon.state.window import stalled
from netmon.topology.graph import End

_GIVE_TOPOLOGY = "Give the collector a topology: netmon-agent sweep, or netmon topology --push."
_CHECK_PORTS = (
    "Check that the topology is current, and look at what these ports are cabled to. If they hardly send at all, "
    "look for a credit loop with ibdiagnet -r."
)


def switch_congestion(fabric: Fabric, explained: Container[End], limits: Thresholds, now: float) -> Iterator[Finding]:
    ports = ((end, port) for end, port in fabric.waiting_switch_ports(now) if port.has_waited and end not in explained)
    spells = ((end, port.seen_at, stalled(port.slots, limits.stall_ratio)) for end, port in ports)
    blocked = {
        end: at - spell.ended_seconds_ago for end, at, spell in spells if spell.seconds >= limits.congestion_seconds
    }
    if labels := [fabric.link_end(end).label for end in list(blocked)[:64]]:
        yield Finding(
            id="congestion:switches",
            kind="congestion",
            severity="warning",
            since=min(blocked.values()) - limits.congestion_seconds,
            last_seen=max(blocked.values()),
            summary=f"Wait is high on {count_text(len(blocked), 'switch port')}, such as {labels[0]}. "
            "netmon could not identify the congested link",
            evidence={"waiting_ports": len(blocked), "ports": labels},
            next_step=_CHECK_PORTS if fabric.topology.cable_count else _GIVE_TOPOLOGY,
        )
