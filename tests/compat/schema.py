"""The OpenAPI document, with each field under its path, so that the names of its schemas are free to change."""

import json

import httpx

from tests.compat.facts import Facts
from tests.lab.processes import Processes


def _alternatives(document, schema):
    if "$ref" in schema:
        return _alternatives(document, document["components"]["schemas"][schema["$ref"].rpartition("/")[2]])
    if parts := schema.get("anyOf"):
        return [alternative for part in parts for alternative in _alternatives(document, part)]
    return [schema]


def _type_of(schema):
    if "enum" in schema:
        return "string" if isinstance(schema["enum"][0], str) else "integer"
    return schema.get("type", "any")


def _note(facts, document, subject, schema, is_request):
    """A request may come to take more types and values. A reply must keep exactly its types."""
    alternatives = _alternatives(document, schema)
    types = {_type_of(alternative) for alternative in alternatives}
    if is_request:
        facts.note(subject, *types, *["integer"] * ("number" in types))
        if not isinstance(schema.get("default", {}), dict):
            facts.note(subject, f"default {json.dumps(schema['default'])}")
    else:
        facts.note(subject, " or ".join(sorted(types)))
    for alternative in alternatives:
        if is_request and _type_of(alternative) in ("string", "integer"):
            facts.note(subject, *(f"takes {value}" for value in alternative.get("enum", ["any"])))
        if is_request and "properties" in alternative:
            facts.note(subject, f"requires {sorted(alternative.get('required', []))}")
        inner = {f".{name}": field for name, field in alternative.get("properties", {}).items()}
        inner |= {"[]": alternative.get("items"), ".*": alternative.get("additionalProperties")}
        inner |= {f"[{place}]": item for place, item in enumerate(alternative.get("prefixItems", []))}
        for step, field in inner.items():
            if isinstance(field, dict):
                _note(facts, document, subject + step, field, is_request)


def observe_openapi(folder):
    with Processes(folder) as processes:
        document = httpx.get(f"{processes.collector().url}/openapi.json", trust_env=False, timeout=60).json()
    facts = Facts()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} " + "/".join("ID" if "{" in part else part for part in path.split("/"))
            query = [parameter for parameter in operation.get("parameters", []) if parameter["in"] == "query"]
            facts.note(route, f"requires {sorted(parameter['name'] for parameter in query if parameter['required'])}")
            for parameter in query:
                _note(facts, document, f"{route} ?{parameter['name']}", parameter["schema"], is_request=True)
            bodies = {"request": operation.get("requestBody", {}), **operation["responses"]}
            for name, body in bodies.items():
                for media_type, content in body.get("content", {}).items():
                    facts.note(f"{route} {name}", media_type)
                    _note(facts, document, f"{route} {name}", content["schema"], is_request=name == "request")
    return facts
