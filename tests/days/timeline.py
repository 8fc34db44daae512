"""Tells a day line by line: what happened, and what netmon said."""

from __future__ import annotations

from collections.abc import Iterator

from tests.days.checker import Violation, brief
from tests.days.hardware import EPOCH
from tests.days.play import Log
from tests.days.script import NEVER, Script


def _lines(script: Script, log: Log, found: list[Violation]) -> Iterator[tuple[float, str]]:
    for happening in script.happenings:
        yield happening.start, f"begins  {script.describe(happening)}"
        if happening.start < happening.end < NEVER:
            yield happening.end, f"ends    {script.describe(happening)}"
    for start in script.agent_starts:
        yield start.time, f"        the agent of {script.fabric.nodes[start.node]} starts"
    status, shown = None, {}
    for now, health in log.answers:
        current = {(f.id, f.kind, f.severity): f for f in health.findings if f.kind != "counter_saturated"}
        yield from ((now, f"  -     {key[2]} {key[1]} [{key[0]}]") for key in shown if key not in current)
        yield from ((now, f"  +     {brief(f)} [{f.id}]") for key, f in current.items() if key not in shown)
        if health.status != status:
            yield now, f"status  {health.status}" + (f": {health.summary}" if health.status == "unknown" else "")
        status, shown = health.status, current
    for check in log.checks:
        said = "; ".join(f"{f.severity}: {f.summary}" for f in check.findings if f.is_serious)
        yield check.time, f"check   {check.report.node} {said or 'passes'}"
    for violation in found:
        yield violation.time, f"WRONG   {violation.rule}: {violation.text}"


def timeline(script: Script, log: Log, found: list[Violation]) -> str:
    sweeps = f"every {script.sweep_seconds} s" if script.sweep_seconds else "none"
    lines = [
        f"Seed {script.seed}: {script.fabric.shape}",
        f"Agents every {script.agent_seconds} s at {script.agent_phases}. Wait counters: {script.optics.host_wait}. "
        f"Sweeps: {sweeps}. Topology: {script.topology}. The night begins at {script.seconds} s.",
    ]
    lines += [f"{time:7.1f} {text}" for time, text in sorted(_lines(script, log, found), key=lambda line: line[0])]
    lines.append("History:")
    for row in reversed(log.history):
        until = "open" if row.until is None else f"{row.until - EPOCH:.0f}"
        if row.finding.kind != "counter_saturated":
            lines.append(f"{row.finding.since - EPOCH:7.0f} to {until:5} {brief(row.finding)} [{row.finding.id}]")
    return "\n".join(lines)
