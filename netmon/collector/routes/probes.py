"""Starting probes, following them, and the nodes' side of them."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response

from netmon.collector.bodies import MAX_JSON_BYTES, json_response, read_json
from netmon.collector.bounds import check_result
from netmon.collector.dispatch import NodesBusyError
from netmon.collector.routes import admit, collector_for
from netmon.collector.service import Collector
from netmon.model.probe import ProbeRequest, WorkReply, WorkUpdate
from netmon.model.scaling import Scaling

router = APIRouter(prefix="/api/v1")


def _status(collector: Collector, probe_id: str) -> Response:
    status = collector.probe(probe_id)
    if status is None:
        raise HTTPException(404, "there is no such probe")
    return json_response(status)


@router.post("/probes", status_code=201)
async def start_probe(request: Request) -> Response:
    collector = collector_for(request, "operator")
    try:
        return json_response(collector.start_probe(await read_json(request, ProbeRequest)), 201)
    except NodesBusyError as error:
        raise HTTPException(409, str(error)) from None


@router.get("/probes")
async def list_probes(request: Request, limit: Annotated[int, Query(ge=1, le=200)] = 20) -> Response:
    """Newest first."""
    return json_response(collector_for(request, "reader").probes(limit))


@router.get("/probes/{probe_id}")
async def get_probe(request: Request, probe_id: str) -> Response:
    return _status(collector_for(request, "reader"), probe_id)


@router.delete("/probes/{probe_id}")
async def cancel_probe(request: Request, probe_id: str) -> Response:
    collector = collector_for(request, "operator")
    collector.dispatch.cancel(probe_id, "it was cancelled", collector.clock())
    return _status(collector, probe_id)


@router.post("/probes/{probe_id}/updates")
async def update_probe(request: Request, probe_id: str) -> Response:
    """For netmon's own agents."""
    collector, caller = admit(request, "agent")
    update = await read_json(request, WorkUpdate, MAX_JSON_BYTES)
    if objection := caller.objection_to(update.node):
        raise HTTPException(403, objection)
    return json_response(WorkReply(work=collector.dispatch.update(probe_id, update, collector.clock())))


@router.post("/runs", status_code=201)
async def push_runs(request: Request) -> Response:
    """Stores a scaling document that was made elsewhere, as by `netmon explain`."""
    collector = collector_for(request, "operator")
    result = await read_json(request, Scaling)
    check_result(result)
    return json_response(collector.push_result(result), 201)
