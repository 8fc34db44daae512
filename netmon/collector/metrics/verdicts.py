"""The series of the cluster as a whole: its status, findings and probes, and the collector's own state."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import get_args

from msgspec.structs import asdict
from prometheus_client import Metric, ProcessCollector

from netmon import __version__
from netmon.base.hostlists import brief
from netmon.collector.metrics.lines import Encoder, Rows, family, label_bytes
from netmon.collector.metrics.table import METRICS
from netmon.collector.probe_view import ProbeView
from netmon.collector.service import Collector
from netmon.model.health import Finding, Health, Severity, Status
from netmon.model.scaling import VERDICTS

_PROCESS = ProcessCollector(registry=None)
_MAX_NAME_CHARS, _MAX_TEXT_CHARS = 256, 1024
_NAMED_JOBS = 10


class _Few(dict[str, Metric]):
    """Metrics with few series, which prometheus_client writes."""

    def add(self, name: str, value: float | None, *label_values: object) -> None:
        if value is not None:
            labels = dict(zip(METRICS[name].labels, map(str, label_values), strict=True))
            self.setdefault(name, family(name)).add_sample(name, labels, value)


def verdict_lines(
    collector: Collector, health: Health, is_compact: bool, asked_url: str, encoder: Encoder
) -> Iterator[bytes]:
    few, findings = _Few(), Rows()
    few.add("netmon_build_info", 1, __version__)
    urls = (collector.settings.console_url or asked_url, collector.settings.grafana_url)
    few.add("netmon_site_info", 1, *(url.rstrip("/") for url in urls))
    few.add("netmon_simulated", health.simulated)
    few.add("netmon_metrics_compact", is_compact)
    for status in get_args(Status):
        few.add("netmon_fabric_status", status == health.status, status)
        for fabric in health.fabrics or ():
            few.add("netmon_named_fabric_status", status == fabric.status, fabric.name, status)
    for what, count in asdict(health.coverage).items():
        few.add("netmon_coverage", count, what)
    for sentence in dict.fromkeys(health.blind_spots):
        few.add("netmon_blind_spot_info", 1, _bounded(sentence, _MAX_TEXT_CHARS))
    for severity in get_args(Severity):
        few.add("netmon_findings", sum(finding.severity == severity for finding in health.findings), severity)
    for verdict in VERDICTS:
        few.add("netmon_probes_total", collector.probes.counts[verdict], verdict)
    if collector.probes.latest:
        _add_probe(few, collector.probes.latest)
    for outcome, count in collector.report_counts.items():
        few.add("netmon_reports_total", count, outcome)
    few.add(
        "netmon_assessment_duration_seconds", round(collector.conclusion_seconds + collector.tracer.took_seconds, 6)
    )
    few.add("netmon_store_up", collector.saver.error is None)
    for worker in collector.workers:
        few.add("netmon_worker_up", not worker.is_down, worker.purpose)
    yield encoder.families([*few.values(), *_PROCESS.collect()])
    for finding in health.findings:  # After a large outage there can be thousands.
        _add_finding(findings, finding, collector.engine.ledger.as_opened(finding))
    yield from findings.lines(encoder)


def _add_finding(rows: Rows, finding: Finding, opened: Finding) -> None:
    """The labels are those of its opening, since figures that move would make a new series at every scrape."""
    link = opened.links[0] if opened.links and not opened.switches else None  # No one cable stands for a switch.
    place = (link.label, link.from_ or link.to or "") if link else ("", "")
    names = (finding.kind, *place, brief(opened.nodes), brief(opened.switches or (), plural="switches"))
    own_id = id_label(finding)
    kind, label, port_name, nodes, switches = (_bounded(name, _MAX_NAME_CHARS) for name in names)
    texts = (_bounded(text, _MAX_TEXT_CHARS) for text in (opened.summary, opened.next_step))
    values = (own_id, kind, finding.severity, label, port_name, nodes, *texts)
    labels = dict(zip(METRICS["netmon_finding_info"].labels, values, strict=True))
    labels |= {"switches": switches} if switches else {}  # Other findings keep the labels that were released.
    fabric = _bounded(finding.fabric or "", _MAX_NAME_CHARS)
    rows.add_all(label_bytes(labels, labels.values(), fabric), {"netmon_finding_info": 1})
    rows.add("netmon_finding_start_timestamp_seconds", round(finding.since, 3), own_id)
    rows.add("netmon_finding_last_seen_timestamp_seconds", round(finding.seen_until, 3), own_id)
    rows.add("netmon_finding_affected_nodes", len(finding.affected), own_id)
    # Jobs come and go, so they have a series of their own. Those that the fault has ended since it opened still count.
    if jobs := list(dict.fromkeys([*finding.jobs, *opened.jobs])):
        rest = f" and {len(jobs) - _NAMED_JOBS} more" if len(jobs) > _NAMED_JOBS else ""
        rows.add("netmon_finding_jobs_info", 1, own_id, _bounded(", ".join(jobs[:_NAMED_JOBS]), _MAX_TEXT_CHARS) + rest)
    # A probe's finding stands for a day, and says nothing of what is congested now.
    if link and finding.is_serious and not finding.is_from_probe:
        lost = _bytes_per_s(finding.facts.lost_gbytes_per_s)
        rows.add("netmon_congested_link_lost_bytes_per_second", lost, own_id, kind, label, port_name)


def id_label(finding: Finding) -> str:
    return _bounded(finding.id, _MAX_NAME_CHARS)


def _bounded(text: str, max_chars: int) -> str:
    """Cuts a long label short. It then ends in a checksum, so that two findings never become one series."""
    if len(text) <= max_chars:
        return text
    ending = f"... {zlib.crc32(text.encode()):08x}"
    return text[: max_chars - len(ending)] + ending


def _bytes_per_s(gbytes_per_s: float | None) -> float | None:
    return None if gbytes_per_s is None else round(gbytes_per_s * 1e9, 0)


def _add_probe(few: _Few, view: ProbeView) -> None:
    for verdict in VERDICTS:
        few.add("netmon_probe_verdict", verdict == view.verdict, verdict)
    few.add("netmon_probe_timestamp_seconds", view.ended_at)
    for step in view.steps:
        labels = (step.tool, step.phase, step.nodes)
        few.add("netmon_probe_wire_bytes_per_second", _bytes_per_s(step.wire_gbytes_per_s), *labels)
        few.add("netmon_probe_reported_bytes_per_second", _bytes_per_s(step.reported_gbytes_per_s), *labels)
        healthy = _bytes_per_s(step.healthy_gbytes_per_s)
        few.add("netmon_probe_healthy_wire_bytes_per_second", healthy, *labels, step.basis)
    for flag in view.flags:
        few.add("netmon_probe_flagged_link_info", 1, flag.nodes, flag.kind, flag.link, flag.port_name)
    for a, row in view.matrix.items():
        for b, gbytes_per_s in row.items():
            few.add("netmon_probe_pair_bytes_per_second", _bytes_per_s(gbytes_per_s), a, b)
