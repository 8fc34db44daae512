"""Asks one rank whether it has moved, and for its calls when they are due. It does so on a thread of its own."""

from __future__ import annotations

import threading
import time
from collections import deque

from netmon.base.errors import InputError
from netmon.model.traces import STILL_SECONDS, Call
from netmon_agent.trace.entries import Entry, Record
from netmon_agent.trace.recorder import Recorder, pack

_STILL_AGAIN_SECONDS = 30.0
_LEAST_PERIOD_SECONDS, _RANKS_PER_S = 10.0, 32  # The collector gets the calls of this many ranks of a job a second.
_NEAR_SECONDS = 60.0  # The end of a period is awaited only for this long, so no timer long outlives its rank.


class Poller:
    """Times are on the agent's monotonic clock."""

    def __init__(self, entry: Entry, now: float) -> None:
        self._recorder = Recorder(entry)
        self._thread: threading.Thread | None = None
        self._timer: threading.Timer | None = None
        self._progress: dict[str, int] = {}
        self._period: float | None = None
        self._still_due_seconds = STILL_SECONDS
        self._may_ask_place = True
        self._packed: deque[tuple[bytes, int]] = deque(maxlen=1)
        self.moved_at = self.answered_at = now
        self.is_answering = True
        self.place = self.problem = ""

    def start(self, record: Record, now: float) -> bool:
        """Returns True if the answer is worth a short wait, which it is not from a silent rank."""
        if self._thread and self._thread.is_alive():
            return False
        is_worth_waiting = self.is_answering
        period_seconds = max(_LEAST_PERIOD_SECONDS, record.world_size / _RANKS_PER_S)
        period, past_seconds = divmod(time.time(), period_seconds)
        # The calls that are sent may span less than a second, so all ranks must give them at the same moment.
        if period_seconds - past_seconds < _NEAR_SECONDS and not (self._timer and self._timer.is_alive()):
            self._timer = threading.Timer(period_seconds - past_seconds, self._dump, (record, period + 1))
            self._timer.daemon = True
            self._timer.start()
        self._thread = threading.Thread(target=self._poll, args=(record, now, period), name="netmon-rank", daemon=True)
        self._thread.start()
        return is_worth_waiting

    def wait(self, seconds: float) -> None:
        if self._thread:
            self._thread.join(seconds)

    def take_calls(self) -> tuple[bytes, int]:
        """Returns the calls that no report has had yet, and the number of their period."""
        return self._packed.pop() if self._packed else (b"", 0)

    def _poll(self, record: Record, now: float, period: float) -> None:
        has_nccl, has_gloo = _backends(record)
        try:
            if has_nccl:
                self._note("nccl", self._recorder.nccl_progress(), now)
            if has_gloo and (not has_nccl or self.moved_at < now):
                self._note("gloo", _progress_of(self._recorder.gloo_calls()), now)
        except (OSError, InputError) as error:
            self.is_answering, self.problem = False, str(error) if isinstance(error, InputError) else ""
            return
        self.answered_at, self.is_answering = now, True
        is_long_still = now - self.moved_at >= self._still_due_seconds
        if is_long_still or self._period not in (period, period + 1):
            self._dump(record, period)
        if is_long_still:
            self._still_due_seconds = now - self.moved_at + _STILL_AGAIN_SECONDS
            self._ask_place()

    def _dump(self, record: Record, period: float) -> None:
        self._period, (has_nccl, has_gloo), recorder = period, _backends(record), self._recorder
        try:
            calls = recorder.nccl_calls() if has_nccl else [], recorder.gloo_calls() if has_gloo else []
            self._packed.append((pack(record, *calls), int(period)))
            self.problem = ""
        except (OSError, InputError) as error:
            self.problem = str(error)

    def _note(self, backend: str, progress: int, now: float) -> None:
        if self._progress.get(backend) != progress:
            self._progress[backend], self.moved_at = progress, now
            self._still_due_seconds, self._may_ask_place, self.place = STILL_SECONDS, True, ""

    def _ask_place(self) -> None:
        try:
            self.place = self._recorder.place() if self._may_ask_place else ""
        except (OSError, InputError):
            # While the GIL is held, each request would take another of the server's threads for good.
            self._may_ask_place, self.place = False, ""


def _backends(record: Record) -> tuple[bool, bool]:
    return any(group.nccl for group in record.groups.values()), any(group.gloo for group in record.groups.values())


def _progress_of(calls: list[Call]) -> int:
    return hash(tuple((call.time_created_ns, call.retired) for call in calls))
