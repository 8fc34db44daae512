"""The sampling loop of `netmon-agent run`."""

from __future__ import annotations

import logging
import queue
import signal
import time
from pathlib import Path

from netmon.base.text import printable
from netmon.client import Client
from netmon.model.report import Report
from netmon_agent.cables import CableReader
from netmon_agent.probes.runner import ProbeRunner
from netmon_agent.pusher import Pusher
from netmon_agent.sampler import Sampler
from netmon_agent.settings import AgentSettings
from netmon_agent.trace.roll_caller import RollCaller

log = logging.getLogger(__name__)


def run_until_signalled(settings: AgentSettings, sysfs_root: Path, collector_url: str) -> None:
    # Unlike an Event, this queue may be used from a signal handler.
    signals: queue.SimpleQueue[int] = queue.SimpleQueue()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: signals.put(received))
    interval_seconds = settings.interval_seconds
    roll_caller = RollCaller()
    with (
        Client(collector_url, "agent") as client,
        Sampler(settings, sysfs_root) as sampler,
        CableReader(settings.cable_interval_seconds) as cable_reader,
        ProbeRunner(settings, sampler, collector_url) as runner,
        Pusher(client, runner.offer, min(interval_seconds, 1.0), on_roll_call_wanted=roll_caller.ask) as pusher,
    ):
        log.info("reporting as %s to %s every %g s", settings.node_name(), client.url, interval_seconds)
        logged: set[str] = set()
        due = time.monotonic()
        while True:
            report = sampler.read()
            roll_caller.add_answers(report)
            cable_reader.add_readings(report)
            pusher.offer(report, sampler.head_start_seconds)
            logged = _log_new_problems(report, logged)
            now = time.monotonic()
            due += interval_seconds
            if due < now:  # Missed readings are skipped, not taken late.
                due = now + interval_seconds
            try:
                received = signals.get(timeout=due - now)
            except queue.Empty:
                continue
            log.info("stopping on %s", signal.Signals(received).name)
            return


def _log_new_problems(report: Report, logged: set[str]) -> set[str]:
    """Logs each source or file that has become unreadable, once. Returns the messages to pass in next time."""
    facts = {
        f"{source.name} is {source.state}: {source.detail}": source.state in ("failed", "hung")
        for source in report.sources
        if source.detail
    }
    for unread in report.unread:
        remedy = f" ({unread.remedy})" if unread.remedy else ""
        facts[f"cannot read {unread.subject}: {unread.reason}{remedy}"] = True
    for fact, bad in facts.items():
        if fact not in logged:
            log.log(logging.WARNING if bad else logging.INFO, "%s", printable(fact))
    return set(facts)
