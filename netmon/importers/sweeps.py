"""Builds the reports of a sweep of switch ports, whether netmon read the ports itself or imported them."""

from __future__ import annotations

from typing import NamedTuple

from netmon.model.report import MAX_REPORT_CABLES, CableReading, Report, SwitchPort, Unread

PORTS_PER_REPORT = 1024
_MAX_UNREAD = 256  # the collector refuses a report with more


class Outcome(NamedTuple):
    """What one sweep read, and what it could not."""

    switches: int
    ports_read: int
    unread: list[Unread]


def sweep_report(node: str, boot_id: str, wall_time: float, ports: list[SwitchPort], unread: list[Unread]) -> Report:
    """Returns a report for one batch of ports. If `unread` is too long, its last entry counts what was cut."""
    if len(unread) > _MAX_UNREAD:
        rest = Unread(source="sweep", subject=f"{len(unread) - _MAX_UNREAD + 1} more", reason="not listed")
        unread = [*unread[: _MAX_UNREAD - 1], rest]
    return Report(schema=1, node=node, boot_id=boot_id, time=wall_time, switch_ports=ports, unread=unread)


def cable_reports(node: str, boot_id: str, wall_time: float, readings: list[CableReading]) -> list[Report]:
    """Returns reports that hold nothing but these readings. Each has a time of its own, or it would be a repeat."""
    batches = [readings[start : start + MAX_REPORT_CABLES] for start in range(0, len(readings), MAX_REPORT_CABLES)]
    return [
        Report(schema=1, node=node, boot_id=boot_id, time=wall_time + number / 1e4, age_seconds=0.0, cables=batch)
        for number, batch in enumerate(batches)
    ]
