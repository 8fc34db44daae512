"""The recent past of one port, one GPU and one node: what the diagnosis reads.

Each keeps time by its own readings (`observed_seconds`), so that a backlog or a recording is judged like live data.
"""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from netmon.model.counters import COUNTERS
from netmon.model.report import Gpu, HostPort, Port, Report, Role, SwitchPort
from netmon.model.thresholds import Thresholds
from netmon.state.rates import Interval, PortMeter

P = TypeVar("P", bound=Port)
_MAX_EVENTS = 256
# An average over a longer gap than this says little about now.
_MAX_INTERVAL_SECONDS = 150.0
_SLOW_PACE_SECONDS = 25.0
# A healthy port's 32-bit wait counter drifts to its top too, but in smaller steps.
_ABRUPT_FILL_TICKS = 1 << 30
_NEGLIGIBLE_WAIT_RATIO = 0.03  # of what it sent: no rule heeds less
_UP_STATES = ("ACTIVE", "ACTIVE_DEFER", None)  # a reading with no state says nothing against it
NVLINK_UP_STATES = (1, 2)


class Event(NamedTuple):
    observed_seconds: float
    counts: dict[str, int]


def recent(events: deque[Event] | None, since_observed_seconds: float) -> list[Event]:
    return [event for event in events or () if event.observed_seconds > since_observed_seconds]


