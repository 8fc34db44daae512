"""Notices two agents that report under one name. A restarted agent takes over; twins go on side by side."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct

from netmon.model.health import Finding
from netmon.model.report import Report

_REMEMBERED_AGENTS = 8


class _Life(Struct, gc=False):
    """When an agent took its first and last readings, by the collector's clock."""

    boot_id: str
    agent_id: str | None
    first_at: float
    last_at: float


class Twins:
    def __init__(self, stale_seconds: float) -> None:
        self._stale_seconds = stale_seconds
        self._lives: dict[str, list[_Life]] = {}  # the last to report comes first
        self._pairs: dict[str, tuple[_Life, _Life]] = {}

    def note(self, report: Report, arrival: float) -> None:
        read_at, lives = arrival - (report.age_seconds or 0.0), self._lives.setdefault(report.node, [])
        for life in lives:
            if life.agent_id == report.agent_id and life.boot_id == report.boot_id:
                life.last_at = max(life.last_at, read_at)
                break
        else:
            lives[:] = [_Life(report.boot_id, report.agent_id, read_at, read_at), *lives[: _REMEMBERED_AGENTS - 1]]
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

    def findings(self, now: float) -> Iterator[Finding]:
        self._pairs = {
            n: p for n, p in self._pairs.items() if now - min(p[0].last_at, p[1].last_at) < self._stale_seconds
        }
        for name, pair in self._pairs.items():
            boot_ids = sorted({life.boot_id for life in pair})
            if len(boot_ids) > 1:
                summary = f"Two machines report as {name}, so only one of them is watched"
                next_step = "Give each its own --node. /proc/sys/kernel/random/boot_id tells them apart."
            else:
                summary = f"Two agents on one machine report as {name}, and will get in the way of its probes"
                next_step = "Stop one of them: look for a service beside a container, or one started by hand."
            yield Finding(
                id=f"misconfigured:{name}/twins",
                kind="misconfigured",
                severity="warning",
                since=max(life.first_at for life in pair),
                nodes=[name],
                affected=[name],
                summary=summary,
                evidence={"boot_ids": boot_ids, "agent_ids": sorted(life.agent_id for life in pair if life.agent_id)},
                next_step=next_step,
            )
