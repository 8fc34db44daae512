"""All the switches: which ports each has, and what the sweeps have shown."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain, compress

import numpy as np
from msgspec import Struct

from netmon.model.links import guid_or_text
from netmon.model.report import SwitchSetup
from netmon.model.roster import KnownSwitch
from netmon.model.thresholds import Thresholds
from netmon.state.clock import Stamp
from netmon.state.columns import Array
from netmon.state.events import recalled, remembered
from netmon.state.port_columns import PortColumns
from netmon.state.port_table import Applied, PortTable, Stamps
from netmon.state.ports import PortState
from netmon.state.readings import Batch, SweptPorts
from netmon.topology.graph import End


class SwitchState(Struct, gc=False, eq=False):
    guid: str
    number: int
    fabric: int
    rows: dict[int, int] = {}  # This has each port that was read or that a topology shows, by its number.
    seen_at: float = 0.0  # It is 0 for a switch that is known only from a topology.
    stale_at: float = 0.0
    swept_by: tuple[str, str] | None = None  # This is a key of `State.sweepers`.
    top_gbps: float = 0.0  # This is the highest rate that any of its ports has had.
    setup: SwitchSetup | None = None
    last_swept: tuple[list[int], Array] | None = None  # A sweep nearly always has the same port numbers and rows.


class Switches:
    def __init__(self, limits: Thresholds) -> None:
        self.table = PortTable(limits)
        self.by_guid: dict[str, SwitchState] = {}
        self.by_number: dict[int, SwitchState] = {}
        self.unsaved: set[str] = set()  # These switches have changed since the store last took this set.
        self._last_number = 0

    @property
    def columns(self) -> PortColumns:
        return self.table.columns

    def port(self, end: End) -> PortState | None:
        """Returns None for a port that has not been read since the collector started."""
        switch = self.by_guid.get(end.guid)
        row = switch.rows.get(end.port) if switch else None
        return PortState(self.columns, row) if row is not None and self.columns.stale_at[row] else None

    def end_of(self, row: int) -> End:
        return End(self.by_number[self.columns.owner[row]].guid, int(self.columns.number[row]))

    def get_or_add(self, guid: str, fabric: int) -> SwitchState:
        if guid not in self.by_guid:
            self._last_number += 1
            self.by_guid[guid] = self.by_number[self._last_number] = SwitchState(guid, self._last_number, fabric)
        return self.by_guid[guid]

    def rows_of(self, switch: SwitchState, numbers: Sequence[int]) -> list[int]:
        """Returns the rows of a switch's ports, and adds those that are new."""
        try:
            return list(map(switch.rows.__getitem__, numbers))
        except KeyError:
            new = [number for number in dict.fromkeys(numbers) if number not in switch.rows]
        rows = self.table.add_rows(len(new), switch.number)
        self.columns.number[rows], self.columns.fabric[rows] = new, switch.fabric
        switch.rows.update(zip(new, rows, strict=True))
        return self.rows_of(switch, numbers)

    def _swept_rows(self, switch: SwitchState, numbers: list[int]) -> Array:
        if switch.last_swept is None or switch.last_swept[0] != numbers:
            switch.last_swept = numbers, np.array(self.rows_of(switch, numbers), np.intp)
        return switch.last_swept[1]

    def move(self, switch: SwitchState, fabric: int) -> None:
        if switch.fabric != fabric:
            rows = list(switch.rows.values())
            switch.fabric, self.columns.fabric[rows], self.columns.due_seconds[rows] = fabric, fabric, 0.0
            self.unsaved.add(switch.guid)

    def remove(self, switches: Iterable[SwitchState]) -> None:
        rows: list[int] = []
        for switch in switches:
            del self.by_guid[switch.guid], self.by_number[switch.number]
            self.unsaved.add(switch.guid)
            rows += switch.rows.values()
        self.table.remove_rows(rows)

    def count_new(self, ends: Iterable[End]) -> int:
        return len({end for end in ends if end.guid not in self.by_guid or end.port not in self.by_guid[end.guid].rows})

    def apply(self, parts: Sequence[SweptPorts], times: Sequence[Stamp], fabric: int) -> Applied:
        """Applies parts of a sweep, each with its time. A switch that no topology lists joins `fabric`."""
        swept = chain.from_iterable(part.switches for part in parts)
        rows = np.concatenate([self._swept_rows(self.get_or_add(guid, fabric), numbers) for guid, numbers in swept])
        columns = self.columns
        was_retired = columns.is_retired[rows]
        stamps = Stamps.of(times, [part.readings.port_count for part in parts])
        wanted = self.table.yields_to(rows, stamps)
        applied = self.table.advance(rows, Batch.join([part.readings for part in parts]), stamps, wanted)
        for switch, row in zip(*self.runs_of(applied.rows)[:2], strict=True):
            if not switch.seen_at:
                self.unsaved.add(switch.guid)
            switch.seen_at, switch.stale_at = float(columns.seen_at[row]), float(columns.stale_at[row])
        changed = (
            applied.rows[applied.shows_more | applied.has_counted],
            rows[was_retired > columns.is_retired[rows]],
        )
        for switch in self._owners(np.concatenate(changed)):
            switch.top_gbps = float(columns.best_gbps[list(switch.rows.values())].max())
            self.unsaved.add(switch.guid)
        return applied

    def note_setups(self, setups: Iterable[SwitchSetup]) -> None:
        """A switch that neither a topology nor a reading of its ports has shown is passed over."""
        for setup in setups:
            if (switch := self.by_guid.get(guid_or_text(setup.guid))) and switch.setup != setup:
                switch.setup = setup
                self.unsaved.add(switch.guid)

    def retire(self, rows: Sequence[int] | Array) -> None:
        """From now on these ports are expected neither to be up nor to be read, until they are seen up again."""
        self.columns.is_retired[rows] = True
        self.unsaved.update(switch.guid for switch in self._owners(np.asarray(rows, np.intp)))

    def _owners(self, rows: Array) -> list[SwitchState]:
        return [self.by_number[number] for number in sorted(set(self.columns.owner[rows].tolist()))]

    def top_gbps(self, rows: Array) -> Array:
        """Returns for each row the highest rate that any port of its switch has had."""
        switches, _, lengths = self.runs_of(rows)
        return np.repeat([switch.top_gbps for switch in switches], lengths)

    def runs_of(self, rows: Array) -> tuple[list[SwitchState], list[int], Array]:
        """Splits rows where the switch changes. Returns each run's switch, its first row and its length."""
        owners = self.columns.owner[rows]
        is_edge = np.ones(len(rows) + 1, bool)
        is_edge[1:-1] = owners[1:] != owners[:-1]
        edges = is_edge.nonzero()[0]
        starts = edges[:-1]
        switches = [self.by_number[number] for number in owners[starts].tolist()]
        return switches, rows[starts].tolist(), edges[1:] - starts

    def remember(self, switch: SwitchState, fabric_name: str) -> KnownSwitch:
        columns, rows = self.columns, list(switch.rows.values())
        return KnownSwitch(
            switch.guid,
            fabric_name,
            switch.seen_at,
            switch.stale_at - switch.seen_at,
            dict(zip(switch.rows, columns.best_gbps[rows].tolist(), strict=True)),
            {number: remembered(columns.events[row]) for number, row in switch.rows.items() if row in columns.events},
            list(compress(switch.rows, columns.is_retired[rows].tolist())),
            self.table.events.remember(rows, switch.seen_at),
            switch.setup,
        )

    def recall(self, known: KnownSwitch, fabric: int, now: float) -> None:
        switch = self.get_or_add(known.guid, fabric)
        rows = self.rows_of(switch, list(known.best_gbps))
        self.columns.best_gbps[rows] = list(known.best_gbps.values())
        self.table.events.recall(rows, known.counts, known.seen_at, now)
        self.columns.is_retired[self.rows_of(switch, known.retired)] = True
        for row, events in zip(self.rows_of(switch, list(known.events)), known.events.values(), strict=True):
            self.columns.set_events(row, recalled(events, min(known.seen_at, now)))
        switch.seen_at, switch.stale_at = known.seen_at, known.seen_at + known.fresh_seconds
        switch.top_gbps, switch.setup = max(known.best_gbps.values(), default=0.0), known.setup
