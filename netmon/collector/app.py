"""The FastAPI application."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator

from fastapi import FastAPI, Request, Response

from netmon import __version__
from netmon.collector.access import Access
from netmon.collector.bodies import json_response
from netmon.collector.routes import intake, operator, probes, reading
from netmon.collector.service import Collector
from netmon.model.errors import InputError

log = logging.getLogger(__name__)
_TICK_SECONDS = 1.0


async def _keep_ticking(collector: Collector) -> None:
    while True:
        try:
            collector.tick()
        except Exception:
            log.exception("a round of diagnosis failed, which is a bug")
        await asyncio.sleep(_TICK_SECONDS)


async def _bad_input(_: Request, error: Exception) -> Response:
    return json_response({"detail": str(error)}, 422)


def create_app(collector: Collector, access: Access) -> FastAPI:
    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        ticking = asyncio.create_task(_keep_ticking(collector))
        yield
        ticking.cancel()
        collector.stop()

    # FastAPI's documentation pages load their scripts from a CDN.
    app = FastAPI(title="netmon", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None)
    app.state.collector, app.state.access = collector, access
    app.add_exception_handler(InputError, _bad_input)
    for routes in (intake, reading, probes, operator):
        app.include_router(routes.router)
    return app
