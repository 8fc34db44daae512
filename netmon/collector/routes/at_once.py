"""Answers a large cluster's most frequent requests without FastAPI. All that is unusual is left to the routes."""

from __future__ import annotations

import msgspec
from starlette.types import Scope

from netmon.base.errors import InputError
from netmon.collector.access import Access
from netmon.collector.bodies import decode
from netmon.collector.connection import Answer
from netmon.collector.first_release import USER_AGENT
from netmon.collector.rate_limit import RateLimit
from netmon.collector.routes.intake import objection_to
from netmon.collector.service import Collector
from netmon.model.probe import ReportReply
from netmon.model.report import Report


class AtOnce:
    def __init__(self, collector: Collector, access: Access, limit: RateLimit) -> None:
        self._collector, self._access, self._limit = collector, access, limit

    def answers(self) -> dict[tuple[bytes, bytes], Answer]:
        return {(b"POST", b"/api/v1/reports"): self._take_report, (b"GET", b"/health/fabric"): self._tell_health}

    def _take_report(self, scope: Scope, body: bytes) -> bytes | None:
        """Takes what agents nearly always send, an array of one good report."""
        collector, caller = self._collector, self._access.identify(scope["headers"])
        if body[:1] + body[-1:] != b"[]" or "agent" not in caller.roles:
            return None
        try:
            report = decode(part := body[1:-1], Report)
            if not report.is_from_host or objection_to(report, caller) or not self._limit.admits(scope):
                return None
            collector.queue_report(report, part)
        except InputError:
            return None
        work = collector.probes.dispatch.offer(report.node, collector.clock())
        return msgspec.json.encode(ReportReply(accepted=1, work=work)) + b"\n"

    def _tell_health(self, scope: Scope, _: bytes) -> bytes | None:
        health, headers = self._collector.kept_health, scope["headers"]
        if health is None or health.status not in ("healthy", "degraded") or USER_AGENT in headers:
            return None
        is_allowed = "reader" in self._access.identify(headers).roles and self._limit.admits(scope)
        return msgspec.json.encode(health) + b"\n" if is_allowed else None
