"""Places one sender's reports in time: which are repeats, which are late, and how old each really is.

One report may be wild. So whatever would do lasting harm is believed only when a second report says the same.
"""

from __future__ import annotations

from array import array

from msgspec import Struct

from netmon.base.errors import InputError
from netmon.model.report import Report
from netmon.model.thresholds import SLOWEST_PACE_SECONDS

_REMEMBERED_REPORTS, _REMEMBERED_BOOTS = 64, 8
_MISSED_REPORTS = 3
_MAX_UNCONFIRMED_PACE_SECONDS = 300.0
# Reports that arrive as far apart as they were taken are live, whatever their clock says.
_PACE_SECONDS, _PACE_TOLERANCE_SECONDS = 2.0, 1.0
_LEAP_SECONDS = 30.0  # Two clocks that part by more than this between two reports cannot both be right.
_WILD_SECONDS = 86400.0  # A simulation may run ahead of the collector, but not by this much in one step.
_AGE_TOLERANCE_SECONDS, _BOOT_SECONDS = 5.0, 180.0
_EARLIEST_OFFSET_SECONDS = -600.0  # The oldest of UFM's samples are this much older than their report.
Offsets = tuple[float, float]  # These are the lowest and the highest `read_offset_seconds` of a report.


class Stamp(Struct, gc=False):
    clock: float = 0.0  # This is the sender's own time, for intervals.
    clock_id: int = 0  # Times with different ids cannot be compared, as across a reboot.
    seen_at: float = 0.0  # This and the next go by the collector's clock.
    stale_at: float = 0.0


