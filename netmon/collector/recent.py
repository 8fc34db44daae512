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


class RecentReports:
    def __init__(self, max_bytes: float) -> None:
        self._max_bytes, self._bytes, self._count = max_bytes, 0, 0
        self._entries: deque[tuple[int, float, float, bytes, str | None]] = deque()

    def add(self, body: bytes, seen_at: float, now: float, host: str | None) -> None:
        """`host` is None for a sweep."""
        entries = self._entries
        self._count += 1
        self._bytes += len(body)
        entries.append((self._count, now, seen_at, body, host))
        while entries and (self._bytes > self._max_bytes or entries[0][1] < now - _KEEP_SECONDS):
            self._bytes -= len(entries.popleft()[3])

    def page(self, after: int) -> list[RecentReport]:
        first = self._entries[0][0] if self._entries else 0
        page, size = [], 0
        for number, _, seen_at, body, _ in itertools.islice(self._entries, max(after + 1 - first, 0), None):
            page.append(RecentReport(number, seen_at, msgspec.Raw(body)))
            size += len(body)
            if size > _PAGE_BYTES:
                break
        return page

    def latest(self, hosts: Container[str | None], since: float, max_bytes: float) -> list[tuple[float, bytes]]:
        """Returns as many of these senders' latest reports as fit, each after the time of its reading."""
        found = []
        for _, _, seen_at, body, host in reversed(self._entries):
            if host in hosts and seen_at >= since:
                if (max_bytes := max_bytes - len(body)) < 0:
                    break
                found.append((seen_at, body))
        return found[::-1]
