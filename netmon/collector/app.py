"""The FastAPI application."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError

from netmon import __version__
from netmon.base.errors import InputError
from netmon.collector import openapi
from netmon.collector.access import Access
from netmon.collector.bodies import json_response, refusal
from netmon.collector.first_release import FirstRelease
from netmon.collector.follower import Follower
from netmon.collector.page.audits import Audits
from netmon.collector.page.map.views import Maps
from netmon.collector.routes import fabric_map, history, intake, jobs, link, operator, page, probes, reading, runbook
from netmon.collector.service import Collector
from netmon.collector.worker import WorkerError
from netmon.importers.prometheus.importer import Source
from netmon.storage.store import StoreError


async def _bad_input(_: Request, error: Exception) -> Response:
    assert isinstance(error, InputError)
    return refusal(error)


async def _bad_parameter(_: Request, error: Exception) -> Response:
    assert isinstance(error, RequestValidationError)
    return json_response({"detail": "; ".join(f"{e['loc'][-1]}: {e['msg']}" for e in error.errors())}, 422)


async def _unavailable(_: Request, error: Exception) -> Response:
    return json_response({"detail": str(error)}, 503)


def create_app(
    collector: Collector, access: Access, start_workers: bool = True, source: Source | None = None
) -> FastAPI:
    """Without `start_workers`, each worker starts when it is first needed. `source` is a Prometheus to follow."""

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        for worker in collector.workers[:2] if start_workers else ():
            worker.start()
        working = asyncio.create_task(collector.keep_working())
        following = source and asyncio.create_task(Follower(collector, source).keep_following())
        yield
        working.cancel()
        if following:
            following.cancel()
            await asyncio.wait([following])
        await app.state.audits.stop()
        await collector.stop()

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
    app.state.maps = Maps()
    app.state.audits = Audits(collector)
    app.add_exception_handler(InputError, _bad_input)
    app.add_exception_handler(RequestValidationError, _bad_parameter)
    app.add_exception_handler(StoreError, _unavailable)
    app.add_exception_handler(WorkerError, _unavailable)
    app.add_middleware(FirstRelease)
    for routes in (fabric_map, intake, reading, history, jobs, link, probes, operator, runbook, page):
        app.include_router(routes.router)
    return app
