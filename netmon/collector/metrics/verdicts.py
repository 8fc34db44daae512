"""The series of the fabric as a whole: its status, findings and probes, and the collector's own state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import get_args

from msgspec.structs import asdict

from netmon import __version__
from netmon.collector.metrics.page import Page
from netmon.collector.service import Collector
from netmon.model.health import Finding, Severity, Status
from netmon.model.hostlists import brief
from netmon.model.probe import ProbeStatus
from netmon.model.scaling import PairRate, Verdict

_MAX_PAIRS = 2016  # all pairs of 64 nodes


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
        _add_probe(page, collector.monitor.probes.latest)
    for outcome, count in collector.report_counts.items():
        page.add("netmon_reports_total", count, outcome)
    page.add("netmon_assessment_duration_seconds", round(collector.assess_seconds, 6))
    page.add("netmon_store_up", collector.store_error is None)


def _add_finding(page: Page, finding: Finding, opened: Finding) -> None:
    """The labels are those of its opening, since figures that move would make a new series at every scrape."""
    link = opened.links[0] if opened.links else None
    label = link.label if link else ""
    wording = (label, brief(opened.nodes), opened.summary, opened.next_step)
    page.add("netmon_finding_info", 1, finding.id, finding.kind, finding.severity, *wording)
    page.add("netmon_finding_start_timestamp_seconds", round(finding.since, 3), finding.id)
    page.add("netmon_finding_affected_nodes", len(finding.affected), finding.id)
    if link and finding.severity != "info" and "lost_gbytes_per_s" in finding.evidence:
        end = next((side for side in (link.from_end, link.to_end) if side and side.switch), None)
        where = (end.switch, end.port) if end else ("", "")
        lost = finding.evidence["lost_gbytes_per_s"] * 1e9
        page.add("netmon_congested_link_lost_bytes_per_second", lost, finding.id, finding.kind, label, *where)


def _bytes_per_s(gbytes_per_s: float | None) -> int | None:
    return None if gbytes_per_s is None else round(gbytes_per_s * 1e9)


def _add_probe(page: Page, status: ProbeStatus) -> None:
    result = status.result
    assert result is not None
    for verdict in get_args(Verdict):
        page.add("netmon_probe_verdict", verdict == result.verdict, verdict)
    page.add("netmon_probe_timestamp_seconds", status.ended_at)
    for labels, run in {(run.tool, run.phase, run.nodes): run for run in result.runs}.items():
        page.add("netmon_probe_wire_bytes_per_second", _bytes_per_s(run.wire_gbytes_per_s), *labels)
        page.add("netmon_probe_reported_bytes_per_second", _bytes_per_s(run.reported_gbytes_per_s), *labels)
    for (a, b), gbytes_per_s in _slowest_rails(result.pairs)[:_MAX_PAIRS]:
        page.add("netmon_probe_pair_bytes_per_second", _bytes_per_s(gbytes_per_s), a, b)


def _slowest_rails(pairs: Sequence[PairRate]) -> list[tuple[tuple[str, str], float]]:
    fastest_first = sorted(pairs, key=lambda pair: -pair.gbytes_per_s)
    return sorted({(pair.a, pair.b): pair.gbytes_per_s for pair in fastest_first}.items(), key=lambda item: item[1])
