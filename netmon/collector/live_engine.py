"""The engine as the collector runs it, where reports may come long after their readings."""

from __future__ import annotations

import math

from netmon.engine.engine import Engine
from netmon.model.health import Finding
from netmon.model.kinds import row_of


class LiveEngine(Engine):
    """Keeps a fault that is known only from old readings out of `findings` while a backlog comes in.

    The rest of the backlog may show that it ended long ago, and it must not page meanwhile. The history has it.
    """

    late_at = -math.inf  # This is the last time that a report came after its reading had gone stale.
    eventful_at = -math.inf  # This is the last time in a backlog that a port waited or a fault was open.

    def conclude(self, now: float) -> None:
        shown = self.findings
        super().conclude(now)
        if now >= self.late_at + self.state.limits.clear_seconds:
            return
        waits = self.state.hosts.columns.waiting.any() or self.state.switches.columns.waiting.any()
        if waits or any(map(is_from_readings, self.findings)):
            self.eventful_at = now
        known = {(finding.id, finding.kind) for finding in shown}
        self.findings = [f for f in self.findings if (f.id, f.kind) in known or not self._is_old(f, now)]

    def _is_old(self, finding: Finding, now: float) -> bool:
        row, limits = row_of(finding.kind), self.state.limits
        # Errors stay a finding for their whole window, however they arrive.
        seconds = min(limits.error_window_seconds, limits.flap_window_seconds) if row.is_counted else 0.0
        return is_from_readings(finding) and finding.seen_until <= now - max(seconds, limits.stale_seconds)


def is_from_readings(finding: Finding) -> bool:
    """True for a fault that reports show, as opposed to one that a probe, a topology or a silent sender shows."""
    return row_of(finding.kind).scope in ("link", "node", "traffic") and not finding.is_from_probe
