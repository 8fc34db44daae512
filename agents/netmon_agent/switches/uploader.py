"""Sends a sweep's results to the collector."""

from __future__ import annotations

import logging
import os
import time
from pathlib import Path

from msgspec import Struct

from netmon.base.errors import CollectorError
from netmon.base.text import printable
from netmon.base.tokens import client_token
from netmon.client import Client
from netmon.importers.sweeps import sweep_report
from netmon.model.health import Coverage
from netmon.model.probe import ReportReply
from netmon.model.report import Report, SwitchPort, Unread
from netmon_agent.sources.sysfs import read_text

log = logging.getLogger(__name__)
_TIMEOUT_SECONDS = 60.0


class _Health(Struct):
    coverage: Coverage


class Uploader:
    def __init__(self, url: str, node: str, interval_seconds: float | None, fabric: str | None = None) -> None:
        self._client = Client(url, "sweeper", _TIMEOUT_SECONDS)
        self._reader = Client(url, "reader" if client_token("reader", os.environ) else "sweeper")
        self.node, self.boot_id = node, read_text(Path("/proc/sys/kernel/random/boot_id")) or "unknown"
        self.interval_seconds, self._fabric = interval_seconds, fabric
        self._filed_as: str | None = None  # The collector keeps this sweeper's topology under this name.

    def close(self) -> None:
        with self._client, self._reader:
            pass

    def coverage(self) -> Coverage | None:
        """Returns what the collector holds, or None if it does not say, as when it needs a reader token."""
        params = {"fabric": name} if (name := self._filed_as or self._fabric) else None
        try:
            return self._reader.call("GET", "/health/fabric", _Health, params=params, also_ok=(503,)).coverage
        except CollectorError as error:
            return Coverage() if error.status_code == 404 else None  # It does not know the fabric.

    def put(self, path: str, text: str) -> None:
        reply = self._client.put_text(path, text, self._fabric)
        self._filed_as = reply.get("fabric", self._filed_as)
        if remark := reply.get("remark"):
            log.warning("%s", printable(str(remark)))

    def report(self, ports: list[SwitchPort], unread: list[Unread], wall_time: float, monotonic_seconds: float) -> None:
        report = sweep_report(self.node, self.boot_id, wall_time, ports, unread)
        report.monotonic_seconds, report.age_seconds = monotonic_seconds, max(time.monotonic() - monotonic_seconds, 0.0)
        self.send(report)

    def send(self, report: Report) -> None:
        report.interval_seconds, report.fabric = self.interval_seconds, self._fabric
        for refusal in self._client.call("POST", "/api/v1/reports", ReportReply, report).refused:
            raise CollectorError(f"the collector refused a report: {refusal.reason}")
