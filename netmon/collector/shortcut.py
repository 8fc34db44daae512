"""Takes reports past FastAPI's middleware and routing, which would add a third to the cost of each."""

from __future__ import annotations

from fastapi import FastAPI, HTTPException, Request
from starlette.types import Receive, Scope, Send

from netmon.base.errors import InputError
from netmon.collector.bodies import json_response, refusal
from netmon.collector.routes.intake import post_reports


class ReportShortcut:
    def __init__(self, api: FastAPI) -> None:
        self._api = api

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] != "/api/v1/reports" or scope["method"] != "POST":
            await self._api(scope, receive, send)
            return
        scope["app"] = self._api
        try:
            response = await post_reports(Request(scope, receive))
        except HTTPException as error:
            response = json_response({"detail": error.detail}, error.status_code)
            response.headers.update(error.headers or {})
        except InputError as error:
            response = refusal(error)
        await response(scope, receive, send)
