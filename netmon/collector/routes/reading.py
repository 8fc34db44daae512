"""What people and Prometheus read."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from netmon.base import hostlists
from netmon.collector.bodies import json_response
from netmon.collector.metrics import CONTENT_TYPE, render_metrics
from netmon.collector.routes import collector_for
from netmon.engine.health import nodes_of_job

router = APIRouter()


@router.get("/healthz")
async def healthz() -> Response:
    """The collector's own liveness. It says nothing of the fabric."""
    return json_response({"status": "ok"})


@router.get("/health/fabric")
async def fabric_health(request: Request, nodes: str | None = None, job: str | None = None) -> Response:
    """200 when healthy or degraded, 503 when critical or unknown."""
    collector = collector_for(request, "reader")
    names = None if nodes is None else hostlists.expand(nodes)
    if job is not None:
        names = [name for name in nodes_of_job(collector.monitor, job) if names is None or name in names]
    health = collector.health(names)
    return json_response(health, 200 if health.status in ("healthy", "degraded") else 503)


@router.get("/metrics")
async def metrics(request: Request) -> Response:
    return StreamingResponse(render_metrics(collector_for(request, "reader")), media_type=CONTENT_TYPE)


@router.get("/api/v1/history")
async def history(
    request: Request,
    since: Annotated[float, Query(ge=0, le=1e11)] = 0.0,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 200,
) -> Response:
    """The findings that were open at some time from `since` on, newest first."""
    return json_response(collector_for(request, "reader").history(since, limit))


@router.get("/api/v1/peers")
async def peers(request: Request, node: str) -> Response:
    """For each of a node's ports, the Gb/s that nearly all nodes of its make have there. 0 is down."""
    usual = collector_for(request, "reader", "agent").monitor.peers.usual(node)
    return json_response({key: rate.rate_gbps for key, rate in usual.items() if rate.nearly_all})
