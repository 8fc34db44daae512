"""Defines the base class of the sources, and what they return to the sampler."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from netmon.model.report import Gpu, HostPort, Interface, Rank, Unread
from netmon_agent.settings import AgentSettings


class Reading(Struct):
    ports: list[HostPort] = []
    interfaces: list[Interface] = []
    gpus: list[Gpu] = []
    ranks: list[Rank] = []
    unread: list[Unread] = []
    versions: dict[str, str] = {}
    # Values for ports that another source found, by `DEVICE/PORT` and then by name.
    port_counters: dict[str, dict[str, int]] = {}
    port_gauges: dict[str, dict[str, float]] = {}
    note: str = ""  # for the source's status
    failed: bool = False  # the whole device failed, not just one file or call


class Round(Struct, frozen=True):
    """One reading of the node."""

    started: float  # monotonic
    everything: bool = False
    verbatim: bool = False  # include the counters that are meaningless on their type of port


Job = Callable[[Round], Reading]


class Unavailable(Exception):
    """A source has nothing to read. `state` is `absent` or `failed`."""

    def __init__(self, state: str, detail: str) -> None:
        super().__init__(detail)
        self.state = state


class Source:
    """The base class of the sources. A simple one sets `name` and overrides only `read`."""

    name: str

    def __init__(self, settings: AgentSettings, sysfs_root: Path) -> None:
        """Keeps the settings. It must not call a driver or a tool, because nothing guards it against a hang."""
        self.settings, self.sysfs_root = settings, sysfs_root

    def read(self, turn: Round) -> Reading:
        """Returns the source's values, or raises Unavailable. The sampler reports a call that hangs or fails."""
        raise NotImplementedError

    def jobs(self) -> dict[str, Job]:
        """Returns a job for each device that can hang or fail on its own, by name. May raise Unavailable."""
        return {self.name: self.read}

    def must_start(self) -> bool:
        """Returns True if `jobs` would call a driver now, and so could hang."""
        return False

    def stand_in(self, subject: str) -> Reading:
        """Returns the identity of a device that did not answer, so that it does not look removed. Calls no driver."""
        return Reading()

    def close(self) -> None:
        """Releases whatever the source holds open."""


class Every:
    """Says when a value that changes slowly is due to be read again.

    A reading with `everything` is never sent to the collector, so it does not change the schedule.
    """

    def __init__(self, seconds: float) -> None:
        # Without the margin, a reading that comes slightly early would delay the value by a whole interval.
        self._seconds = seconds * 0.9
        self._due = -math.inf

    def due(self, turn: Round) -> bool:
        if turn.everything:
            return True
        if turn.started < self._due:
            return False
        self._due = turn.started + self._seconds
        return True

    def hasten(self) -> None:
        self._due = -math.inf


def error_pace(interval_seconds: float) -> Every:
    return Every(min(3 * interval_seconds, 15.0))
