"""What agents and sweepers send."""

from __future__ import annotations

import asyncio
import codecs

import msgspec
from fastapi import APIRouter, HTTPException, Request, Response

from netmon.collector.bodies import MAX_JSON_BYTES, MAX_TEXT_BYTES, decode, json_response, read_body
from netmon.collector.routes import access_of, collector_for
from netmon.formats.inputs import to_text
from netmon.formats.routes import parse_routes
from netmon.formats.topology import parse_topology
from netmon.model.errors import InputError
from netmon.model.probe import Refusal, ReportReply
from netmon.model.report import Report
from netmon.model.tokens import TokenRole

router = APIRouter(prefix="/api/v1")
MAX_BATCH = 10_000
_SLICE = 20


def _split(body: bytes) -> list[msgspec.Raw] | list[bytes]:
    """Each report is decoded by itself, so that a bad one costs only itself."""
    body = body.removeprefix(codecs.BOM_UTF8).lstrip()
    try:
        parts = decode(body, list[msgspec.Raw]) if body.startswith(b"[") else [body]
    except ValueError as error:
        raise HTTPException(422, str(error)) from None
    if len(parts) > MAX_BATCH:
        raise HTTPException(413, f"a request may hold {MAX_BATCH} reports")
    return parts


def _missing_role(report: Report, roles: set[TokenRole]) -> TokenRole | None:
    if report.switch_ports and "sweeper" not in roles:
        return "sweeper"
    return "agent" if report.is_from_host and "agent" not in roles else None


@router.post("/reports")
async def post_reports(request: Request) -> Response:
    """One report or an array. The reply lists those refused, and carries the node's probe work."""
    collector = collector_for(request, "agent", "sweeper")
    roles = access_of(request).roles(request)
    reply, nodes, status_code = ReportReply(), set(), 422
    for index, part in enumerate(_split(await read_body(request, MAX_JSON_BYTES))):
        if index and index % _SLICE == 0:
            await asyncio.sleep(0)  # a backlog must not hold up other requests
        try:
            report = decode(part, Report)
            if role := _missing_role(report, roles):
                status_code = 403
                raise InputError(f"this report needs the {role}'s token")
            collector.take_report(report, bytes(part))
        except (ValueError, InputError) as error:
            collector.report_counts["refused"] += 1
            reply.refused.append(Refusal(index=index, reason=str(error)))
        else:
            reply.accepted += 1
            if report.is_from_host:
                nodes.add(report.node)
    reply.work = [work for node in nodes for work in collector.dispatch.offer(node, collector.clock())]
    if reply.accepted:
        return json_response(reply)
    detail = reply.refused[0].reason if reply.refused else "the array holds no report"
    return json_response({**msgspec.structs.asdict(reply), "detail": detail}, status_code)


@router.put("/topology")
async def put_topology(request: Request) -> Response:
    """The text of ibnetdiscover, iblinkinfo or Slurm's topology.conf. It replaces the last."""
    collector = collector_for(request, "sweeper")
    text = await asyncio.to_thread(to_text, await read_body(request, MAX_TEXT_BYTES))
    topology = await asyncio.to_thread(parse_topology, text)
    collector.set_topology(topology, text)
    collector.save()
    counts = {"switches": len(topology.switches), "adapters": len(topology.hosts), "cables": len(topology.cables)}
    return json_response({**counts, "gaps": topology.gaps})


@router.put("/routes")
async def put_routes(request: Request) -> Response:
    """The text of dump_fts or ibroute, for any number of switches."""
    collector = collector_for(request, "sweeper")
    body = await read_body(request, MAX_TEXT_BYTES)
    routes = await asyncio.to_thread(lambda: parse_routes(to_text(body)))
    collector.add_routes(routes)
    return json_response({"switches": len(routes)})
