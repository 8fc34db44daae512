"""What people and Prometheus read."""

from __future__ import annotations

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import StreamingResponse

from netmon.base import hostlists
from netmon.collector.bodies import json_response
from netmon.collector.metrics.lines import Encoder
from netmon.collector.metrics.scrape import scrape
from netmon.collector.routes import FabricQuery, collector_for
from netmon.engine.health import nodes_of_job
from netmon.engine.racks import racks_in
from netmon.model.health import Health

router = APIRouter()


@router.get("/healthz")
async def healthz() -> Response:
    """Says that the collector runs, and nothing about the fabric."""
    return json_response({"status": "ok"})


@router.get("/health/fabric")
async def fabric_health(
    request: Request, nodes: str | None = None, job: str | None = None, fabric: FabricQuery = None
) -> Response:
    """Answers 200 if healthy or degraded, 503 if critical or unknown, and 404 for an unknown fabric."""
    collector = collector_for(request, "reader")
    if fabric is not None and fabric not in collector.engine.state.fabrics:
        raise HTTPException(404, f"no fabric is called {fabric}")
    names = None if nodes is None else hostlists.expand(nodes)
    if job is not None:
        if collector.is_small:
            await collector.apply_reports()
        names = [name for name in nodes_of_job(collector.engine, job) if names is None or name in names]
    health = await collector.health(names, fabric)
    return json_response(health, status_code_of(health))


def status_code_of(health: Health) -> int:
    return 200 if health.status in ("healthy", "degraded") else 503


@router.get("/metrics")
async def metrics(request: Request) -> Response:
    """Returns the metrics, as Prometheus text or OpenMetrics."""
    collector, accept = collector_for(request, "reader"), request.headers.get("accept", "")
    lines = scrape(collector, accept, str(request.base_url))
    return StreamingResponse(lines, media_type=Encoder(accept).content_type)


@router.get("/api/v1/peers")
async def peers(request: Request, node: str) -> Response:
    """Returns, for each port of a node, the Gb/s that nearly all nodes of its hardware model have there. 0 is down."""
    collector = collector_for(request, "reader", "agent")
    if collector.is_small:
        await collector.apply_reports()
    usual = collector.engine.state.hosts.peers.usual(node)
    return json_response({key: rate.rate_gbps for key, rate in usual.items() if rate.nearly_all})


@router.get("/api/v1/racks")
async def racks(request: Request) -> Response:
    """Lists the nodes of each NVLink domain. A node that is down stays in the domain that it last reported."""
    collector = collector_for(request, "reader")
    if collector.is_small:
        await collector.apply_reports()
    return json_response(racks_in(collector.engine.state))


@router.get("/api/v1/cables")
async def cables(request: Request, node: str) -> Response:
    """Lists a node's cables in each fabric, from the node's end. The Slurm hook needs them to match a silence."""
    state = collector_for(request, "reader").engine.state
    found = {}
    for name, fabric in state.fabrics.items():
        ports = state.nodes[node].ports.values() if node in state.nodes else ()
        ends = [*map(fabric.end_of, ports), *map(fabric.peer, fabric.switch_ends_of(node))]
        found[name] = [fabric.link(end) for end in dict.fromkeys(ends) if end and fabric.peer(end)]
    return json_response(found)