def total(events: list[Event]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for event in events:
        counts.update(event.counts)
    return counts


class PortTrack(Generic[P]):
    __slots__ = (
        "_clock_name", "_meter", "best_gbps", "events", "filled_at", "intervals", "is_up", "missing",
        "observed_seconds", "port", "role", "seen_at", "stale_at", "steady_seconds", "totals", "waited_at",
    )  # fmt: skip

    def __init__(self, port: P, best_gbps: float = 0.0) -> None:
        self.port = port
        self.best_gbps = best_gbps  # the most it was seen up at; 0 if it never was
        self.role: Role | None = None
        self.is_up = port.state in _UP_STATES
        self.missing = False  # gone from its node's reports
        self.intervals: list[Interval] = []  # the load window, oldest first
        self.events: deque[Event] | None = None  # errors and link losses
        self.totals: dict[str, int] = {}  # since the collector first saw it; they never go down
        self.observed_seconds = 0.0
        self.steady_seconds = 0.0  # in its present state and at its present rate
        self.waited_at: float | None = None  # in observed seconds
        self.filled_at: float | None = None  # when its wait counter shot to the top, likewise
        self.seen_at = self.stale_at = 0.0  # by the collector's clock
        self._clock_name: object = None
        self._meter = PortMeter()

    @property
    def tick_is_corrected(self) -> bool:
        return self._meter.tick_scale != 1

    @property
    def has_counters(self) -> bool:
        return bool(self.port.counters or self.totals)

    def may_have_waited(self, within_seconds: float) -> bool:
        return self.waited_at is not None and self.observed_seconds - self.waited_at < within_seconds

    def may_wait(self, within_seconds: float) -> bool:
        """It waited lately, or its wait is unknown."""
        if not self.intervals:
            return False
        return self.intervals[-1].wait_state != "known" or self.may_have_waited(within_seconds)

    def yields_to(self, clock_name: object, seen_at: float) -> bool:
        """With two sweepers on one switch, a port keeps to one of them, or it would never have two readings."""
        return (
            clock_name == self._clock_name
            or not self.intervals
            or seen_at - self.seen_at > self.intervals[-1].seconds * 1.5
        )

    def advance(self, port: P, clock: float, clock_name: object, limits: Thresholds) -> bool:
        """Takes a reading, unless it is late. Clocks with different names (another boot) cannot be compared."""
        restarted = clock_name != self._clock_name
        if restarted:
            self._clock_name, self._meter = clock_name, PortMeter(self.totals)
        tick_scale = self._meter.tick_scale
        interval = self._meter.advance(port, clock)
        for earlier in self.intervals if tick_scale != self._meter.tick_scale else ():
            if earlier.wait_ticks is not None:
                earlier.wait_bytes = earlier.wait_ticks * port.wait_tick_bytes * self._meter.tick_scale
        if interval is None and not restarted:
            return False
        was_up, before = self.is_up, self.port
        self.port, self.missing = port, False
        up = self.is_up = port.state in _UP_STATES
        if up and port.rate_gbps and port.rate_gbps > self.best_gbps:
            self.best_gbps = port.rate_gbps
        if interval is None:
            self.intervals, self.steady_seconds = [], 0.0
            return True
        self.observed_seconds += min(interval.seconds, _MAX_INTERVAL_SECONDS)
        steady = up == was_up and (not up or port.rate_gbps == before.rate_gbps)
        # At a slow pace one reading has to do, or a dead link would pass for healthy until the next.
        changed_seconds = limits.state_seconds if interval.seconds >= _SLOW_PACE_SECONDS else 0.0
        self.steady_seconds = self.steady_seconds + interval.seconds if steady else changed_seconds
        self._add(interval, limits)
        if interval.events or (was_up and not up):
            self._add_events(interval.events or {}, was_up, up)
        return True

    def miss(self, seconds: float) -> None:
        self.steady_seconds = self.steady_seconds + seconds if self.missing else 0.0
        self.missing, self.is_up, self.intervals = True, False, []

    def _add(self, interval: Interval, limits: Thresholds) -> None:
        intervals = self.intervals
        if interval.wait_state == "at_least" or (interval.wait_bytes or 0) > _NEGLIGIBLE_WAIT_RATIO * (
            interval.tx_bytes or 0
        ):
            self.waited_at = self.observed_seconds
        if interval.wait_state == "saturated" and interval.wait_ticks:
            drift_ticks = max((earlier.wait_ticks or 0 for earlier in intervals), default=_ABRUPT_FILL_TICKS)
            if interval.wait_ticks >= max(2 * drift_ticks, _ABRUPT_FILL_TICKS / 4):
                self.filled_at = self.observed_seconds
        if interval.seconds <= _MAX_INTERVAL_SECONDS:
            intervals.append(interval)
        while intervals and intervals[0].end <= interval.end - limits.load_window_seconds:
            del intervals[0]

    def _add_events(self, counts: dict[str, int], was_up: bool, up: bool) -> None:
        faults = {name: count for name, count in counts.items() if COUNTERS[name].meaning in ("error", "downed")}
        if was_up and not up:
            faults["seen_down"] = 1  # the counter may be stuck, absent, or read later
        if faults:
            if self.events is None:
                self.events = deque(maxlen=_MAX_EVENTS)
            self.events.append(Event(self.observed_seconds, faults))


HostTrack = PortTrack[HostPort]
SwitchTrack = PortTrack[SwitchPort]


def is_working(gpu: Gpu) -> bool:
    """An idle GPU lowers its PCIe link to save power."""
    return bool(gpu.busy) and "idle" not in (gpu.clock_event_reasons or ())


class GpuTrack:
    def __init__(self, gpu: Gpu, best_nvlinks: int = 0) -> None:
        self.gpu = gpu
        self.nvlinks_up, self.best_nvlinks = 0, best_nvlinks
        self.events: deque[Event] | None = None  # NVLink errors, keyed KIND/LINK
        self.observed_seconds = 0.0
        self.nvlinks_steady_seconds = self.pcie_steady_seconds = 0.0
        self.nvlink_errors: dict[str, list[int | None]] = {}  # the last that were read
        self.nvlink_error_total = 0  # since the collector first saw it

    def advance(self, gpu: Gpu, seconds: float | None) -> None:
        """`seconds` since the last reading is None after a restart."""
        before, was_up = self.gpu, self.nvlinks_up
        self.gpu = gpu
        up = self.nvlinks_up = sum(map(gpu.nvlinks.states.count, NVLINK_UP_STATES)) if gpu.nvlinks else 0
        if up > self.best_nvlinks:
            self.best_nvlinks = up
        errors = gpu.nvlinks.errors if gpu.nvlinks else {}
        if seconds is None:
            self.nvlinks_steady_seconds = self.pcie_steady_seconds = 0.0
            self.nvlink_errors = errors
            return
        self.observed_seconds += seconds
        self.nvlinks_steady_seconds = self.nvlinks_steady_seconds + seconds if up == was_up else 0.0
        same_pcie = gpu.pcie == before.pcie and (is_working(before) or not is_working(gpu))
        self.pcie_steady_seconds = self.pcie_steady_seconds + seconds if same_pcie else 0.0
        if errors and errors != self.nvlink_errors:  # they are not in every reading
            self._add_errors(self.nvlink_errors, errors)
            self.nvlink_errors = errors

    def _add_errors(self, before: dict[str, list[int | None]], now: dict[str, list[int | None]]) -> None:
        counts = {
            f"{kind}/{link}": new - old
            for kind, values in now.items()
            for link, (old, new) in enumerate(zip(before.get(kind, []), values, strict=False))
            if old is not None and new is not None and new > old
        }
        if counts:
            self.nvlink_error_total += sum(counts.values())
            if self.events is None:
                self.events = deque(maxlen=_MAX_EVENTS)
            self.events.append(Event(self.observed_seconds, counts))


@dataclass(eq=False)
class NodeTrack:
    name: str
    report: Report | None = None  # none for a node known only from the roster
    ports: dict[str, HostTrack] = field(default_factory=dict)
    gpus: dict[int, GpuTrack] = field(default_factory=dict)
    observed_seconds: float = 0.0
    seen_at: float = 0.0
    stale_at: float = 0.0
    revision: int = 0  # rises when its ports, GPUs or their roles may have changed
    ports_present: int = 0
    ports_wait_known: int = 0
    clock: float = 0.0
    clock_name: object = None
    # Each source, adapter or GPU that does not answer: for how many seconds, and why.
    failing: dict[str, tuple[float, str]] = field(default_factory=dict)
