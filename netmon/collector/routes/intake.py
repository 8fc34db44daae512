"""What agents and sweepers send."""

from __future__ import annotations

import asyncio
import codecs
import functools

import msgspec
from fastapi import APIRouter, HTTPException, Request, Response

from netmon.base.errors import InputError
from netmon.base.text import to_text
from netmon.collector.access import Caller
from netmon.collector.bodies import MAX_JSON_BYTES, MAX_TEXT_BYTES, decode, json_response, read_body
from netmon.collector.bounds import check_report
from netmon.collector.openapi import TopologyReply
from netmon.collector.routes import admit, collector_for
from netmon.formats.routes import parse_routes
from netmon.formats.topology import parse_topology
from netmon.model.probe import Refusal, ReportReply
from netmon.model.report import Report

router = APIRouter(prefix="/api/v1")
MAX_BATCH = 10_000
_SLICE = 20
_SMALL_BYTES = 1 << 20


@functools.cache
def _batch_head() -> type[msgspec.Struct]:
    """Decodes one element more than a batch may have, and skips the rest. A list of millions would take gigabytes."""
    fields = [(f"part{index}", msgspec.Raw, None) for index in range(MAX_BATCH + 1)]
    return msgspec.defstruct("BatchHead", fields, array_like=True)


def _split(body: bytes) -> list[msgspec.Raw] | list[bytes]:
    """Each report is decoded by itself, so that a bad one costs only itself."""
    body = body.removeprefix(codecs.BOM_UTF8).lstrip()
    if not body.startswith(b"["):
        return [body]
    try:
        if len(body) <= _SMALL_BYTES:
            parts = decode(body, list[msgspec.Raw])
        else:
            parts = [part for part in msgspec.structs.astuple(decode(body, _batch_head())) if part is not None]
    except ValueError as error:
        raise HTTPException(422, str(error)) from None
    if len(parts) > MAX_BATCH:
        raise HTTPException(413, f"a request may hold {MAX_BATCH} reports")
    return parts


def _objection(report: Report, caller: Caller) -> str | None:
    is_from_host = report.is_from_host
    if (report.switch_ports or not is_from_host) and "sweeper" not in caller.roles:
        return "this report needs the sweeper's token"
    if is_from_host and "agent" not in caller.roles:
        return "this report needs the agent's token"
    return caller.objection_to(report.node)


@router.post("/reports")
async def post_reports(request: Request) -> Response:
    """One report or an array. The reply lists those refused, and carries the node's probe work."""
    collector, caller = admit(request, "agent", "sweeper")
    reply, nodes, status_code = ReportReply(), set(), 422
    for index, part in enumerate(_split(await read_body(request, MAX_JSON_BYTES))):
        if index and index % _SLICE == 0:
            await asyncio.sleep(0)  # a backlog must not hold up other requests
        try:
            report, body = decode(part, Report), bytes(part)
            if objection := _objection(report, caller):
                status_code = 403
                raise InputError(objection)
            check_report(report, body)
            collector.take_report(report, body)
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
    counts = len(topology.switches), len(topology.hosts), len(topology.cables)
    return json_response(TopologyReply(*counts, gaps=list(topology.gaps)))


@router.put("/routes")
async def put_routes(request: Request) -> Response:
    """The text of dump_fts or ibroute, for any number of switches."""
    collector = collector_for(request, "sweeper")
    body = await read_body(request, MAX_TEXT_BYTES)
    routes = await asyncio.to_thread(lambda: parse_routes(to_text(body)))
    collector.add_routes(routes)
    return json_response({"switches": len(routes)})