class SenderClock:
    def __init__(self, stale_seconds: float, seen_at: float = 0.0) -> None:
        """`seen_at` is the time of the sender's last reading before the collector started."""
        self._stale_seconds = stale_seconds
        self._recent = array("q")  # These are hashes of the last reports' boot ids and times.
        self._latest_time = -1.0  # A report with a later time than this cannot be among them.
        self._former_boots: tuple[str, ...] = ()
        self._boot_id: str | None = None
        self._jumps = 0
        self._anchor: tuple[float, float] | None = None  # This is one report's time, and its arrival.
        self._skew_seconds = 0.0
        # These describe the newest report. Its clock is None when a new run of readings begins.
        self._clock: float | None = None
        self._seen_at = seen_at
        self._time = self._arrival = self._gap_seconds = 0.0
        # These say what has been confirmed, and what waits for a second report.
        self._is_boot_confirmed = self._is_clock_confirmed = self._was_too_old = False
        self._doubted_clock: float | None = None
        self._doubted_boot: str | None = None
        self._stated_pace_seconds: float | None = None
        self._reach_seconds = 0.0

    def stamp(self, report: Report, arrival: float, offsets: Offsets, was_held_up: bool = False) -> Stamp | None:
        """Returns None for a report that changes nothing. Raises InputError for one that cannot be believed.

        `was_held_up` says that the report may have waited in a socket, so that it is older than its age says.
        """
        key = hash((report.boot_id, report.time))
        if report.time <= self._latest_time and key in self._recent:
            return None
        self._check_offsets(report, offsets)
        seen_at = self._claimed_time(report, arrival)
        if not self._follow_boot(report, arrival, seen_at):
            return None
        clock = report.time if report.monotonic_seconds is None else report.monotonic_seconds
        self._follow_clock(report, clock, arrival, seen_at)
        self._recent.append(key)
        self._latest_time = max(self._latest_time, report.time)
        del self._recent[:-_REMEMBERED_REPORTS]
        if self._clock is None or clock > self._clock:
            self._gap_seconds = 0.0 if self._clock is None else clock - self._clock
            due_at = min(self._seen_at + self._gap_seconds, arrival)
            is_too_old = seen_at < self._seen_at - _AGE_TOLERANCE_SECONDS  # A newer reading cannot be older.
            if (is_too_old and not self._was_too_old) or (was_held_up and self._gap_seconds and due_at < seen_at):
                seen_at = due_at
            self._was_too_old = is_too_old
            self._clock, self._seen_at, self._time, self._arrival = clock, seen_at, report.time, arrival
        clock_id = hash((report.node, report.boot_id, report.monotonic_seconds is None, self._jumps))
        fresh_seconds = max(self._stale_seconds, _MISSED_REPORTS * self._pace_seconds(report))
        return Stamp(clock, clock_id, seen_at, seen_at + fresh_seconds)

    def _pace_seconds(self, report: Report) -> float:
        stated, before = report.interval_seconds, self._stated_pace_seconds
        self._stated_pace_seconds = stated
        if stated is None:
            return min(self._gap_seconds, SLOWEST_PACE_SECONDS) if report.is_from_host else SLOWEST_PACE_SECONDS
        if stated <= _MAX_UNCONFIRMED_PACE_SECONDS:
            return stated
        return min(stated, max(before or _MAX_UNCONFIRMED_PACE_SECONDS, self._gap_seconds))

    def _check_offsets(self, report: Report, offsets: Offsets) -> None:
        """A port that was read in the future would take no reading until then."""
        least_seconds, most_seconds = offsets
        usual_seconds = _LEAP_SECONDS + 2 * self._reach_seconds
        self._reach_seconds = max(most_seconds, _EARLIEST_OFFSET_SECONDS - least_seconds, 0.0)
        if self._reach_seconds > usual_seconds + (report.age_seconds or 0.0):
            raise InputError(f"{report.node}'s report has a read_offset_seconds of {max(offsets, key=abs):g}, "
                             "which is too far from its time")  # fmt: skip

    def _follow_boot(self, report: Report, arrival: float, seen_at: float) -> bool:
        """Notes a reboot. Returns False for a report from before the last one."""
        doubted, self._doubted_boot = self._doubted_boot, None
        if report.boot_id == self._boot_id:
            self._is_boot_confirmed = True
            if doubted:
                self._former_boots = (*self._former_boots, doubted)[-_REMEMBERED_BOOTS:]
            return True
        is_back = False
        if arrival - self._arrival <= self._stale_seconds and self._boot_id is not None:
            if is_back := report.boot_id in self._former_boots:
                if seen_at <= self._arrival - 1e-3:
                    return False
                if self._is_boot_confirmed or report.time < self._time:
                    raise InputError(f"two machines report as {report.node}: give each its own --node")
            elif report.age_seconds is None and report.time < self._time:
                return False
            elif (
                report.boot_id != doubted
                and (report.monotonic_seconds or 0.0) > arrival - self._seen_at + _BOOT_SECONDS
            ):
                self._doubted_boot = report.boot_id  # It has been up for too long to have just booted.
                return False
        if self._boot_id is not None:
            self._former_boots = (*self._former_boots, self._boot_id)[-_REMEMBERED_BOOTS:]
        self._boot_id, self._is_boot_confirmed, self._clock = report.boot_id, is_back, None
        return True

    def _follow_clock(self, report: Report, clock: float, arrival: float, seen_at: float) -> None:
        """Begins a new run of readings if the sender's clock was set. Raises InputError for a first wild leap."""
        if self._clock is None:
            self._is_clock_confirmed, self._doubted_clock = False, None
            return
        step_seconds = clock - self._clock
        lead_seconds = step_seconds - (arrival - self._seen_at)  # It is this far ahead of all the time that has passed.
        if step_seconds < -self._stale_seconds:
            is_newer = report.time > self._time if self._is_clock_confirmed else seen_at >= self._seen_at
            may_be_set = is_newer or arrival - self._arrival > self._stale_seconds / 2  # Otherwise it is only late.
        else:
            may_be_set = lead_seconds > _WILD_SECONDS or (
                min(lead_seconds, step_seconds - (report.time - self._time)) > _LEAP_SECONDS
            )
            if step_seconds > 0 and not may_be_set:
                self._is_clock_confirmed, self._doubted_clock = lead_seconds <= _LEAP_SECONDS, None
                return
        if may_be_set:
            doubted, self._doubted_clock = self._doubted_clock, clock
            if not self._is_clock_confirmed or (doubted is not None and 0 < clock - doubted < _WILD_SECONDS):
                self._jumps, self._clock, self._doubted_clock = self._jumps + 1, None, None
                return
        if not -_WILD_SECONDS < step_seconds <= 0:
            field = "time" if report.monotonic_seconds is None else "monotonic_seconds"
            raise InputError(f"{report.node}'s {field} leapt by {step_seconds:+.0f} s since its last report")

    def _claimed_time(self, report: Report, arrival: float) -> float:
        """Returns when the reading was taken, by the collector's clock, if the report is to be believed."""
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
