"""Reads the switches' forwarding tables in turn, and notices when many routes change at once."""

from __future__ import annotations

import math
from collections.abc import Sequence

from netmon.topology.routes import NO_ROUTE
from netmon_agent.sources.mad import Channel
from netmon_agent.switches import subnet
from netmon_agent.switches.devices import Device

# A sweep spends about this many queries on tables. It spends more while some are known to be out of date.
_USUAL_QUERIES, _HURRIED_QUERIES = 256, 2048
_WAVE_RATIO = 0.1


class Tables:
    def __init__(self, channel: Channel, reads_all: bool) -> None:
        """`reads_all` is for a single sweep, which has no later one to leave tables to."""
        self._channel, self._hurried_queries = channel, math.inf if reads_all else _HURRIED_QUERIES
        self.tables: dict[str, bytes] = {}
        self._turns: dict[str, int] = {}  # This is the number of the sweep that last chose each switch.
        self._number = self._outdated_before = 0
        self._behind_a_wave: set[str] = set()  # Their next changes are those of a wave that was already told.

    def note_new_cabling(self) -> None:
        """The tables are read in this sweep and again later, because the subnet manager may not have rerouted yet."""
        self._outdated_before = self._number + (2 if self._number else 1)

    def read(self, switches: Sequence[Device], top_lid: int) -> tuple[list[Device], float | None]:
        """Returns the switches that did not answer, and after a wave the share of the routes that changed."""
        self._number += 1
        self.tables = {switch.guid: self.tables[switch.guid] for switch in switches if switch.guid in self.tables}
        order = sorted(switches, key=lambda switch: self._turns.get(switch.guid, 0))
        is_hurried = self._turns.get(order[0].guid, 0) < self._outdated_before
        count = (self._hurried_queries if is_hurried else _USUAL_QUERIES) / (2 + top_lid // subnet.LIDS_PER_BLOCK)
        chosen = order[: math.ceil(min(count, len(order)))]
        self._turns.update((switch.guid, self._number) for switch in chosen)
        found = self._read(chosen)
        counts = [_compare(self.tables.get(g, b""), new) for g, new in found.items() if g not in self._behind_a_wave]
        ratio = sum(changed for changed, _ in counts) / max(sum(compared for _, compared in counts), 1)
        self.tables |= found
        if ratio >= _WAVE_RATIO:
            self._behind_a_wave, self._outdated_before = set(self.tables), max(self._outdated_before, self._number)
        self._behind_a_wave -= found.keys()
        silent = [switch for switch in chosen if switch.guid not in found]
        return silent, round(ratio, 3) if ratio >= _WAVE_RATIO else None

    def _read(self, switches: Sequence[Device]) -> dict[str, bytes]:
        infos = self._channel.get([switch.query(subnet.SWITCH_INFO) for switch in switches])
        tops = {switch: subnet.top_lid_of(info[0]) for switch, info in zip(switches, infos, strict=True) if info}
        blocks = {switch: range(top // subnet.LIDS_PER_BLOCK + 1) for switch, top in tops.items()}
        queries = [switch.query(subnet.FORWARDING_TABLE, number) for switch in tops for number in blocks[switch]]
        answers, found = iter(self._channel.get(queries)), {}
        for switch, top in tops.items():
            own = [next(answers) for _ in blocks[switch]]
            if all(own):
                found[switch.guid] = b"".join(block[0][: subnet.LIDS_PER_BLOCK] for block in own if block)[: top + 1]
        return found


def _compare(old: bytes, new: bytes) -> tuple[int, int]:
    """Returns how many routes changed, and how many both tables have. A host that comes or goes changes none."""
    if old == new:
        return 0, len(new) - new.count(NO_ROUTE)
    pairs = [pair for pair in zip(old, new, strict=False) if NO_ROUTE not in pair]
    return sum(before != after for before, after in pairs), len(pairs)
