"""The HTTP routes, a file for each side: what comes in, what is read, and probes."""

from __future__ import annotations

from fastapi import Request

from netmon.collector.access import Access
from netmon.collector.service import Collector
from netmon.model.tokens import TokenRole


def access_of(request: Request) -> Access:
    access: Access = request.app.state.access
    return access


def collector_for(request: Request, *any_of: TokenRole) -> Collector:
    """The only way to the collector, so that no route can forget to name its role."""
    access_of(request).require(request, *any_of)
    collector: Collector = request.app.state.collector
    return collector
