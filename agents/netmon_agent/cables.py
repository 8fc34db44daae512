"""Reads each port's cable with mlxlink or mstlink, where one is installed.

It is no source, since a run takes seconds and only the daemon should make one. One child runs at a time, and its
answer goes with a later report. Every option here only reads.
"""

from __future__ import annotations

import logging
import math
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from netmon.base.text import printable
from netmon.model.report import CableReading, HostPort, Report

if TYPE_CHECKING:
    from netmon_agent.mlxlink import Run

log = logging.getLogger(__name__)
_PROGRAMS = ("mlxlink", "mstlink")
_RETRY_SECONDS = 3600.0


def find_program() -> str | None:
    paths = (Path(folder, name) for name in _PROGRAMS for folder in os.get_exec_path())
    return next((str(own) for own in paths if own.is_absolute() and os.access(own, os.X_OK) and own.is_file()), None)


class CableReader:
    def __init__(self, interval_seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        """An interval of 0 turns it off."""
        self._interval_seconds, self._clock = interval_seconds, clock
        self._idle_until = -math.inf if interval_seconds else math.inf
        self._due: dict[str, float] = {}
        self._losses: dict[str, object] = {}  # This has each port's state and link losses at its last reading.
        self._counted_losses: dict[str, int] = {}  # That counter is not in every report.
        self._problems: dict[str, str | None] = {}
        self.running: Run | None = None

    def __enter__(self) -> CableReader:
        return self

    def __exit__(self, *_: object) -> None:
        if self.running:
            self.running.close()

    def add_readings(self, report: Report) -> None:
        """Adds the reading that has come since the last report, and starts the next that is due. It never waits."""
        now = self._clock()
        if self.running:
            if (reading := self.running.poll(now)) is None:
                return
            report.cables, self.running = [reading], None
            self._note(reading, now)
        if now >= self._idle_until:
            self._start_next([port for port in report.ports if _is_readable(port)], report, now)

    def _start_next(self, ports: list[HostPort], report: Report, now: float) -> None:
        self._counted_losses |= {p.key: p.counters["link_downed"] for p in ports if "link_downed" in p.counters}
        port = min(ports, key=lambda port: self._due.get(port.key, -math.inf), default=None)
        if port is None or self._due.get(port.key, now) > now:
            self._idle_until = min(self._due[port.key] if port else math.inf, now + self._interval_seconds)
            return
        if (program := find_program()) is None:
            self._idle_until = now + self._interval_seconds
            return
        from netmon_agent.mlxlink import Run  # A node without the tool never needs it in memory.

        losses = port.state, self._counted_losses.get(port.key)
        before, self._losses[port.key] = self._losses.get(port.key), losses
        # The reasons take a much longer run, so they are read only after the link has changed.
        with_reasons = losses != before and (before is not None or port.state == "DOWN")
        self._due[port.key] = now + self._interval_seconds
        self.running = Run(program, port, with_reasons, now)

    def _note(self, reading: CableReading, now: float) -> None:
        key = f"{reading.device}/{reading.port}"
        if reading.problem:
            self._due[key] = now + (_RETRY_SECONDS if self._problems.get(key) else self._interval_seconds)
            if reading.problem != self._problems.get(key):
                log.warning("cannot read the cable of %s: %s", key, printable(reading.problem))
        self._problems[key] = reading.problem


def _is_readable(port: HostPort) -> bool:
    """A port with no state did not answer, and its firmware is then left alone."""
    is_mlx5 = port.device.startswith("mlx5") or (port.hca_type or "").startswith("MT4")
    return is_mlx5 and port.port == 1 and bool(port.pci_address and port.state) and not port.virtual
