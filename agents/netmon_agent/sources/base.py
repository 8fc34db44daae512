"""What every source gives the sampler."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from netmon.model.report import Gpu, HostPort, Interface, Unread


@dataclass
class Reading:
    ports: list[HostPort] = field(default_factory=list)
    interfaces: list[Interface] = field(default_factory=list)
    gpus: list[Gpu] = field(default_factory=list)
    unread: list[Unread] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    note: str = ""  # for the source's status
    failed: bool = False  # the whole part, not just a file or a call


@dataclass(frozen=True)
class Round:
    """One reading of the node."""

    started: float  # monotonic
    everything: bool = False
    verbatim: bool = False  # with the files that mean nothing on their port


Job = Callable[[Round], Reading]


class Unavailable(Exception):
    """A whole source has nothing to give. `state` is `absent` or `failed`."""

    def __init__(self, state: str, detail: str) -> None:
        super().__init__(detail)
        self.state = state


class Source(Protocol):
    name: str

    def must_start(self) -> bool:
        """Whether `jobs` would call a driver now, and so could hang."""

    def jobs(self) -> dict[str, Job]:
        """A job for each part that can hang or fail alone, by its name. May raise Unavailable."""

    def stand_in(self, subject: str) -> Reading:
        """What is known of a part that did not answer, so that it is not taken for gone. Calls no driver."""

    def close(self) -> None: ...


class Every:
    """Says when something slow-moving is due. A reading of everything is never pushed, so it leaves the pace alone."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds * 0.9  # or a reading that comes a moment early would put it off by a whole interval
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
