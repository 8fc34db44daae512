"""Keeps the most recent reports as they arrived, for `netmon record` and the recordings that the collector keeps."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Container

import msgspec

from netmon.storage.recording import RecentReport

# This is longer than any rule looks back with the default thresholds.
_KEEP_SECONDS = 1200.0
_PAGE_BYTES = 8 << 20


class Accepted(msgspec.Struct, gc=False):
    body: bytes
    report_time: float  # This is by the sender's clock.
    seen_at: float  # This is the time of the reading by the collector's clock.
    host: str | None  # It is None for a sweep.


class RecentReports:
    def __init__(self, max_bytes: float) -> None:
        self._max_bytes, self._bytes, self._count = max_bytes, 0, 0
        self._entries: deque[tuple[int, float, Accepted]] = deque()

    def add(self, report: Accepted, now: float) -> None:
        entries = self._entries
        self._count += 1
        self._bytes += len(report.body)
        entries.append((self._count, now, report))
        while entries and (self._bytes > self._max_bytes or entries[0][1] < now - _KEEP_SECONDS):
            self._bytes -= len(entries.popleft()[2].body)

    def page(self, after: int) -> list[RecentReport]:
        first = self._entries[0][0] if self._entries else 0
        page, size = [], 0
        for number, _, report in itertools.islice(self._entries, max(after + 1 - first, 0), None):
            page.append(RecentReport(number, report.seen_at, msgspec.Raw(report.body)))
            size += len(report.body)
            if size > _PAGE_BYTES:
                break
        return page

    def latest(self, hosts: Container[str | None], since: float, max_bytes: float) -> list[Accepted]:
        """Returns as many of these senders' latest reports as fit."""
        found = []
        for _, _, report in reversed(self._entries):
            if report.host in hosts and report.seen_at >= since:
                if (max_bytes := max_bytes - len(report.body)) < 0:
                    break
                found.append(report)
        return found[::-1]
