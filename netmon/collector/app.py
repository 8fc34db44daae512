"""The FastAPI application."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import gc
import logging
import time
from collections.abc import AsyncIterator

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError

from netmon import __version__
from netmon.base.errors import InputError
from netmon.collector import openapi
from netmon.collector.access import Access
from netmon.collector.bodies import json_response
from netmon.collector.rate_limit import RateLimit
from netmon.collector.routes import intake, operator, page, probes, reading
from netmon.collector.service import Collector
from netmon.collector.shortcut import ReportShortcut
from netmon.collector.slices import Slices
from netmon.storage.store import StoreError

log = logging.getLogger(__name__)
_TICK_SECONDS, _IDLE_SECONDS = 1.0, 0.1


async def _keep_working(collector: Collector) -> None:
    ticked_at, slices = -_TICK_SECONDS, Slices()
    while True:
        # Reports replace one another, so Python sees no growth and would let them pile up for one long pause.
        gc.collect(0)
        has_more = False
        try:
            if time.monotonic() - ticked_at >= _TICK_SECONDS:
                ticked_at = time.monotonic()
                collector.tick()
            has_more = collector.assessor.trace_on(slices.seconds)
        except Exception:
            log.exception("a round of diagnosis failed, which is a bug")
        await (slices.pause() if has_more else asyncio.sleep(_IDLE_SECONDS))


async def _bad_input(_: Request, error: Exception) -> Response:
    return json_response({"detail": str(error)}, 422)


async def _bad_parameter(_: Request, error: Exception) -> Response:
    assert isinstance(error, RequestValidationError)
    return json_response({"detail": "; ".join(f"{e['loc'][-1]}: {e['msg']}" for e in error.errors())}, 422)


async def _bad_store(_: Request, error: Exception) -> Response:
    return json_response({"detail": str(error)}, 503)


def create_app(collector: Collector, access: Access) -> FastAPI:
    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        ticking = asyncio.create_task(_keep_working(collector))
        yield
        ticking.cancel()
        collector.stop()

    # FastAPI's documentation pages load their scripts from a CDN.
    app = FastAPI(
        title="netmon",
        version=__version__,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.openapi = functools.cache(lambda: openapi.document(app))  # type: ignore[method-assign]
    app.state.collector, app.state.access = collector, access
    app.add_exception_handler(InputError, _bad_input)
    app.add_exception_handler(RequestValidationError, _bad_parameter)
    app.add_exception_handler(StoreError, _bad_store)
    app.add_middleware(ReportShortcut)
    app.add_middleware(RateLimit, per_second=collector.settings.max_requests_per_second)
    for routes in (intake, reading, probes, operator, page):
        app.include_router(routes.router)
    return app
