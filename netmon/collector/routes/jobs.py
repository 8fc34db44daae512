"""The job document."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from netmon.base import hostlists
from netmon.base.errors import InputError
from netmon.collector import why as answers
from netmon.collector.bodies import json_response
from netmon.collector.routes import collector_for

router = APIRouter(prefix="/api/v1")
_Time = Annotated[float | None, Query(ge=0, le=1e11)]


@router.get("/why")
async def why(
    request: Request,
    job: Annotated[str | None, Query(min_length=1, max_length=255)] = None,
    nodes: str | None = None,
    since: _Time = None,
    until: _Time = None,
) -> Response:
    """Says why a job is or was slow or hung. Give either `job` or `nodes`. An unknown job has the state `unknown`."""
    collector, names = collector_for(request, "reader"), [] if nodes is None else hostlists.expand(nodes)
    if (job is None) == (not names):
        raise InputError("give either job or nodes")
    if since is not None and until is not None and until < since:
        raise InputError("until is before since")
    return json_response(await answers.why(collector, job, names, since, until))
