"""One row of the port columns as an object, for the few ports that a rule looks at."""

from __future__ import annotations

import math
from itertools import compress

from msgspec import Struct

from netmon.model.counters import JUDGED_COUNTERS
from netmon.state.events import Event
from netmon.state.port_columns import WAITS, PortColumns
from netmon.state.readings import GAUGE_NUMBERS, LinkState
from netmon.state.window import MEASURED, SENDING, Load, Slot, load_of


class PortState(Struct, gc=False):
    """It holds nothing itself. `PortColumns` describes each of its properties."""

    columns: PortColumns
    row: int

    @property
    def link(self) -> LinkState:
        link: LinkState = self.columns.link[self.row]
        return link

    @property
    def is_up(self) -> bool:
        return bool(self.columns.is_up[self.row])

    @property
    def is_missing(self) -> bool:
        return bool(self.columns.is_missing[self.row])

    @property
    def is_retired(self) -> bool:
        return bool(self.columns.is_retired[self.row])

    @property
    def has_counters(self) -> bool:
        return bool(self.columns.has_counters[self.row])

    @property
    def counters_are_lost(self) -> bool:
        return bool(self.columns.counters_are_lost[self.row])

    @property
    def uncounted_seconds(self) -> list[float]:
        """For how long it has lacked its data or wait counter, and for how long an error counter."""
        return list(self.columns.uncounted_seconds[:, self.row].tolist())

    @property
    def is_starting(self) -> bool:
        return bool(self.columns.is_starting[self.row])

    @property
    def changed_at(self) -> float:
        return float(self.columns.changed_at[self.row])

    @property
    def up_at(self) -> float:
        return float(self.columns.up_at[self.row])

    @property
    def returned_at_boot(self) -> bool:
        return bool(self.columns.returned_at_boot[self.row])

    @property
    def back_seconds(self) -> float:
        """For how long it has been observed since it returned from being down; infinity if it never did."""
        returned_seconds = float(self.columns.returned_seconds[self.row])
        return self.observed_seconds - returned_seconds if returned_seconds else math.inf

    @property
    def best_gbps(self) -> float:
        return float(self.columns.best_gbps[self.row])

    @property
    def seen_at(self) -> float:
        return float(self.columns.seen_at[self.row])

    @property
    def stale_at(self) -> float:
        return float(self.columns.stale_at[self.row])

    @property
    def observed_seconds(self) -> float:
        return float(self.columns.observed_seconds[self.row])

    @property
    def steady_seconds(self) -> float:
        return float(self.columns.steady_seconds[self.row])

    @property
    def events(self) -> tuple[Event, ...]:
        return self.columns.events.get(self.row, ())

    @property
    def stuck_counters(self) -> list[str]:
        """The judged counters that are at their top, and so count nothing."""
        if not self.columns.has_stuck_counters[self.row]:
            return []
        return list(compress(JUDGED_COUNTERS, self.columns.is_stuck[:, self.row].tolist()))

    def gauge(self, name: str) -> float | None:
        at = GAUGE_NUMBERS[name], self.row
        return float(self.columns.gauges[at]) if self.columns.has_gauge[at] else None

    @property
    def sums(self) -> Slot:
        return Slot(*self.columns.sums[:, self.row].tolist())

    @property
    def utilization_ratio(self) -> float:
        """This is much quicker to get than `load`. It is 0 where it is unknown."""
        measured_seconds = self.columns.sums.item(MEASURED, self.row)
        return float(measured_seconds and self.columns.sums.item(SENDING, self.row) / measured_seconds)

    @property
    def load(self) -> Load | None:
        return load_of(self.sums, float(self.columns.capacity_bytes_per_s[self.row]))

    @property
    def slots(self) -> list[Slot]:
        """The window, newest first. In a snapshot it is empty unless the port may be waiting."""
        at = self.row if self.columns.slot_rows is None else self.columns.slot_rows.get(self.row)
        slots = [] if at is None else [Slot(*slot[:, at].tolist()) for slot in self.columns.slots]
        return [slot for slot in slots if slot.seconds]

    @property
    def may_wait(self) -> bool:
        """True if it waited within the window, or is busy and its wait is unknown."""
        return bool(self.columns.waiting[self.row])

    @property
    def has_waited(self) -> bool:
        return bool(self.columns.waiting[self.row] == WAITS)

    @property
    def wait_is_hidden(self) -> bool:
        return bool(self.columns.wait_is_hidden[self.row])

    @property
    def tick_is_in_doubt(self) -> bool:
        return bool(self.columns.tick_is_in_doubt[self.row])
