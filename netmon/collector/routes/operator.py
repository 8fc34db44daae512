"""Maintenance: silences, forgetting, and taking a recording."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response

from netmon.collector.bodies import json_response, read_json
from netmon.collector.routes import collector_for
from netmon.formats.routes import format_routes
from netmon.model.silence import SilenceRequest
from netmon.state import roster
from netmon.storage.recording import Context, Snapshot

router = APIRouter(prefix="/api/v1")
_RECORDED_PROBES = 20


@router.post("/silences", status_code=201)
async def add_silence(request: Request) -> Response:
    collector = collector_for(request, "operator")
    return json_response(collector.add_silence(await read_json(request, SilenceRequest)), 201)


@router.get("/silences")
async def list_silences(request: Request) -> Response:
    collector = collector_for(request, "reader")
    return json_response(collector.monitor.silences_at(collector.clock()))


@router.delete("/silences/{silence_id}")
async def end_silence(request: Request, silence_id: str) -> Response:
    if not collector_for(request, "operator").end_silence(silence_id):
        raise HTTPException(404, "there is no such silence")
    return json_response({"ended": silence_id})


@router.delete("/roster")
async def forget(request: Request, name: str) -> Response:
    """Drops a node or a switch, and what was learnt of it."""
    if not collector_for(request, "operator").forget(name):
        raise HTTPException(404, f"no node or switch is called {name}")
    return json_response({"forgotten": name})


@router.get("/recording")
async def recording(request: Request) -> Response:
    """For `netmon record`."""
    collector = collector_for(request, "reader")
    collector.refresh()
    collector.save()
    monitor, fabric = collector.monitor, collector.monitor.fabric
    context = Context(
        nodes=[roster.remember(node) for node in fabric.nodes.values()],
        lost_cables=list(fabric.lost_ends.values()),
        findings=monitor.findings,
        silences=monitor.silences_at(collector.clock()),
    )
    return json_response(
        Snapshot(
            thresholds=monitor.limits,
            context=context,
            probes=collector.probes(_RECORDED_PROBES),
            topology=collector.topology_text,
            routes=format_routes(fabric.routes) if fabric.routes else None,
        )
    )


@router.get("/recording/reports")
async def recent_reports(request: Request, after: Annotated[int, Query(ge=0, le=1 << 62)] = 0) -> Response:
    """For `netmon record`: the next page of recent reports."""
    return json_response(collector_for(request, "reader").recent.page(after))
