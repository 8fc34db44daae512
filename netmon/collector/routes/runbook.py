"""The runbook. It holds no data and needs no token, so that the link in an alert opens in any browser."""

from __future__ import annotations

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from netmon.collector.runbook import page

router = APIRouter(include_in_schema=False)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


@router.get("/runbook")
async def runbook() -> HTMLResponse:
    return HTMLResponse(page(), headers=_HEADERS)
