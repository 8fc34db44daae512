"""The documents of the console's map."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from netmon.collector.bodies import json_response
from netmon.collector.page.map.views import Maps, Wanted
from netmon.collector.routes import collector_for

router = APIRouter(include_in_schema=False)
_Name = Annotated[str | None, Query(max_length=2000)]


@router.get("/page/map")
async def page_map(
    request: Request,
    fabric: _Name = None,
    group: _Name = None,
    switch: _Name = None,
    node: _Name = None,
    finding: _Name = None,
) -> Response:
    collector = collector_for(request, "reader")
    maps: Maps = request.app.state.maps
    return json_response(await maps.draw(collector, Wanted(fabric, group, switch, node, finding)))
