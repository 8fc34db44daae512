"""Runs a sweep once or repeatedly, and logs the outcome."""

from __future__ import annotations

import logging
import signal
import sys
import time
from collections.abc import Callable
from typing import NoReturn

from netmon.base.errors import NetmonError
from netmon.base.text import printable
from netmon.base.units import count_text
from netmon.importers.sweeps import Outcome
from netmon_agent.switches.uploader import Uploader

_SHOWN_UNREAD = 5
_log = logging.getLogger(__name__)


def sweep_once(sweep: Callable[[], Outcome]) -> None:
    outcome = sweep()
    if not outcome.ports_read:
        raise NetmonError(_summary(outcome))
    _log.info("%s", _summary(outcome))


def keep_sweeping(sweep: Callable[[], Outcome], uploader: Uploader, interval_seconds: float) -> NoReturn:
    """Sweeps until it is stopped, even while the collector or the fabric is unreachable. It logs only changes."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    pace_seconds, said = uploader.interval_seconds or interval_seconds, ""
    while True:
        started = time.monotonic()
        try:
            outcome = sweep()
            level, message = logging.WARNING if outcome.unread else logging.INFO, _summary(outcome)
        except NetmonError as error:
            level, message = logging.WARNING, printable(str(error))
        if message != said:
            _log.log(level, "%s", said := message)
        took_seconds = time.monotonic() - started
        # The collector uses the interval to decide when data is stale, and a sweep of a large fabric may take longer
        # than the interval that was asked for.
        uploader.interval_seconds = min(max(pace_seconds, took_seconds), 86400)
        time.sleep(max(interval_seconds - took_seconds, 0))


def _summary(outcome: Outcome) -> str:
    switches = "1 switch" if outcome.switches == 1 else f"{outcome.switches} switches"
    parts = [f"read {count_text(outcome.ports_read, 'port')} on {switches}"]
    parts += [f"{unread.subject}: {unread.reason}" for unread in outcome.unread[:_SHOWN_UNREAD]]
    if len(outcome.unread) > _SHOWN_UNREAD:
        parts.append(f"and {len(outcome.unread) - _SHOWN_UNREAD} more")
    return printable("; ".join(parts))
