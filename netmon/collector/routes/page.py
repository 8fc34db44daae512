"""The status page. Its files hold no data, so a browser may load them and then ask its user for the token."""

from __future__ import annotations

from importlib.resources import files

from fastapi import APIRouter, HTTPException, Request, Response

from netmon.collector.bodies import json_response
from netmon.collector.page.state import state_of
from netmon.collector.routes import collector_for

router = APIRouter(include_in_schema=False)
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_FILES = {file.name: file.read_bytes() for file in (files("netmon.collector.page") / "static").iterdir()}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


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


@router.get("/page/state")
async def page_state(request: Request) -> Response:
    return json_response(await state_of(collector_for(request, "reader")))


@router.get("/page/static/{name}")
async def page_file(name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404, "the page has no such file")
    return _file(name)
