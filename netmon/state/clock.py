"""Places one sender's reports in time: which are repeats, which are late, and how old each really is."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from netmon.base.errors import InputError
from netmon.model.report import Report

_REMEMBERED_REPORTS = 64
# Reports that arrive as far apart as they were taken are live, whatever their clock says.
_PACE_SECONDS, _PACE_TOLERANCE_SECONDS = 2.0, 1.0


class Stamp(NamedTuple):
    clock: float  # the sender's own, for intervals
    clock_name: tuple[str, str, bool, int]  # clocks with different names cannot be compared
    seen_at: float  # by the collector's clock


class SenderClock:
    def __init__(self, stale_seconds: float) -> None:
        self._stale_seconds = stale_seconds
        self._times: deque[tuple[str, float]] = deque(maxlen=_REMEMBERED_REPORTS)
        self._former_boots: deque[str] = deque(maxlen=8)
        self._boot_id: str | None = None
        self._jumps = 0
        self._newest_clock = self._newest_time = self._newest_arrival = 0.0
        self._anchor: tuple[float, float] | None = None  # a report's time, and its arrival
        self._skew_seconds = 0.0
        self.gap_seconds = 0.0  # between the last two reports

    def stamp(self, report: Report, arrival: float) -> Stamp | None:
        """None for a report that changes nothing."""
        if (report.boot_id, report.time) in self._times or not self._follow_boot(report, arrival):
            return None
        self._times.append((report.boot_id, report.time))
        clock = report.time if report.monotonic_seconds is None else report.monotonic_seconds
        if (
            clock < self._newest_clock - self._stale_seconds
            and arrival - self._newest_arrival > self._stale_seconds / 2
        ):
            # Nothing but older reports for this long: the clock was set back.
            self._jumps, self._newest_clock = self._jumps + 1, 0.0
        if clock > self._newest_clock:
            self.gap_seconds = clock - self._newest_clock if self._newest_clock else 0.0
            self._newest_clock, self._newest_time, self._newest_arrival = clock, report.time, arrival
        name = (report.node, report.boot_id, report.monotonic_seconds is None, self._jumps)
        return Stamp(clock, name, self._seen_at(report, arrival))

    def _follow_boot(self, report: Report, arrival: float) -> bool:
        if report.boot_id == self._boot_id:
            return True
        if arrival - self._newest_arrival <= self._stale_seconds and self._boot_id is not None:
            if report.boot_id in self._former_boots and self._seen_at(report, arrival) > self._newest_arrival - 1e-3:
                raise InputError(f"two machines report as {report.node}: give each its own --node")
            if report.boot_id in self._former_boots or (report.age_seconds is None and report.time < self._newest_time):
                return False  # from before the last reboot
        if self._boot_id is not None:
            self._former_boots.append(self._boot_id)
        self._boot_id, self._newest_clock = report.boot_id, 0.0
        return True

    def _seen_at(self, report: Report, arrival: float) -> float:
        if report.age_seconds is not None:
            return arrival - report.age_seconds
        if self._anchor is None or arrival - self._anchor[1] >= _PACE_SECONDS:
            if (
                self._anchor
                and abs((arrival - self._anchor[1]) - (report.time - self._anchor[0])) <= _PACE_TOLERANCE_SECONDS
            ):
                self._skew_seconds = arrival - report.time
            self._anchor = (report.time, arrival)
        return min(report.time + self._skew_seconds, arrival)
