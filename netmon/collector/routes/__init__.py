"""The HTTP routes, a file for each side: what comes in, what is read, and probes."""

from __future__ import annotations

from typing import Annotated

from fastapi import Query, Request

from netmon.base.tokens import TokenRole
from netmon.collector.access import Access, Caller
from netmon.collector.service import Collector
from netmon.model.report import FABRIC_NAME_PATTERN

FabricQuery = Annotated[str | None, Query(pattern=FABRIC_NAME_PATTERN)]


def admit(request: Request, *any_of: TokenRole) -> tuple[Collector, Caller]:
    """Returns the collector and the caller. It is the only way to them, so no route can forget to name its role."""
    state = request.app.state
    access: Access = state.access
    return state.collector, access.require(request, *any_of)


def collector_for(request: Request, *any_of: TokenRole) -> Collector:
    return admit(request, *any_of)[0]
