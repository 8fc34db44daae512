"""Reads a host port's 64-bit wait counter, which sysfs does not show. This needs access to /dev/infiniband/umadN."""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Callable
from pathlib import Path

from netmon.model.counters import WAIT_64
from netmon.model.report import HostPort
from netmon_agent.sources import pma, umad
from netmon_agent.sources.mad import PERFORMANCE_CLASS, Channel
from netmon_agent.sources.sysfs import read_text

_FIRST_MULTICAST_LID = 0xC000
_TIMEOUT_SECONDS = 0.07
_RETRY_SECONDS = 300.0  # Each failure costs timeouts.


class WideWait:
    """Reads the counter of one port. It is normal, and not reported, to lack the access or the counter."""

    def __init__(self, sysfs_root: Path) -> None:
        self._root = sysfs_root
        self._port: Channel | None = None
        self._close: Callable[[], object] = lambda: None
        self._abilities: pma.Abilities | None = None
        self._retry_at = 0.0
        self._problem: str | None = None

    def read(self, port: HostPort) -> tuple[dict[str, int], str | None]:
        if port.link_layer != "InfiniBand" or port.state != "ACTIVE":
            return {}, None
        if time.monotonic() < self._retry_at:
            return {}, self._problem
        wait = self._read(port)
        if wait is None:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            has_it = self._abilities and self._abilities.wide_errors_and_wait
            if not has_it:  # An open port keeps the driver from being unloaded.
                self._close()
                self._port = None
            self._problem = f"{WAIT_64}: no answer, so the 32-bit counter is used for now" if has_it else None
            return {}, self._problem
        return {WAIT_64: wait}, None

    def _read(self, port: HostPort) -> int | None:
        self._port = self._port or self._open(port)
        if self._port is None:
            return None
        try:
            lid = int(read_text(self._root / f"class/infiniband/{port.device}/ports/{port.port}/lid") or "", 16)
        except ValueError:
            return None
        if not 0 < lid < _FIRST_MULTICAST_LID:  # A port with no LID shows 0 or 65535.
            return None
        try:
            self._abilities = self._abilities or pma.read_abilities(self._port, [lid])[0]
            if not (self._abilities and self._abilities.wide_errors_and_wait):
                return None
            [reading] = pma.read_counters(self._port, [(lid, port.port, self._abilities)])
        except umad.MadError:
            return None
        return reading.counters[WAIT_64] if reading else None

    def _open(self, port: HostPort) -> Channel | None:
        # Check access first, so that a host that gives none does not load the library.
        if not any(
            (read_text(folder / "ibdev"), read_text(folder / "port")) == (port.device, str(port.port))
            and os.access(umad.UMAD_DIRECTORY / folder.name, os.R_OK | os.W_OK)
            for folder in self._root.glob("class/infiniband_mad/umad*")
        ):
            return None
        try:
            opened = Channel(umad.Umad(port.device, port.port, PERFORMANCE_CLASS), PERFORMANCE_CLASS, _TIMEOUT_SECONDS)
        except umad.MadError:
            return None
        self._close = closing = weakref.finalize(self, opened.close)
        closing.atexit = False  # at exit a thread may still be in a query
        return opened
