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
from netmon.model.health import Coverage
from netmon.model.probe import ReportReply
from netmon.model.report import Report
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

    def report(self, report: Report, monotonic_seconds: float) -> list[str]:
        """Sends a part of a sweep that began at that time. Returns those of its adapters that agents read."""
        report.monotonic_seconds, report.age_seconds = monotonic_seconds, max(time.monotonic() - monotonic_seconds, 0.0)
        if self.interval_seconds:  # A slow sweep must not be stale when it arrives.
            self.interval_seconds = min(max(self.interval_seconds, report.age_seconds), 86400)
        return self._post(report).adapters_with_agents or []

    def send(self, report: Report) -> None:
        self._post(report)

    def _post(self, report: Report) -> ReportReply:
        report.interval_seconds, report.fabric = self.interval_seconds, self._fabric
        reply = self._client.call("POST", "/api/v1/reports", ReportReply, report)
        for refusal in reply.refused:
            raise CollectorError(f"the collector refused a report: {refusal.reason}")
        return reply
