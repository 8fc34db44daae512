"""Takes reports past FastAPI's routing and middleware, which take a tenth of the time under load."""

from __future__ import annotations

from fastapi import HTTPException, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from netmon.collector.bodies import json_response
from netmon.collector.routes.intake import post_reports


class ReportShortcut:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] != "/api/v1/reports" or scope["method"] != "POST":
            await self._app(scope, receive, send)
            return
        try:
            response = await post_reports(Request(scope, receive))
        except HTTPException as error:
            response = json_response({"detail": error.detail}, error.status_code)
            response.headers.update(error.headers or {})
        await response(scope, receive, send)
