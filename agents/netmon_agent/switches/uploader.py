"""Sends a sweep's results to the collector."""

from __future__ import annotations

import gzip
import os
import time
from pathlib import Path
from typing import Any

from msgspec import Struct

from netmon.base.errors import CollectorError
from netmon.base.tokens import client_token
from netmon.client import Client
from netmon.importers.sweeps import sweep_report
from netmon.model.health import Coverage
from netmon.model.probe import ReportReply
from netmon.model.report import Report, SwitchPort, Unread
from netmon_agent.sources.sysfs import read_text

_TIMEOUT_SECONDS = 60.0


class _Health(Struct):
    coverage: Coverage


class Uploader:
    def __init__(self, url: str, node: str, interval_seconds: float | None) -> None:
        self._client = Client(url, "sweeper", _TIMEOUT_SECONDS)
        self._reader = Client(url, "reader" if client_token("reader", os.environ) else "sweeper")
        self.node, self.boot_id = node, read_text(Path("/proc/sys/kernel/random/boot_id")) or "unknown"
        self.interval_seconds = interval_seconds

    def close(self) -> None:
        with self._client, self._reader:
            pass

    def coverage(self) -> Coverage | None:
        """Returns what the collector holds, or None if it does not say, as when it needs a reader token."""
        try:
            return self._reader.call("GET", "/health/fabric", _Health, also_ok=(503,)).coverage
        except CollectorError:
            return None

    def put(self, path: str, text: str) -> None:
        self._client.call("PUT", path, dict[str, Any], gzip.compress(text.encode(), compresslevel=1))

    def report(self, ports: list[SwitchPort], unread: list[Unread], wall_time: float, monotonic_seconds: float) -> None:
        report = sweep_report(self.node, self.boot_id, wall_time, ports, unread)
        report.monotonic_seconds, report.age_seconds = monotonic_seconds, max(time.monotonic() - monotonic_seconds, 0.0)
        self.send(report)

    def send(self, report: Report) -> None:
        report.interval_seconds = self.interval_seconds
        for refusal in self._client.call("POST", "/api/v1/reports", ReportReply, report).refused:
            raise CollectorError(f"the collector refused a report: {refusal.reason}")
