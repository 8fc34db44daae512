"""Gets the roll calls that the collector asks for, and puts them into a later report."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections import deque

from netmon.base.errors import InputError
from netmon.model.report import Report, RollCall

log = logging.getLogger(__name__)

_MAX_ROLL_CALLS, _PAUSE_SECONDS = 8, 5.0


class RollCaller:
    """Asks on a thread of its own, so that neither a reading nor a push waits for RAS."""

    def __init__(self) -> None:
        self._answers: deque[RollCall] = deque(maxlen=_MAX_ROLL_CALLS)
        self._thread: threading.Thread | None = None
        self._latest: Report | None = None
        self._rest_until = 0.0

    def ask(self) -> None:
        """Does nothing while an earlier question is open, or just after it."""
        is_busy = (self._thread and self._thread.is_alive()) or time.monotonic() < self._rest_until
        # env NCCL_RAS_ENABLE: With 0, the agent never asks RAS.
        if self._latest and not is_busy and os.environ.get("NCCL_RAS_ENABLE") != "0":
            self._thread = threading.Thread(target=self._ask, args=(self._latest,), name="netmon-ras", daemon=True)
            self._thread.start()

    def add_answers(self, report: Report) -> None:
        self._latest = report
        while self._answers and len(report.roll_calls) < _MAX_ROLL_CALLS:
            report.roll_calls.append(self._answers.popleft())

    def _ask(self, report: Report) -> None:
        from netmon_agent.trace.ras import call_the_roll, ras_address  # Most agents never need it in memory.

        try:
            self._answers.extend(call_the_roll(ras_address(), report))
        except InputError as error:
            log.warning("%s", error)
        self._rest_until = time.monotonic() + _PAUSE_SECONDS
