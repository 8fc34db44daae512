"""The OpenAPI document. FastAPI cannot see the bodies, which go through msgspec, so their types are listed here."""

from __future__ import annotations

from typing import Any, NamedTuple

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from netmon.model.cables import LinkDocument
from netmon.model.health import Episode, Health, Link
from netmon.model.history import HistoryGroup
from netmon.model.job import JobDocument
from netmon.model.probe import ProbeRequest, ProbeStatus, ReportReply, WorkReply, WorkUpdate
from netmon.model.racks import RacksDocument
from netmon.model.report import Report
from netmon.model.scaling import Scaling
from netmon.model.silence import Silence, SilenceReply, SilenceRequest
from netmon.storage.recording import RecentReport, Snapshot


class Problem(msgspec.Struct):
    detail: str


class TopologyReply(msgspec.Struct):
    switches: int
    adapters: int
    cables: int
    gaps: list[str]
    fabric: str  # The topology is kept under this name.
    remark: str | None  # It explains a rename, a name that another subnet has, or a topology that could not be stored.


class _Bodies(NamedTuple):
    """A route's role, and the types of its reply and request. `str` stands for plain text, and `bytes` for tar."""

    role: str | None
    reply: Any
    request: Any = None


_MEDIA_TYPES: dict[object, str] = {str: "text/plain", bytes: "application/x-tar"}
# The key is the name of the route's function.
BODIES = {
    "post_reports": _Bodies("agent or sweeper", ReportReply, Report | list[Report]),
    "put_topology": _Bodies("sweeper", TopologyReply, str),
    "put_routes": _Bodies("sweeper", dict[str, int], str),
    "healthz": _Bodies(None, dict[str, str]),
    "fabric_health": _Bodies("reader", Health),
    "metrics": _Bodies("reader", str),
    "history": _Bodies("reader", list[Episode]),
    "history_groups": _Bodies("reader", list[HistoryGroup]),
    "why": _Bodies("reader", JobDocument),
    "link": _Bodies("reader", LinkDocument),
    "peers": _Bodies("reader or agent", dict[str, float]),
    "cables": _Bodies("reader", dict[str, list[Link]]),
    "racks": _Bodies("reader", RacksDocument),
    "start_probe": _Bodies("operator", ProbeStatus, ProbeRequest),
    "list_probes": _Bodies("reader", list[ProbeStatus]),
    "get_probe": _Bodies("reader", ProbeStatus),
    "cancel_probe": _Bodies("operator", ProbeStatus),
    "update_probe": _Bodies("agent", WorkReply, WorkUpdate),
    "push_runs": _Bodies("operator", ProbeStatus, Scaling),
    "add_silence": _Bodies("operator", SilenceReply, SilenceRequest),
    "list_silences": _Bodies("reader", list[Silence]),
    "end_silence": _Bodies("operator", dict[str, str]),
    "forget": _Bodies("operator", dict[str, str]),
    "recording": _Bodies("reader", Snapshot),
    "kept_recording": _Bodies("reader", bytes),
    "recent_reports": _Bodies("reader", list[RecentReport]),
}


def document(app: FastAPI) -> dict[str, Any]:
    kinds = list(dict.fromkeys([Problem, dict[str, int | str], *(k for own in BODIES.values() for k in own[1:] if k)]))
    schemas, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    content = {
        kind: {_MEDIA_TYPES.get(kind, "application/json"): {"schema": schema}}
        for kind, schema in zip(kinds, schemas, strict=True)
    }
    whole = get_openapi(title=app.title, version=app.version, routes=app.routes)
    whole["components"] = {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
    for operation in (operation for path in whole["paths"].values() for operation in path.values()):
        responses = operation["responses"]
        responses.pop("422", None)  # FastAPI describes its own error body here, which netmon does not send.
        responses["4XX"] = {"description": "Refused, and why", "content": content[Problem]}
        if bodies := BODIES.get(operation["operationId"]):
            responses[min(responses)]["content"] = content[bodies.reply]
            if bodies.reply is Health:
                responses["503"] = {"description": "Critical or unknown", "content": content[Health]}
            elif bodies.role:
                responses["503"] = {"description": "The store cannot be read or written", "content": content[Problem]}
            if bodies.request is str:
                with_remark = content[TopologyReply if bodies.reply is TopologyReply else dict[str, int | str]]
                responses["202"] = {"description": "In use, but not stored: see `remark`", "content": with_remark}
            if bodies.request:
                operation["requestBody"] = {"required": True, "content": content[bodies.request]}
            if bodies.role:
                operation["security"], operation["x-role"] = [{"token": []}, {}], bodies.role
    return whole
