"""Puts a recording through the engine."""

from __future__ import annotations

import logging
from itertools import chain

from msgspec.structs import replace

from netmon.base.errors import InputError
from netmon.engine.engine import Engine
from netmon.engine.probe_results import retest_of
from netmon.state.recorded import Placed, Recorded

log = logging.getLogger(__name__)
_ASSESS_SECONDS = 5.0
_WORK_SECONDS = 90.0  # Reports show a hang by themselves only if they show this much of the work before it.


class Player:
    """Gives an engine reports that come in order of time, and has it assess them as often as a collector would."""

    def __init__(self, engine: Engine, at: float) -> None:
        self.engine, self.now, self._assessed_at = engine, at, at
        self.assess_seconds = _ASSESS_SECONDS

    def play(self, placed: Placed) -> float | None:
        """Returns the time as of which the engine was assessed before this report, if it was."""
        (at, report, origin), before = placed, self.now
        if is_due := at - self._assessed_at >= self.assess_seconds and at > before:
            self.engine.assess(before)
            self._assessed_at = at
        self.now = max(before, at)
        report.age_seconds = self.now - at
        try:
            self.engine.ingest(report, self.now)
        except InputError as error:
            log.warning("%s: %s", origin, error)
        return before if is_due else None


def replay(recorded: Recorded) -> tuple[Engine, float]:
    """Returns the engine as of the last report, and that report's time."""
    first = next(recorded.reports, None)
    if first is None:
        raise InputError(f"{recorded.name} holds no report")
    engine = Engine(recorded.limits, first.at)
    for name, topology in recorded.topologies:
        engine.set_topology(topology, name)
    engine.add_routes(recorded.routes)
    for context in recorded.contexts:
        engine.restore(replace(context, findings=[f for f in context.findings if f.since < first.at]))
    for node in engine.state.nodes.values():
        node.seen_at = min(node.seen_at, first.at)  # The context is from after the reports, and a boot may lie between.
    for record in (record for context in recorded.contexts for record in context.hung_jobs):
        if (spell := record.open_spell) and spell.since < first.at + _WORK_SECONDS:
            # A node's first report only starts its clock, and that gap must not pass for the job going on.
            seconds = max(first.at - spell.since, 0.0) + recorded.limits.stale_seconds
            at_first = replace(record, last_seen=first.at, still_seconds=seconds, pause_seconds=seconds)
            engine.state.jobs.recall(at_first, engine.state.nodes)
    player = Player(engine, first.at)
    for placed in chain([first], recorded.reports):
        player.play(placed)
    for status in sorted(recorded.probes, key=lambda status: status.started_at):
        engine.probes.add(retest_of(status, recorded.limits))
    for node in engine.state.nodes.values():
        node.awaited_until = 0.0  # A node that is missing by now was missing when the recording was made.
    engine.assess(player.now)
    return engine, player.now
