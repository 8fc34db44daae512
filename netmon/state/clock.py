"""Places one sender's reports in time: which are repeats, which are late, and how old each really is."""

from __future__ import annotations

from array import array

from msgspec import Struct

from netmon.base.errors import InputError
from netmon.model.report import Report

_REMEMBERED_REPORTS, _REMEMBERED_BOOTS = 64, 8
_MISSED_REPORTS = 3
_SLOWEST_PACE_SECONDS = 30.0  # This is UFM's pace, which is assumed of a sweeper that does not state its own.
# Reports that arrive as far apart as they were taken are live, whatever their clock says.
_PACE_SECONDS, _PACE_TOLERANCE_SECONDS = 2.0, 1.0


class Stamp(Struct, gc=False):
    clock: float = 0.0  # This is the sender's own time, for intervals.
    clock_id: int = 0  # Times with different ids cannot be compared, as across a reboot.
    seen_at: float = 0.0  # This and the next go by the collector's clock.
    stale_at: float = 0.0


class SenderClock:
    def __init__(self, stale_seconds: float) -> None:
        self._stale_seconds = stale_seconds
        self._recent = array("q")  # These are hashes of the last reports' boot ids and times.
        self._former_boots: tuple[str, ...] = ()
        self._boot_id: str | None = None
        self._jumps = 0
        self._newest_clock = self._newest_time = self._newest_arrival = self._gap_seconds = 0.0
        self._anchor: tuple[float, float] | None = None  # This is one report's time, and its arrival.
        self._skew_seconds = 0.0

    def stamp(self, report: Report, arrival: float, is_host: bool) -> Stamp | None:
        """Returns None for a report that changes nothing."""
        key = hash((report.boot_id, report.time))
        if key in self._recent or not self._follow_boot(report, arrival):
            return None
        self._recent.append(key)
        del self._recent[:-_REMEMBERED_REPORTS]
        clock = report.time if report.monotonic_seconds is None else report.monotonic_seconds
        if (
            clock < self._newest_clock - self._stale_seconds
            and arrival - self._newest_arrival > self._stale_seconds / 2
        ):
            # Only older reports have come for this long, so the sender's clock was set back.
            self._jumps, self._newest_clock = self._jumps + 1, 0.0
        if clock > self._newest_clock:
            self._gap_seconds = clock - self._newest_clock if self._newest_clock else 0.0
            self._newest_clock, self._newest_time, self._newest_arrival = clock, report.time, arrival
        clock_id = hash((report.node, report.boot_id, report.monotonic_seconds is None, self._jumps))
        pace_seconds = min(self._gap_seconds, _SLOWEST_PACE_SECONDS) if is_host else _SLOWEST_PACE_SECONDS
        fresh_seconds = max(self._stale_seconds, _MISSED_REPORTS * (report.interval_seconds or pace_seconds))
        seen_at = self._seen_at(report, arrival)
        return Stamp(clock, clock_id, seen_at, seen_at + fresh_seconds)

    def _follow_boot(self, report: Report, arrival: float) -> bool:
        """Notes a reboot. Returns False for a report from before the last one."""
        if report.boot_id == self._boot_id:
            return True
        if arrival - self._newest_arrival <= self._stale_seconds and self._boot_id is not None:
            if report.boot_id in self._former_boots and self._seen_at(report, arrival) > self._newest_arrival - 1e-3:
                raise InputError(f"two machines report as {report.node}: give each its own --node")
            if report.boot_id in self._former_boots or (report.age_seconds is None and report.time < self._newest_time):
                return False
        if self._boot_id is not None:
            self._former_boots = (*self._former_boots, self._boot_id)[-_REMEMBERED_BOOTS:]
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
