"""What agents and sweepers send."""

from __future__ import annotations

import asyncio
import codecs
import contextlib
import functools

import msgspec
from fastapi import APIRouter, HTTPException, Request, Response

from netmon.base.errors import InputError
from netmon.collector.access import Caller
from netmon.collector.bodies import MAX_JSON_BYTES, MAX_TEXT_BYTES, decode, json_response, read_body, read_pieces
from netmon.collector.openapi import TopologyReply
from netmon.collector.routes import FabricQuery, admit, collector_for
from netmon.collector.service import Collector
from netmon.collector.sweep_decoding import read_report
from netmon.collector.worker import WorkerError
from netmon.model.probe import Refusal, ReportReply
from netmon.model.report import Report
from netmon.state.readings import SweptPorts

router = APIRouter(prefix="/api/v1")
MAX_BATCH = 10_000
_SLICE = 20
REPORT_BYTES = 1 << 16  # An agent's report is smaller than this.
SMALL_BYTES = 1 << 20  # A worker decodes a larger report, which would stall other requests.


@functools.cache
def _batch_head() -> type[msgspec.Struct]:
    """Returns a type that decodes one more element than a batch may have. A list of millions would take gigabytes."""
    fields = [(f"part{index}", msgspec.Raw, None) for index in range(MAX_BATCH + 1)]
    return msgspec.defstruct("BatchHead", fields, array_like=True)


def decode_here(body: bytes) -> tuple[Report, list[SweptPorts] | None]:
    return read_report(body) if len(body) > REPORT_BYTES else (decode(body, Report), None)


async def _decode(collector: Collector, body: bytes) -> tuple[Report, list[SweptPorts] | None]:
    if len(body) > SMALL_BYTES and not collector.decoder.is_down:
        with contextlib.suppress(WorkerError):
            return await collector.decoder.run(read_report, body)
    return decode_here(body)


def _split(body: bytes) -> list[msgspec.Raw] | list[bytes]:
    """Returns each report of a body undecoded, so that a bad one costs only itself."""
    body = body.removeprefix(codecs.BOM_UTF8).lstrip()
    if not body.startswith(b"["):
        return [body]
    if len(body) <= SMALL_BYTES:
        parts = decode(body, list[msgspec.Raw])
    else:
        parts = [part for part in msgspec.structs.astuple(decode(body, _batch_head())) if part is not None]
    if len(parts) > MAX_BATCH:
        raise HTTPException(413, f"a request may hold {MAX_BATCH} reports")
    return parts


def objection_to(report: Report, caller: Caller) -> str | None:
    is_from_host = report.is_from_host
    if (report.has_sweep or not is_from_host) and "sweeper" not in caller.roles:
        return "this report needs the sweeper's token"
    if is_from_host and "agent" not in caller.roles:
        return "this report needs the agent's token"
    return caller.objection_to(report.node)


def with_detail(reply: ReportReply) -> dict[str, object]:
    """Returns the body of a reply that took no report. Like every other refusal, it has a `detail`."""
    detail = reply.refused[0].reason if reply.refused else "the array holds no report"
    return {**msgspec.to_builtins(reply), "detail": detail}


@router.post("/reports")
async def post_reports(request: Request) -> Response:
    """Takes one report or an array. Only a sweeper may send `switch_ports`, `adapter_ports` and `subnet`."""
    collector, caller = admit(request, "agent", "sweeper")
    reply, nodes, status_code = ReportReply(), set(), 422
    for index, raw in enumerate(_split(await read_body(request, MAX_JSON_BYTES))):
        if index and index % _SLICE == 0:
            await asyncio.sleep(0)  # a backlog must not hold up other requests
        try:
            report, swept = await _decode(collector, body := bytes(raw))
            if objection := objection_to(report, caller):
                status_code = 403
                raise InputError(objection)
            await collector.take_report(report, body, swept)
        except InputError as error:
            collector.report_counts["refused"] += 1
            reply.refused.append(Refusal(index=index, reason=str(error)))
        else:
            reply.accepted += 1
            collector.note_adapters_with_agents(report, reply)
            if report.is_from_host:
                nodes.add(report.node)
    collector.reply_to(nodes, reply)
    return json_response(reply) if reply.accepted else json_response(with_detail(reply), status_code)


@router.put("/topology")
async def put_topology(request: Request, fabric: FabricQuery = None) -> Response:
    """Takes the output of ibnetdiscover or iblinkinfo, or Slurm's topology.conf. It replaces the same subnet's last."""
    collector = collector_for(request, "sweeper")
    filing = await collector.set_topology(await read_pieces(request, MAX_TEXT_BYTES), fabric)
    topology = filing.topology
    counts = len(topology.switches), len(topology.hosts), topology.cable_count
    warning = collector.saver.warning
    remark = ". ".join(filter(None, (filing.remark, warning))) or None
    reply = TopologyReply(*counts, gaps=topology.gaps, fabric=filing.fabric, remark=remark)
    return json_response(reply, 202 if warning else 200)  # After an error, a sweeper would not send its counters.


@router.put("/routes")
async def put_routes(request: Request, fabric: FabricQuery = None) -> Response:
    """Takes the output of dump_fts or ibroute, for any switches. Each table goes to its own switch's fabric."""
    collector = collector_for(request, "sweeper")
    reply = {"switches": await collector.add_routes(await read_pieces(request, MAX_TEXT_BYTES))}
    warning = collector.saver.warning
    return json_response({**reply, "remark": warning}, 202) if warning else json_response(reply)
