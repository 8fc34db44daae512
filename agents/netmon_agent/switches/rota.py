"""Chooses what a walk asks again. Subnet queries are slow, and the counters say which links may have changed."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping

from netmon.topology.graph import End
from netmon_agent.sources.pma import Reading
from netmon_agent.switches.devices import Device
from netmon_agent.switches.discovery import Walker

REVIEW_SECONDS = 300.0  # Nothing shows a new description or a new standby, so each switch is looked over this often.
_MAX_REVIEWED = 32
# A sweep reads this many links in turn of each sort: down since a sweep saw them up, idle or never up, and busy.
LOST_LINKS_PER_SWEEP, QUIET_LINKS_PER_SWEEP, BUSY_LINKS_PER_SWEEP = 1024, 768, 128
_FULL = (0xFF, (1 << 64) - 1)
PortKey = tuple[str, int]


def _losses(counters: Mapping[str, int]) -> tuple[int, int]:
    return counters["link_downed"], counters["link_error_recovery"]


class Rota:
    def __init__(self, walker: Walker) -> None:
        self._walker = walker
        # For each port, this has its link's losses and recoveries, what it had received, and whether that had risen.
        self._last: dict[PortKey, tuple[tuple[int, int], int, bool]] = {}
        self._checked: dict[PortKey, int] = {}  # This is the number of the sweep that last chose it.
        self._reviewed: dict[str, int] = {}
        self._silent_adapters: set[str] = set()
        self._number, self._chosen_at = 0, time.monotonic()

    def choose(self, readings: Mapping[PortKey, Reading | None]) -> list[Device]:
        """Tells the walker what is due. Returns the switches that are looked over in full this time."""
        self._number += 1
        walker, last = self._walker, self._last
        urgent, lost, quiet, busy = (list[PortKey]() for _ in range(4))
        fell_still: set[PortKey] = set()
        for switch in walker.switches:
            for port, link in switch.links.items():
                key = switch.guid, port
                reading, before, far = readings.get(key), last.get(key), switch.peers.get(port)
                if not link.is_up:
                    (lost if key in last else quiet).append(key)
                    continue
                if reading is None or link.state != "ACTIVE":
                    urgent.append(key)
                    continue
                counters = reading.counters
                losses, received = _losses(counters), counters["port_rcv_data"]
                has_risen = before is not None and received != before[1]
                last[key] = losses, received, has_risen
                if before and losses != before[0]:  # It may now have another peer, or another rate.
                    urgent.append(key)
                    walker.due_peers.add(End(*key))
                elif before and before[2] and not has_risen:  # A port that is turned off may count no loss.
                    urgent += [] if far in fell_still else [key]
                    fell_still.add(key)
                elif far and far < key and walker.devices[far.guid].is_switch and readings.get(far):
                    continue  # Its far end stands for the cable.
                else:
                    (busy if has_risen and losses[0] not in _FULL else quiet).append(key)
        for keys, count in ((lost, LOST_LINKS_PER_SWEEP), (quiet, QUIET_LINKS_PER_SWEEP), (busy, BUSY_LINKS_PER_SWEEP)):
            urgent += self._longest_ago(keys, count)
        walker.due_links.update(map(End._make, urgent))
        self._note_silent_adapters(readings)
        return self._review()

    def note(self, readings: Mapping[PortKey, Reading | None]) -> None:
        """Takes the first readings of the ports that a walk has just found."""
        for key in readings.keys() - self._last.keys():
            if reading := readings[key]:
                self._last[key] = _losses(reading.counters), reading.counters["port_rcv_data"], False

    def _longest_ago(self, keys: list[PortKey], count: int) -> list[PortKey]:
        chosen = sorted(keys, key=lambda key: self._checked.get(key, 0))[:count]
        self._checked.update(dict.fromkeys(chosen, self._number))
        return chosen

    def _note_silent_adapters(self, readings: Mapping[PortKey, Reading | None]) -> None:
        """An adapter that stops answering may have gone, or have a new LID."""
        walker = self._walker
        silent = {guid for (guid, _), own in readings.items() if own is None and not walker.devices[guid].is_switch}
        for guid in silent - self._silent_adapters:
            walker.due_links.update(walker.devices[guid].peers.values())
            walker.due_peers.update(walker.devices[guid].peers.values())
        self._silent_adapters = silent

    def _review(self) -> list[Device]:
        walker, switches, now = self._walker, self._walker.switches, time.monotonic()
        count = min(math.ceil(len(switches) * (now - self._chosen_at) / REVIEW_SECONDS), _MAX_REVIEWED)
        chosen = sorted(switches, key=lambda switch: self._reviewed.get(switch.guid, 0))[:count]
        self._chosen_at = now
        for switch in chosen:
            self._reviewed[switch.guid] = self._number
            for port, far in switch.peers.items():
                near = End(switch.guid, port)
                if near < far or not walker.devices[far.guid].is_switch:
                    walker.due_peers.add(near)
        return chosen
