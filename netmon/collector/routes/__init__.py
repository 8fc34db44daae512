"""The HTTP routes, a file for each side: what comes in, what is read, and probes."""

from __future__ import annotations

from fastapi import Request

from netmon.base.tokens import TokenRole
from netmon.collector.access import Access, Caller
from netmon.collector.service import Collector


def admit(request: Request, *any_of: TokenRole) -> tuple[Collector, Caller]:
    """The only way to the collector, so that no route can forget to name its role."""
    state = request.app.state
    access: Access = state.access
    return state.collector, access.require(request, *any_of)


def collector_for(request: Request, *any_of: TokenRole) -> Collector:
    return admit(request, *any_of)[0]
