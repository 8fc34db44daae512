"""Sends UFM's switch counters to the collector, for a site where netmon may not query the switches itself."""

from __future__ import annotations

from netmon.importers.sweeps import Outcome
from netmon.importers.ufm import UfmImporter
from netmon_agent.switches.uploader import Uploader

PACE_SECONDS = 30.0


class UfmSweeper:
    def __init__(self, url: str, uploader: Uploader) -> None:
        self._importer = UfmImporter(url, uploader.node, uploader.boot_id)
        self._uploader = uploader

    def sweep(self) -> Outcome:
        return self._importer.poll(self._uploader.send)
