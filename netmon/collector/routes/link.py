"""The link document."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from netmon.collector.bodies import json_response
from netmon.collector.routes import collector_for
from netmon.engine.link_document import link_document
from netmon.model.history import HistoryFilter

router = APIRouter(prefix="/api/v1")
_MAX_EPISODES = 50


@router.get("/link")
async def link(request: Request, name: Annotated[str, Query(min_length=1, max_length=1000)]) -> Response:
    """Describes one cable, named by either end. A name that fits no port, or several, is refused."""
    collector = collector_for(request, "reader")
    await collector.update_history()
    document = link_document(collector.engine, name, collector.clock())
    # A switch's GUID and a node's name outlast a new name for the switch and a new adapter for the node.
    side = next((side for side in document.ends if side.switch), document.ends[0])
    wanted = HistoryFilter(link=f"{side.guid}/{side.port}" if side.switch else side.name)
    document.history = await collector.saver.find(wanted, _MAX_EPISODES)
    return json_response(document)
