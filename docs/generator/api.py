"""The tables of docs/api.md: the routes of the OpenAPI document, and the fields of their bodies."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, cast

from msgspec import inspect

from docs.generator.common import as_code, comments, table
from netmon.collector.access import Access
from netmon.collector.app import create_app
from netmon.collector.openapi import BODIES
from netmon.collector.service import Collector

# Only netmon's own programs read these, so the page leaves their fields to /openapi.json.
_PRIVATE = {"Work", "WorkUpdate", "WorkReply", "Snapshot", "RecentReport"}
_MOST_CHOICES = 8  # The finding kinds are more, and have the runbook.
_ROLES = ("", "reader", "operator", "sweeper", "agent")
_Structs = dict[type, inspect.StructType]


def blocks() -> dict[str, str]:
    paths = create_app(cast(Collector, None), Access({})).openapi()["paths"]
    routes = [(verb, path, operation) for path, verbs in paths.items() for verb, operation in verbs.items()]
    routes.sort(key=lambda route: _ROLES.index(route[2].get("x-role", "").partition(" ")[0]))
    structs: _Structs = {}
    for *_, operation in routes:
        bodies = BODIES[operation["operationId"]]
        _gather(inspect.type_info(bodies.request), structs)
        _gather(inspect.type_info(bodies.reply), structs)
    return {
        "routes": table(("Route", "Role", "Body", "Reply", "Meaning"), (_route(*route) for route in routes)),
        "documents": "\n\n".join(_section(struct) for struct in structs.values()),
    }


def _route(verb: str, path: str, operation: dict[str, Any]) -> tuple[str, ...]:
    if "description" not in operation:
        raise ValueError(f"the route {operation['operationId']} needs a docstring")
    query = [own for own in operation.get("parameters", []) if own["in"] == "query"]
    names = ", ".join(_name(own["name"], own["required"], own["schema"].get("default")) for own in query)
    bodies = BODIES[operation["operationId"]]
    return (
        f"`{verb.upper()} {path}`" + (f" with {names}" if names else ""),
        operation.get("x-role", ""),
        *(
            {str: "text", bytes: "tar"}.get(own) or _shape(inspect.type_info(own))
            for own in (bodies.request, bodies.reply)
        ),
        " ".join(operation["description"].split()),
    )


def _gather(kind: inspect.Type, structs: _Structs) -> None:
    """Adds each struct that `kind` holds, before its own parts."""
    if isinstance(kind, inspect.StructType):
        if kind.cls in structs or kind.cls.__name__ in _PRIVATE:
            return
        structs[kind.cls] = kind
    for part in _parts(kind):
        _gather(part, structs)


def _parts(kind: inspect.Type) -> Iterator[inspect.Type]:
    match kind:
        case inspect.StructType():
            yield from map(inspect.type_info, _bases(kind.cls))
            yield from (field.type for field in kind.fields)
        case inspect.UnionType():
            yield from kind.types
        case inspect.CollectionType():
            yield kind.item_type
        case inspect.DictType():
            yield kind.value_type


def _bases(struct: type) -> list[type]:
    return [base for base in struct.__bases__ if getattr(base, "__struct_fields__", ())]


def _section(struct: inspect.StructType) -> str:
    """Fields that need no comment are only named."""
    described, items, others = comments(struct.cls), [], []
    for field in (field for field in struct.fields if field.name in described):
        name = _name(field.encode_name, field.required, field.default)
        name += f" ({shape})" if (shape := _shape(field.type)) else ""
        if described[field.name]:
            items.append(f"- {name}: {described[field.name]}")
        else:
            others.append(name)
    others += [f"those of {_link(base)}" for base in _bases(struct.cls)]
    opening = (struct.cls.__doc__ or "").split()
    if others:
        opening.append(f"It has {', '.join(others)}{', and:' if items else '.'}")
    return "\n\n".join(filter(None, (f"### {struct.cls.__name__}", " ".join(opening), "\n".join(items))))


def _name(name: str, is_required: bool, default: object) -> str:
    if is_required:
        return f"**`{name}`**"
    is_shown = default and isinstance(default, str | int | float | tuple)
    return f"`{name}={json.dumps(default).removesuffix('.0')}`" if is_shown else f"`{name}`"


def _shape(kind: inspect.Type) -> str:
    """Names the documents or the choices that a value holds. It is empty for a plain value."""
    if isinstance(kind, inspect.StructType):
        return _link(kind.cls)
    if isinstance(kind, inspect.LiteralType):
        return as_code(sorted(map(str, kind.values))) if len(kind.values) <= _MOST_CHOICES else ""
    inner = ", ".join(filter(None, map(_shape, _parts(kind))))
    if not inner or isinstance(kind, inspect.UnionType):
        return inner
    return f"{'map' if isinstance(kind, inspect.DictType) else 'list'} of {inner}"


def _link(struct: type) -> str:
    name = struct.__name__
    return name if name in _PRIVATE else f"[{name}](#{name.lower()})"
