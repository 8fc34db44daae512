"""Answers a large cluster's most frequent requests without FastAPI. All that is unusual is left to the routes."""

from __future__ import annotations

from functools import partial
from http import HTTPStatus

import msgspec
from starlette.types import Scope

from netmon.base.errors import InputError
from netmon.collector.access import Access, Caller
from netmon.collector.connection import ShortWay
from netmon.collector.first_release import USER_AGENT
from netmon.collector.rate_limit import RateLimit
from netmon.collector.routes.intake import REPORT_BYTES, SMALL_BYTES, decode_here, objection_to, with_detail
from netmon.collector.routes.reading import status_code_of
from netmon.collector.service import Collector
from netmon.model.health import Health
from netmon.model.probe import Refusal, ReportReply

_REPORT, _HEALTH = (b"POST", b"/api/v1/reports"), (b"GET", b"/health/fabric")


def _response(document: object, code: int = 200) -> bytes:
    status, body = f"{code} {HTTPStatus(code).phrase}".encode(), msgspec.json.encode(document) + b"\n"
    return b"HTTP/1.1 %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (status, len(body), body)


_ACCEPTED = _response(ReportReply(accepted=1))


class AtOnce:
    def __init__(self, collector: Collector, access: Access, limit: RateLimit) -> None:
        self._collector, self._access, self._limit = collector, access, limit
        self._told: tuple[Health | None, bytes] = None, b""

    def offer(self, method: bytes, url: bytes, scope: Scope) -> ShortWay | None:
        """Looks at a request before its body is read."""
        if (method, url) not in (_REPORT, _HEALTH) or self._collector.is_small:
            return None
        caller = self._access.identify(scope["headers"])
        if (method, url) == _HEALTH:
            is_allowed = "reader" in caller.roles and USER_AGENT not in scope["headers"]
            return (partial(self._tell_health, scope), 0) if is_allowed else None
        if "sweeper" in caller.roles:
            return partial(self._take_report, scope, caller), SMALL_BYTES
        return (partial(self._take_report, scope, caller), REPORT_BYTES) if "agent" in caller.roles else None

    def _take_report(self, scope: Scope, caller: Caller, body: bytes) -> bytes | None:
        """Takes what agents and sweepers nearly always send: one report, by itself or in an array."""
        collector = self._collector
        body = body[1:-1] if body[:1] + body[-1:] == b"[]" else body
        try:
            report, swept = decode_here(body)
        except InputError:
            return None
        if objection_to(report, caller) or not self._limit.admits(scope):
            return None
        try:
            collector.queue_report(report, body, swept)
        except InputError as error:  # The route must not try it again, or a wild report would confirm itself.
            collector.report_counts["refused"] += 1
            reply = ReportReply(refused=[Refusal(index=0, reason=str(error))])
            return _response(with_detail(reply), 422)
        if report.adapter_ports:
            return _response(collector.note_adapters_with_agents(report, ReportReply(accepted=1)))
        is_asked = report.node in collector.engine.state.jobs.roll_call_nodes
        if not ((is_asked or collector.probes.dispatch.has_work_for(report.node)) and report.is_from_host):
            return _ACCEPTED
        return _response(collector.reply_to([report.node], ReportReply(accepted=1)))

    def _tell_health(self, scope: Scope, _: bytes) -> bytes | None:
        health = self._collector.kept_health
        if health is None or not self._limit.admits(scope):
            return None
        if health is not self._told[0]:
            self._told = health, _response(health, status_code_of(health))
        return self._told[1]
