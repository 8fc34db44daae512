"""Puts a recording through the engine."""

from __future__ import annotations

import logging
from itertools import chain

from msgspec.structs import replace

from netmon.base.errors import InputError
from netmon.engine.engine import Engine
from netmon.engine.probe_results import retest_of
from netmon.state.recorded import Recorded

log = logging.getLogger(__name__)
_ASSESS_SECONDS = 5.0
_WORK_SECONDS = 90.0  # Reports show a hang by themselves only if they show this much of the work before it.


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
    now = assessed_at = first.at
    for at, report, origin in chain([first], recorded.reports):
        if at - assessed_at >= _ASSESS_SECONDS and at > now:
            engine.assess(now)
            assessed_at = at
        now = max(now, at)
        report.age_seconds = now - at
        try:
            engine.ingest(report, now)
        except InputError as error:
            log.warning("%s: %s", origin, error)
    for status in sorted(recorded.probes, key=lambda status: status.started_at):
        engine.probes.add(retest_of(status, recorded.limits))
    for node in engine.state.nodes.values():
        node.awaited_until = 0.0  # A node that is missing by now was missing when the recording was made.
    engine.assess(now)
    return engine, now
