"""What is known of many ports, with an array for each fact and a row for each port."""

from __future__ import annotations

import numpy as np

from netmon.model.counters import COUNTERS, GAUGES, JUDGED_COUNTERS
from netmon.state.columns import Array, Columns
from netmon.state.events import Event
from netmon.state.readings import KEPT_COUNTERS
from netmon.state.window import Slot

# Each counter adds to the total of its signal, or else of its meaning.
TOTAL_OF = [COUNTERS[name].signal or COUNTERS[name].meaning for name in KEPT_COUNTERS]
TOTALS: dict[str, int] = {name: number for number, name in enumerate(dict.fromkeys(TOTAL_OF))}
CALM, MAY_WAIT, WAITS = range(3)  # MAY_WAIT is a busy port whose wait is unknown.


class PortColumns(Columns):
    """What the rules read. A snapshot holds a copy of it."""

    def __init__(self) -> None:
        # Who the port is, and what is expected of it.
        self.owner = np.zeros(0, np.int32)  # This is the number of its node or switch, from 1. A free row has 0.
        self.number = np.zeros(0, np.int32)  # This is a switch port's own number.
        self.fabric = np.zeros(0, np.int16)
        self.role = np.zeros(0, np.int8)  # This is a host port's place in `nodes.ROLES`.
        self.is_cabled = np.zeros(0, bool)  # A topology shows, or showed, a cable on this switch port.
        self.is_retired = np.zeros(0, bool)  # This switch port's cable was given up, until it is seen up again.
        self.due_seconds = np.zeros(0)  # It should be read again before its fabric has been swept for this long.
        self.is_starting = np.zeros(0, bool)  # Its node has just booted, and its link has yet to stay up.
        self.has_finding = np.zeros(0, bool)  # The engine sets this for a switch port whose cable has one.
        self.best_gbps = np.zeros(0)  # This is the highest rate that it was seen up at, or 0 if it never was.
        # What was read, and when.
        self.link = np.zeros(0, object)
        self.is_up = np.zeros(0, bool)
        self.is_missing = np.zeros(0, bool)  # Its node's reports no longer list it.
        self.has_counters = np.zeros(0, bool)  # It has had some, at any time.
        self.uncounted_seconds = np.zeros((2, 0))  # It has been up for this long without DATA and ERROR counters.
        self.counters_are_lost = np.zeros(0, bool)
        self.rate_gbps = np.zeros(0)
        self.capacity_bytes_per_s = np.zeros(0)  # This is the last that was known.
        self.seen_at, self.stale_at = np.zeros(0), np.zeros(0)  # These go by the collector's clock.
        self.observed_seconds = np.zeros(0)
        self.steady_seconds = np.zeros(0)  # It has had its present state and rate for this long.
        self.changed_at = np.zeros(0)  # This is the first reading of its present state, by the collector's clock.
        self.up_at = np.zeros(0)  # This is the last reading that found it up, by the same clock.
        self.returned_seconds = np.zeros(0)  # It last came up at this observed time, after more than a bounce.
        self.returned_at_boot = np.zeros(0, bool)  # It did so because its node started, and not after a repair.
        self.is_training = np.zeros(0, bool)  # Its error counters have not been read since it was last down.
        self.gauges, self.has_gauge = np.zeros((len(GAUGES), 0)), np.zeros((len(GAUGES), 0), bool)
        # What the counters showed. Totals count from when the port was first seen, and never go down.
        self.totals, self.has_total = np.zeros((len(TOTALS), 0)), np.zeros((len(TOTALS), 0), bool)
        self.is_stuck = np.zeros((len(JUDGED_COUNTERS), 0), bool)
        self.has_stuck_counters = np.zeros(0, bool)
        self.has_events = np.zeros(0, bool)
        self.events: dict[int, tuple[Event, ...]] = {}
        self.sums = np.zeros((len(Slot._fields), 0))
        self.slots = [np.zeros((len(Slot._fields), 0))]
        self.slot_rows: dict[int, int] | None = None  # A copy has the slots of only some rows, at these places.
        self.waiting = np.zeros(0, np.int8)
        self.wait_state = np.zeros(0, np.int8)
        self.wait_is_hidden = np.zeros(0, bool)  # Its wait counter is stuck, or wraps faster than it is read.
        self.tick_is_in_doubt = np.zeros(0, bool)
        # Up to these observed times, a wait and a wait counter that shot to its top count as recent.
        self.waited_until, self.filled_until = np.zeros(0), np.zeros(0)

    def take(self, rows: Array) -> PortColumns:
        """The slots are most of the bytes, so only those of the ports that may be waiting are copied."""
        taken = super().take(rows)
        waiting = np.flatnonzero(taken.waiting)
        taken.slots = [slot.take(rows[waiting], axis=-1) for slot in self.slots]
        taken.slot_rows = dict(zip(waiting.tolist(), range(len(waiting)), strict=True))
        taken.events = {new: self.events[int(rows[new])] for new in np.flatnonzero(taken.has_events).tolist()}
        return taken

    def note_return(self, rows: Array | int, observed_seconds: Array | float) -> None:
        self.returned_seconds[rows] = np.nextafter(observed_seconds, np.inf)  # 0 means never.

    def set_events(self, row: int, events: tuple[Event, ...]) -> None:
        self.has_events[row] = bool(events)
        if events:
            self.events[row] = events
        else:
            self.events.pop(row, None)
