"""Reads how long a RoCE port was paused. Only its Ethernet driver counts that."""

from __future__ import annotations

import errno
import time
from pathlib import Path

from netmon.model.counters import PAUSE_DURATION
from netmon.model.report import HostPort
from netmon_agent.sources import ethtool
from netmon_agent.sources.sysfs import read_text

_RETRY_SECONDS = 60.0


class PauseDurations:
    """Reads the pause durations of one port."""

    def __init__(self, sysfs_root: Path) -> None:
        self._net = sysfs_root / "class/net"
        # The value is the number of statistics, and the names of the pause durations by index.
        self._layouts: dict[str, tuple[int, dict[int, str]]] = {}
        self._failure: tuple[str, float] | None = None

    def read(self, port: HostPort) -> tuple[dict[str, int], str | None]:
        if port.link_layer != "Ethernet" or not port.netdev:
            return {}, None
        if self._failure and time.monotonic() < self._failure[1]:
            return {}, self._failure[0]
        totals: dict[str, int] = {}
        try:
            # A bond has no statistics of its own.
            for interface in (read_text(self._net / port.netdev / "bonding/slaves") or port.netdev).split():
                for name, value in self._durations(interface):
                    totals[name] = totals.get(name, 0) + value
        except OSError as error:
            if error.errno == errno.EOPNOTSUPP:
                return {}, None
            self._failure = f"pause durations of {port.netdev}: {error.strerror}", time.monotonic() + _RETRY_SECONDS
            return {}, self._failure[0]
        return totals, None

    def _durations(self, interface: str) -> list[tuple[str, int]]:
        count = ethtool.driver(interface).statistics
        if interface not in self._layouts or self._layouts[interface][0] != count:
            names = ethtool.statistic_names(interface, count) if count else []
            found = ((index, PAUSE_DURATION.fullmatch(name)) for index, name in enumerate(names))
            ours = {index: f"{match[1] or match[2]}_pause_duration_us" for index, match in found if match}
            self._layouts[interface] = len(names), ours
        count, ours = self._layouts[interface]
        values = ethtool.statistics(interface, count, ours) if ours else []
        if values is None:
            raise OSError(errno.EAGAIN, "the driver's statistics changed while they were read")
        return list(zip(ours.values(), values, strict=True))
