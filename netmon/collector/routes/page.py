"""The console. Its files hold no data, so a browser may load them and then ask its user for the token.

What is under /page/ is no public API, and may change with the console.
"""

from __future__ import annotations

import math
from importlib.resources import files
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse, RedirectResponse

from netmon.base import hostlists
from netmon.base.errors import InputError
from netmon.base.times import LATEST_SECONDS
from netmon.collector.bodies import json_response
from netmon.collector.page import past, things
from netmon.collector.page.job import job_of
from netmon.collector.page.search import search
from netmon.collector.page.state import coverage_of, overview_of, state_of
from netmon.collector.routes import FabricQuery, admit, collector_for
from netmon.model.health import Severity

router = APIRouter(include_in_schema=False)
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_FILES = {file.name: file.read_bytes() for file in (files("netmon.collector.page") / "static").iterdir()}
# Plotly adds <style> elements. Scripts still come only from the collector.
_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; base-uri 'none'; form-action 'none'"
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_Name = Annotated[str, Query(min_length=1, max_length=2000)]
_Time = Annotated[float | None, Query(ge=0, le=LATEST_SECONDS)]
_Limit = Annotated[int, Query(ge=1, le=1000)]


def _file(name: str, status_code: int = 200) -> Response:
    return Response(_FILES[name], status_code, _HEADERS, _TYPES[name.rpartition(".")[2]])


@router.get("/")
async def status_page(request: Request) -> Response:
    try:
        collector_for(request, "reader")
    except HTTPException as refusal:  # a browser cannot send a token with the page itself
        response = _file("index.html", refusal.status_code)
        response.headers.update(refusal.headers or {})
        return response
    return _file("index.html")


@router.get("/docs")
async def api_reference() -> Response:
    return RedirectResponse("./#/api")


@router.get("/page/state")
async def page_state(request: Request) -> Response:
    collector, caller = admit(request, "reader")
    return json_response({**await state_of(collector), "is_operator": "operator" in caller.roles})


@router.get("/page/overview")
async def page_overview(request: Request, limit: _Limit = 20) -> Response:
    return json_response(await overview_of(collector_for(request, "reader"), limit))


@router.get("/page/coverage")
async def page_coverage(request: Request) -> Response:
    return json_response(await coverage_of(collector_for(request, "reader")))


@router.get("/page/search")
async def page_search(request: Request, name: _Name) -> Response:
    return json_response(await search(collector_for(request, "reader"), name))


@router.get("/page/node")
async def page_node(request: Request, name: _Name) -> Response:
    return json_response(await things.node_of(collector_for(request, "reader"), name))


@router.get("/page/switch")
async def page_switch(request: Request, name: _Name, fabric: FabricQuery = None) -> Response:
    return json_response(await things.switch_of(collector_for(request, "reader"), name, fabric))


@router.get("/page/port")
async def page_port(request: Request, name: _Name, fabric: FabricQuery = None) -> Response:
    return json_response(await things.link_of(collector_for(request, "reader"), name, fabric, is_cable=False))


@router.get("/page/cable")
async def page_cable(request: Request, name: _Name, fabric: FabricQuery = None) -> Response:
    return json_response(await things.link_of(collector_for(request, "reader"), name, fabric, is_cable=True))


@router.get("/page/job")
async def page_job(request: Request, name: _Name) -> Response:
    return json_response(await job_of(collector_for(request, "reader"), name))


@router.get("/page/finding")
async def page_finding(request: Request, name: _Name, since: _Time = None) -> Response:
    return json_response(await past.finding_of(collector_for(request, "reader"), name, since))


async def _wanted(
    since: _Time = None,
    until: _Time = None,
    about: past.About = "node",
    name: Annotated[str, Query(max_length=2000)] = "",
    fabric: FabricQuery = None,
    kind: str | None = None,
    severity: Severity = "info",
    show: past.Show = "all",
) -> past.Wanted:
    return past.Wanted(since or 0.0, math.inf if until is None else until, about, name, fabric, kind, severity, show)


@router.get("/page/history")
async def page_history(
    request: Request,
    wanted: Annotated[past.Wanted, Depends(_wanted)],
    limit: _Limit = 50,
    by: past.By | None = None,
    skip: Annotated[int, Query(ge=0, le=1_000_000)] = 0,
    after_since: _Time = None,
    after_id: str = "",
) -> Response:
    collector = collector_for(request, "reader")
    if wanted.until < wanted.since:
        raise InputError("the period ends before it begins")
    if by:
        return json_response(await past.groups_of(collector, wanted, by, limit, skip))
    after = None if after_since is None else (-after_since, after_id)
    return json_response(await past.history_of(collector, wanted, limit, after))


@router.get("/page/hostlist")
async def page_hostlist(request: Request, name: Annotated[str, Query(max_length=60_000)]) -> Response:
    collector_for(request, "reader")
    return json_response(hostlists.expand(name))


@router.get("/page/audit")
async def page_audit(request: Request, start: Literal["again", "if_old"] | None = None) -> Response:
    collector_for(request, "reader")
    return json_response(request.app.state.audits.document(start))


@router.get("/page/plotly.js")
async def plotting_library() -> Response:
    path = files("plotly") / "package_data" / "plotly.min.js"
    return FileResponse(str(path), headers={**_HEADERS, "Cache-Control": "max-age=86400"})


@router.get("/page/static/{name}")
async def page_file(name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404, "the page has no such file")
    return _file(name)
