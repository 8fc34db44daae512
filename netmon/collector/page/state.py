"""Builds the one document that the status page polls. It is no public API, and may change with the page."""

from __future__ import annotations

from typing import Any

from netmon.base.hostlists import brief
from netmon.collector.service import Collector
from netmon.model.health import Finding

_MAX_FINDINGS, _MAX_EPISODES = 50, 30
_HISTORY_SECONDS = 7 * 86400.0
_STILL_SEEN_SECONDS = 60.0


def _told(finding: Finding) -> dict[str, Any]:
    """Returns a finding without its evidence and its lists of nodes, which are most of its bytes."""
    fields = {name: getattr(finding, name) for name in ("kind", "severity", "since", "summary", "next_step")}
    about = {"nodes": brief(finding.nodes), "affected": brief(finding.affected), "jobs": finding.jobs[:10]}
    link = finding.links[0].label if finding.links and not finding.switches else ""
    more = f" and {len(finding.links) - 1} more" if link and len(finding.links) > 1 else ""
    return {**fields, **about, "link": link + more, "switches": brief(finding.switches or (), plural="switches")}


def _last_seen(finding: Finding, now: float) -> float | None:
    """Returns None for a finding that is still being seen, since a moving time would redraw the list at each poll."""
    return finding.seen_until if now - finding.seen_until > _STILL_SEEN_SECONDS else None


def _probe(collector: Collector) -> dict[str, Any] | None:
    view, ratio = collector.probes.latest, collector.settings.thresholds.collapse_ratio
    if view is None:
        return None
    return {
        "verdict": view.verdict,
        "summary": view.summary,
        "ended_at": view.ended_at,
        "collapse_ratio": ratio,
        "view": view,
    }


async def state_of(collector: Collector) -> dict[str, Any]:
    health, now = await collector.health(), collector.clock()
    episodes = await collector.saver.history(now - _HISTORY_SECONDS, _MAX_EPISODES)
    return {
        "now": now,
        "as_of": health.as_of,
        "status": health.status,
        "summary": health.summary,
        "simulated": health.simulated,
        "coverage": health.coverage,
        "blind_spots": health.blind_spots,
        "findings": [{**_told(f), "last_seen": _last_seen(f, now)} for f in health.findings[:_MAX_FINDINGS]],
        "serious_findings": sum(finding.severity != "info" for finding in health.findings),
        "more_findings": max(len(health.findings) - _MAX_FINDINGS, 0),
        "history": [{**_told(episode.finding), "until": episode.until} for episode in episodes],
        "probe": _probe(collector),
    }
