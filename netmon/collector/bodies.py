"""Request and response bodies. They go through msgspec, which takes far less CPU than FastAPI's own pydantic."""

from __future__ import annotations

import zlib
from typing import TypeVar

import msgspec
from fastapi import HTTPException, Request, Response
from starlette.requests import ClientDisconnect

T = TypeVar("T")
MAX_JSON_BYTES = 64 << 20
MAX_REQUEST_BYTES = 8 << 20  # what an operator sends
MAX_TEXT_BYTES = 512 << 20


async def read_body(request: Request, max_bytes: int) -> bytes:
    """Unpacks gzip as it comes, since the limit holds for what is inside."""
    too_large = HTTPException(413, f"the body is larger than {max_bytes >> 20} MiB")
    length = request.headers.get("content-length", "")
    if length.isdecimal() and int(length) > max_bytes:
        raise too_large
    parts, size = [], 0
    try:
        async for chunk in request.stream():
            parts.append(chunk)
            size += len(chunk)
            if size > max_bytes:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short") from None
    body = b"".join(parts)
    if not body.startswith(b"\x1f\x8b"):
        return body
    parts, size = [], 0
    while body.strip(b"\0"):  # joined gzip files are one
        unpacker = zlib.decompressobj(zlib.MAX_WBITS | 16)
        try:
            parts.append(unpacker.decompress(body, max_bytes - size + 1))
        except zlib.error as error:
            raise HTTPException(400, f"the gzip data is damaged: {error}") from None
        size += len(parts[-1])
        if size > max_bytes or len(parts) > 10_000:
            raise too_large
        if not unpacker.eof:
            raise HTTPException(400, "the gzip data is cut short")
        body = unpacker.unused_data
    return b"".join(parts)


def decode(body: bytes | msgspec.Raw, kind: type[T]) -> T:
    """Raises ValueError with a message for the sender."""
    try:
        return msgspec.json.decode(body, type=kind)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ValueError(str(error)) from None


async def read_json(request: Request, kind: type[T], max_bytes: int = MAX_REQUEST_BYTES) -> T:
    try:
        return decode(await read_body(request, max_bytes), kind)
    except ValueError as error:
        raise HTTPException(422, str(error)) from None


def json_response(document: object, status_code: int = 200) -> Response:
    return Response(msgspec.json.encode(document) + b"\n", status_code, media_type="application/json")
