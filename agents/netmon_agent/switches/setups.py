"""Reads whether NVIDIA's switches route adaptively, and their firmware. Both are that maker's own attributes."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from msgspec.structs import replace

from netmon.model.report import SwitchSetup
from netmon_agent.sources.mad import Channel
from netmon_agent.switches.devices import Device
from netmon_agent.switches.subnet import text_of

_MELLANOX = 0x0002C9
_ADAPTIVE_ROUTING_INFO, _GENERAL_INFO = 0xFF20, 0x17
_FIRMWARE = struct.Struct(">41xBBB12x16s4xIII")


class Setups:
    def __init__(self, subnet: Channel, vendor: Channel) -> None:
        self._subnet, self._vendor = subnet, vendor
        self._known: dict[str, SwitchSetup] = {}

    def read(self, switches: Sequence[Device], due: Sequence[Device]) -> list[SwitchSetup]:
        """Asks the switches that are new or due, and returns what is known of all."""
        known, again = self._known, set(due)
        # One whose counters do not answer yet may only lack a route to its LID.
        asked = [own for own in switches if own.info.vendor_id == _MELLANOX and own.abilities and own.address.lid]
        asked = [switch for switch in asked if switch.guid not in known or switch in again]
        # A switch that has a vendor key sends a trap for each query without it, so one that is silent is left alone.
        willing = [switch for switch in asked if switch.guid not in known or known[switch.guid].firmware]
        answers = self._subnet.get([switch.query(_ADAPTIVE_ROUTING_INFO) for switch in asked])
        for switch, answer in zip(asked, answers, strict=True):
            setup = known.setdefault(switch.guid, SwitchSetup(guid=switch.guid))
            if answer and any(answer[0][:8]):  # A switch that has the attribute also states its capabilities there.
                known[switch.guid] = replace(setup, adaptive_routing=bool(answer[0][3] & 1))
        answers = self._vendor.get([(switch.guid, switch.address.lid, _GENERAL_INFO, 0) for switch in willing])
        for switch, answer in zip(willing, answers, strict=True):
            if answer:
                firmware, board_id = _firmware_of(answer[0])
                known[switch.guid] = replace(known[switch.guid], firmware=firmware, board_id=board_id)
        self._known = {switch.guid: known[switch.guid] for switch in switches if switch.guid in known}
        return [setup for setup in self._known.values() if setup.firmware or setup.adaptive_routing is not None]


def _firmware_of(data: bytes) -> tuple[str | None, str | None]:
    """Returns the version and the PSID. Newer chips leave the one-byte version at 0, and give a wider one."""
    fields = _FIRMWARE.unpack_from(data)
    major, minor, build = fields[4:] if fields[4] else fields[:3]
    return f"{major}.{minor}.{build:04d}" if major else None, text_of(fields[3]) or None
