"""The series of the fabric as a whole: its status, findings and probes, and the collector's own state."""

from __future__ import annotations

from typing import get_args

from msgspec.structs import asdict

from netmon import __version__
from netmon.base.hostlists import brief
from netmon.collector.metrics.page import Page
from netmon.collector.probe_view import view_of
from netmon.collector.service import Collector
from netmon.model.health import Finding, Severity, Status
from netmon.model.probe import ProbeStatus
from netmon.model.scaling import Verdict
from netmon.model.thresholds import Thresholds


def add_verdicts(page: Page, collector: Collector) -> None:
    health = collector.health()
    page.add("netmon_build_info", 1, __version__)
    page.add("netmon_simulated", health.simulated)
    for status in get_args(Status):
        page.add("netmon_fabric_status", status == health.status, status)
    for what, count in asdict(health.coverage).items():
        page.add("netmon_coverage", count, what)
    for severity in get_args(Severity):
        page.add("netmon_findings", sum(finding.severity == severity for finding in health.findings), severity)
    for finding in health.findings:
        _add_finding(page, finding, collector.monitor.ledger.as_opened(finding))
    for verdict in get_args(Verdict):
        page.add("netmon_probes_total", collector.probe_counts[verdict], verdict)
    if collector.monitor.probes.latest:
        _add_probe(page, collector.monitor.probes.latest, collector.monitor.limits)
    for outcome, count in collector.report_counts.items():
        page.add("netmon_reports_total", count, outcome)
    page.add("netmon_assessment_duration_seconds", round(collector.assessor.duration_seconds, 6))
    page.add("netmon_store_up", collector.store_error is None)


def _add_finding(page: Page, finding: Finding, opened: Finding) -> None:
    """The labels are those of its opening, since figures that move would make a new series at every scrape."""
    link = opened.links[0] if opened.links else None
    where = (link.label, link.from_ or link.to) if link else ("", "")
    wording = (brief(opened.nodes), opened.summary, opened.next_step)
    page.add("netmon_finding_info", 1, finding.id, finding.kind, finding.severity, *where, *wording)
    page.add("netmon_finding_start_timestamp_seconds", round(finding.since, 3), finding.id)
    page.add("netmon_finding_affected_nodes", len(finding.affected), finding.id)
    # A probe's finding stands for a day, and says nothing of what is congested now.
    if link and finding.severity != "info" and not finding.is_from_probe:
        lost = _bytes_per_s(finding.evidence.get("lost_gbytes_per_s"))
        page.add("netmon_congested_link_lost_bytes_per_second", lost, finding.id, finding.kind, *where)


def _bytes_per_s(gbytes_per_s: float | None) -> float | None:
    return None if gbytes_per_s is None else round(gbytes_per_s * 1e9, 0)


def _add_probe(page: Page, status: ProbeStatus, limits: Thresholds) -> None:
    result = status.result
    assert result is not None
    for verdict in get_args(Verdict):
        page.add("netmon_probe_verdict", verdict == result.verdict, verdict)
    page.add("netmon_probe_timestamp_seconds", status.ended_at)
    view = view_of(result, limits)
    for step in view.steps:
        labels = (step.tool, step.phase, step.nodes)
        page.add("netmon_probe_wire_bytes_per_second", _bytes_per_s(step.wire_gbytes_per_s), *labels)
        page.add("netmon_probe_reported_bytes_per_second", _bytes_per_s(step.reported_gbytes_per_s), *labels)
        healthy = _bytes_per_s(step.healthy_gbytes_per_s)
        page.add("netmon_probe_healthy_wire_bytes_per_second", healthy, *labels, step.basis)
    for flag in view.flags:
        page.add("netmon_probe_flagged_link_info", 1, flag.nodes, flag.kind, flag.link, flag.port_name)
    for a, row in view.matrix.items():
        for b, gbytes_per_s in row.items():
            page.add("netmon_probe_pair_bytes_per_second", _bytes_per_s(gbytes_per_s), a, b)
