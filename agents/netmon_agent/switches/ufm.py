"""Sends UFM's switch counters to the collector, for a site where netmon may not query the switches itself."""

from __future__ import annotations

from collections.abc import Sequence

from netmon.importers.sweeps import Outcome
from netmon.importers.ufm import PRIMARY_SECONDS, UfmImporter
from netmon.model.report import Report
from netmon_agent.switches.uploader import Uploader

PACE_SECONDS = PRIMARY_SECONDS


class UfmSweeper:
    def __init__(self, urls: Sequence[str], uploader: Uploader) -> None:
        self._importer = UfmImporter(urls, uploader.node, uploader.boot_id)
        self._uploader = uploader

    def sweep(self) -> Outcome:
        return self._importer.poll(self._send)

    def _send(self, report: Report) -> None:
        # The collector would call a slow endpoint's ports stale between two of its samples.
        self._uploader.interval_seconds = max(self._uploader.interval_seconds or 0.0, self._importer.pace_seconds)
        self._uploader.send(report)
