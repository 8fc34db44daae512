"""Starting probes, following them, and the nodes' side of them."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response

from netmon.collector.bodies import MAX_JSON_BYTES, MAX_REQUEST_BYTES, json_response, read_body, read_json, streamed
from netmon.collector.dispatch import NodesBusyError
from netmon.collector.probes import RawUpdate
from netmon.collector.routes import admit, collector_for
from netmon.model.probe import ProbeRequest, WorkReply

router = APIRouter(prefix="/api/v1")


def _status(body: bytes | None, status_code: int = 200) -> Response:
    if body is None:
        raise HTTPException(404, "there is no such probe")
    return Response(body, status_code, media_type="application/json")


@router.post("/probes", status_code=201)
async def start_probe(request: Request) -> Response:
    """Starts a probe. It answers 409 if one of the nodes is in another."""
    collector = collector_for(request, "operator")
    try:
        wanted = await read_json(request, ProbeRequest)
        await collector.apply_reports()
        return json_response(await collector.probes.start(wanted), 201)
    except NodesBusyError as error:
        raise HTTPException(409, str(error)) from None


@router.get("/probes")
async def list_probes(request: Request, limit: Annotated[int, Query(ge=1, le=200)] = 20) -> Response:
    """Lists the probes, newest first."""
    bodies = await collector_for(request, "reader").probes.statuses(limit)
    return streamed([b"[", *[piece for body in bodies for piece in (b",", body)][1:], b"]\n"])


@router.get("/probes/{probe_id}")
async def get_probe(request: Request, probe_id: str) -> Response:
    """Returns a probe's progress, and its result once it is done."""
    return _status(await collector_for(request, "reader").probes.status(probe_id))


@router.delete("/probes/{probe_id}")
async def cancel_probe(request: Request, probe_id: str) -> Response:
    """Cancels a probe."""
    collector = collector_for(request, "operator")
    collector.probes.dispatch.cancel(probe_id, "it was cancelled", collector.clock())
    return _status(await collector.probes.status(probe_id))


@router.post("/probes/{probe_id}/updates")
async def update_probe(request: Request, probe_id: str) -> Response:
    """Takes an agent's progress in a probe. Only netmon's own agents call it."""
    collector, caller = admit(request, "agent")
    update = await read_json(request, RawUpdate, MAX_JSON_BYTES)
    if objection := caller.objection_to(update.node):
        raise HTTPException(403, objection)
    return json_response(WorkReply(work=await collector.probes.update(probe_id, update)))


@router.post("/runs", status_code=201)
async def push_runs(request: Request) -> Response:
    """Stores a result that was made elsewhere, as by `netmon explain`. An unknown verdict or kind is refused."""
    collector = collector_for(request, "operator")
    return _status(await collector.probes.push(await read_body(request, MAX_REQUEST_BYTES)), 201)
