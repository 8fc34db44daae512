"""The command `netmon record`."""

from __future__ import annotations

import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from netmon.base.errors import CollectorError, InputError
from netmon.base.times import iso_text
from netmon.base.units import count_text
from netmon.cli import prometheus
from netmon.model.report import Report
from netmon.terminal import common, options

if TYPE_CHECKING:
    from netmon.client import Client
    from netmon.importers.prometheus.importer import Source

_USUAL_SECONDS = 1200.0
_LISTED_GAPS = 10


@click.command()
@click.argument("folder", type=options.PATH, metavar="DIR", help="A new folder.")
@click.option(
    "--follow",
    "follow_seconds",
    type=options.Number(float, 0),
    default=0,
    metavar="SECONDS",
    help="Keep recording for this long, or until Ctrl-C.",
)
@click.option(
    "--finding",
    metavar="ID",
    help="Save what the collector kept around this finding: its id, or its recording in `netmon history`.",
)
@prometheus.source_options("--prometheus", "Save other exporters' series from this server instead.")
@options.since
@options.until
@options.collector
def record(
    folder: Path,
    follow_seconds: float,
    collector: str,
    finding: str | None = None,
    source: Source | None = None,
    since: float | None = None,
    until: float | None = None,
) -> None:
    """Save the collector's last 20 minutes. `netmon replay` then gives the same answer elsewhere."""
    from netmon.client import Client
    from netmon.storage import recording

    if (folder / recording.REPORTS).exists():  # say so now, not after --follow
        raise InputError(f"{folder} holds a recording already: record into a new folder")
    if source:
        if follow_seconds or finding is not None:
            raise InputError("--prometheus goes with --since and --until, and not with --follow or --finding")
        _save_imported(folder, source, *prometheus.period(since, until, time.time(), _USUAL_SECONDS))
        return
    if (since, until) != (None, None):
        raise InputError("--since and --until go only with --prometheus: the collector keeps just its last 20 minutes")
    if finding is not None:
        if follow_seconds:
            raise InputError("give --finding or --follow, not both")
        _save_kept(folder, finding, collector)
        return
    reports: list[tuple[float, bytes]] = []
    with Client(collector, "reader", timeout_seconds=60) as client:
        try:
            reports.extend(_fetch_reports(client, follow_seconds))
        except KeyboardInterrupt:
            if not (follow_seconds and reports):
                raise
        reports.sort()
        snapshot = client.call("GET", "/api/v1/recording", recording.Snapshot)
    if not reports:
        raise InputError("the collector has had no report in the last 20 minutes")
    with recording.RecordingWriter(folder) as writer:
        for _, body in reports:
            writer.add(msgspec.json.decode(body, type=Report))
        writer.put_snapshot(snapshot)
    seconds = reports[-1][0] - reports[0][0]
    common.note(f"saved {count_text(len(reports), 'report')} over {seconds:.0f} s in {folder}")
    if seconds < snapshot.thresholds.load_window_seconds:
        common.note("that is shorter than the load window, so congestion may not show: --follow 60 records more")


def _save_imported(folder: Path, source: Source, since: float, until: float) -> None:
    from netmon.storage import recording

    importer, count, gaps = prometheus.importer_for(source), 0, []
    reports = prometheus.read_period(importer, since, until)
    first, last_at, due_at = next(reports), since, since  # A server that has nothing leaves no folder behind.
    due_at += 3 * (first.interval_seconds or 0.0)
    with recording.RecordingWriter(folder) as writer:
        try:
            for count, report in enumerate(chain([first], reports), 1):  # noqa: B007
                writer.add(report)
                gaps += [(last_at, report.time)] * (report.time > due_at)
                last_at, due_at = report.time, max(due_at, report.time + 3 * (report.interval_seconds or 0.0))
        except BaseException:
            (folder / recording.REPORTS).unlink()  # A part of the period would pass for all of it.
            raise
        writer.put_topologies(importer.cabling.texts)
    for line in importer.lacks():
        common.note(line)
    for start, end in (gaps + [(last_at, until)] * (until > due_at))[:_LISTED_GAPS]:
        common.note(f"Prometheus has no sample from {iso_text(start)} to {iso_text(end)}.")
    common.note(f"saved {count_text(count, 'report')} over {last_at - first.time:.0f} s in {folder}")


def _save_kept(folder: Path, finding: str, collector: str) -> None:
    from netmon.client import Client
    from netmon.storage.kept_archive import AFTER, unpack

    with Client(collector, "reader", timeout_seconds=60) as client:
        try:
            archive = client.call("GET", "/api/v1/recording/kept", bytes, params={"finding": finding})
        except CollectorError as error:
            if error.status_code == 404 and str(error).endswith("Not Found"):
                raise CollectorError("this collector is too old to keep recordings: upgrade it") from None
            raise
    saved = unpack(archive, folder)
    common.note(f"saved {count_text(saved.report_count, 'report')} over {saved.seconds:.0f} s in {folder}")
    common.note(f"netmon replay {folder} ends at the worst moment of {saved.finding.id}")
    if saved.has_later_reports:
        common.note(f"netmon replay {folder} {folder / AFTER} goes on to the last report")


def _fetch_reports(client: Client, follow_seconds: float) -> Iterator[tuple[float, bytes]]:
    from netmon.storage.recording import RecentReport, on_collector_clock

    after, until = 0, time.monotonic() + follow_seconds
    while True:
        page = client.call("GET", "/api/v1/recording/reports", list[RecentReport], params={"after": str(after)})
        for entry in page:
            report = msgspec.json.decode(on_collector_clock(entry.report, entry.seen_at), type=Report)
            after = entry.number
            yield report.time, msgspec.json.encode(report)
        caught_up = sum(len(entry.report) for entry in page) < 1 << 22
        if caught_up and time.monotonic() >= until:
            return
        time.sleep(0.5 if caught_up else 0)
