"""Maintenance: silences, forgetting, and taking a recording."""

from __future__ import annotations

import asyncio
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import StreamingResponse

from netmon.collector.bodies import json_response, read_json, streamed
from netmon.collector.routes import collector_for
from netmon.collector.snapshot import snapshot_pieces
from netmon.model.silence import SilenceRequest
from netmon.storage import kept_archive

router = APIRouter(prefix="/api/v1")
_FLUSH_SECONDS = 30.0  # The client waits for 60 s.


@router.post("/silences", status_code=201)
async def add_silence(request: Request) -> Response:
    """Sets a silence."""
    collector = collector_for(request, "operator")
    wanted = await read_json(request, SilenceRequest)
    await collector.apply_reports()  # A node that has just reported is not an unknown name.
    return json_response(await collector.silences.add(wanted), 201)


@router.get("/silences")
async def list_silences(request: Request) -> Response:
    """Lists the silences that are in force."""
    collector = collector_for(request, "reader")
    return json_response(collector.engine.silences_at(collector.clock()))


@router.delete("/silences/{silence_id}")
async def end_silence(request: Request, silence_id: str) -> Response:
    """Ends a silence."""
    if not await collector_for(request, "operator").silences.end(silence_id):
        raise HTTPException(404, "there is no such silence")
    return json_response({"ended": silence_id})


@router.delete("/roster")
async def forget(request: Request, name: str) -> Response:
    """Drops a node, a sweeper, a switch or a fabric, and what was learnt of it."""
    if not await collector_for(request, "operator").forget(name):
        raise HTTPException(404, f"no node, switch or fabric is called {name}")
    return json_response({"forgotten": name})


@router.get("/recording")
async def recording(request: Request) -> Response:
    """Returns the state that `netmon record` saves first."""
    collector = collector_for(request, "reader")
    return streamed(await snapshot_pieces(collector, collector.chores))


@router.get("/recording/reports")
async def recent_reports(request: Request, after: Annotated[int, Query(ge=0, le=1 << 62)] = 0) -> Response:
    """Returns the next page of recent reports, for `netmon record`."""
    return json_response(collector_for(request, "reader").recent.page(after))


@router.get("/recording/kept")
async def kept_recording(request: Request, finding: str) -> Response:
    """Returns the recording that was kept for a finding's `id` or an episode's `recording`, or else 404."""
    collector = collector_for(request, "reader")
    await collector.health()
    await collector.recorder.flush(_FLUSH_SECONDS)
    kept = collector.recorder.kept
    found = kept.find(finding)
    index = kept.indexes.get(found.recording) if found else None
    is_there = found is not None and await asyncio.to_thread((kept.folder / found.recording).is_dir)
    if not (found and index and is_there):
        raise HTTPException(404, f"no recording is kept for {finding[:200]}: netmon history --recorded lists them")
    pieces = kept_archive.pack(kept.folder / found.recording, index.reports_bytes, found)
    return StreamingResponse(pieces, media_type="application/x-tar")
