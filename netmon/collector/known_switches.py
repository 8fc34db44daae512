"""Gathers what the collector knows of its switches, for a recording's context."""

from __future__ import annotations

import asyncio

import msgspec

from netmon.state.state import State

_SWITCHES_AT_ONCE = 256


async def known_switches(state: State) -> list[bytes]:
    """Returns each KnownSwitch in JSON, and lets other requests in meanwhile."""
    switches = []
    for table, remember in ((state.switches, state.remember_switch), (state.adapters, state.remember_adapter)):
        for count, switch in enumerate(list(table.by_guid.values()), 1):
            if switch.seen_at and table.by_guid.get(switch.guid) is switch:
                switches.append(msgspec.json.encode(remember(switch)))
            if count % _SWITCHES_AT_ONCE == 0:
                await asyncio.sleep(0)
    return switches
