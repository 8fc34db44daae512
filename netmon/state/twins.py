"""Notices two agents that report under one name. A restarted agent takes over, but these go on side by side."""

from __future__ import annotations

from msgspec import Struct

from netmon.model.report import Report

_REMEMBERED_AGENTS = 8


class Life(Struct, gc=False):
    """When an agent took its first and last readings, by the collector's clock."""

    boot_id: str
    agent_id: str | None
    first_at: float
    last_at: float


class Twins:
    def __init__(self, stale_seconds: float) -> None:
        self._stale_seconds = stale_seconds
        self._lives: dict[str, list[Life]] = {}  # the last to report comes first
        self._pairs: dict[str, tuple[Life, Life]] = {}

    def note(self, report: Report, arrival: float) -> None:
        read_at, lives = arrival - (report.age_seconds or 0.0), self._lives.setdefault(report.node, [])
        for life in lives:
            if life.agent_id == report.agent_id and life.boot_id == report.boot_id:
                life.last_at = max(life.last_at, read_at)
                break
        else:
            lives[:] = [Life(report.boot_id, report.agent_id, read_at, read_at), *lives[: _REMEMBERED_AGENTS - 1]]
            return
        other = lives[0]
        if other is not life:
            lives.remove(life)
            lives.insert(0, life)
            # In an upgrade the old agent may run beside the new one for a moment.
            if min(life.last_at, other.last_at) - max(life.first_at, other.first_at) >= self._stale_seconds / 3:
                self._pairs[report.node] = (life, other)

    def forget(self, name: str) -> None:
        self._lives.pop(name, None)
        self._pairs.pop(name, None)

    def side_by_side(self, now: float) -> dict[str, tuple[Life, Life]]:
        """Returns the two agents of each name that has two which both still report."""
        self._pairs = {
            name: pair
            for name, pair in self._pairs.items()
            if now - min(life.last_at for life in pair) < self._stale_seconds
        }
        return self._pairs
