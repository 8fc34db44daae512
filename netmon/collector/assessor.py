"""Decides when the diagnosis runs, and keeps its last answer.

A small fabric is assessed afresh for each request. In a large one, tracing congestion can take seconds, so it goes on
in slices between requests, and each assessment builds on the last trace that ended.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from netmon.collector.slices import SLICE_SECONDS
from netmon.engine.engine import Monitor
from netmon.engine.health import health_of
from netmon.model.health import Health
from netmon.model.steps import Steps
from netmon.rules.congestion.findings import Congestion, trace_congestion

_SMALL_NODES, _SMALL_SWITCH_PORTS = 64, 2048


@dataclass
class _Pace:
    """Work is repeated as often as its share of the time allows. What fits in a slice is always due."""

    share: float
    max_gap_seconds: float
    took_seconds: float = 0.0
    ended_at: float = 0.0

    def is_due(self, now: float) -> bool:
        gap_seconds = min(self.took_seconds / self.share, self.max_gap_seconds)
        return self.took_seconds < SLICE_SECONDS or now - self.ended_at >= gap_seconds


class Assessor:
    def __init__(
        self, monitor: Monitor, clock: Callable[[], float], timer: Callable[[], float] = time.monotonic
    ) -> None:
        self._monitor, self._clock, self._timer = monitor, clock, timer
        self._tracing, self._concluding = _Pace(0.15, 10.0), _Pace(0.02, 1.5)
        self._steps: Steps[Congestion] | None = None
        self._spent_seconds = 0.0  # on those steps so far
        self._congestion: Congestion | None = None
        self._named: set[tuple[str, str]] = set()  # the ids and kinds in the last trace
        self._health: Health | None = None

    @property
    def duration_seconds(self) -> float:
        return self._tracing.took_seconds + self._concluding.took_seconds

    def refresh(self) -> Health:
        """Does what is due. The answer is for the whole fabric."""
        fabric = self._monitor.fabric
        if len(fabric.nodes) <= _SMALL_NODES and len(fabric.switch_ports) <= _SMALL_SWITCH_PORTS:
            return self.assess()
        if self._health is not None and not self._concluding.is_due(self._timer()):
            return self._health
        if self._steps is None and self._tracing.is_due(self._timer()):
            self._start_trace()
            self.trace_on()  # a quiet fabric needs no more than this
        return self.conclude()

    def assess(self) -> Health:
        """All of it, now."""
        self._start_trace()
        self.end_trace()
        return self.conclude()

    def conclude(self) -> Health:
        """Everything but the trace."""
        started, now = self._timer(), self._clock()
        self._monitor.assess(now, self._congestion)
        self._health = health_of(self._monitor, now)
        self._concluding.ended_at = self._timer()
        self._concluding.took_seconds = self._concluding.ended_at - started
        return self._health

    def _start_trace(self) -> None:
        self._steps = trace_congestion(self._monitor.fabric, self._monitor.limits, self._clock())
        self._spent_seconds = 0.0

    def end_trace(self) -> None:
        """Needed before the topology is replaced."""
        self.trace_on(math.inf)

    def trace_on(self, seconds: float = SLICE_SECONDS) -> bool:
        """Gives the trace under way a slice of time. True if it needs more."""
        if self._steps is None:
            return False
        started = self._timer()
        try:
            while self._timer() - started < seconds:
                next(self._steps)
        except StopIteration as done:
            self._steps, self._tracing.ended_at = None, self._timer()
            self._tracing.took_seconds = self._spent_seconds + self._tracing.ended_at - started
            self._publish(done.value, was_interrupted=self._spent_seconds > 0)
            return False
        except Exception:
            self._steps = self._congestion = None  # a bug must not leave an old all-clear standing
            raise
        self._spent_seconds += self._timer() - started
        return True

    def _publish(self, congestion: Congestion, was_interrupted: bool) -> None:
        """Reports between the slices can make a trace see things, so what is new has to show in the next one too."""
        before, self._named = self._named, {(finding.id, finding.kind) for finding in congestion.findings}
        sure = {name for name, kind in self._named if (name, kind) in before or self._monitor.ledger.is_open(name)}
        # Two traces that agree on nothing have still both found congestion.
        if was_interrupted and len(sure) < len(self._named) and (sure or not before):
            congestion = congestion.only(sure)
            self._tracing.ended_at = -math.inf
        self._congestion = congestion
