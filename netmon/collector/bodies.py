"""Request and response bodies. They go through msgspec, which takes far less CPU than FastAPI's own pydantic."""

from __future__ import annotations

import asyncio
import zlib
from typing import TypeVar

import msgspec
from fastapi import HTTPException, Request, Response
from starlette.requests import ClientDisconnect

T = TypeVar("T")
MAX_JSON_BYTES = 64 << 20
MAX_REQUEST_BYTES = 8 << 20  # what an operator sends
MAX_TEXT_BYTES = 512 << 20
BODY_SECONDS = 60.0
_MAX_GZIP_FILES = 10_000
_PIECE_BYTES = 1 << 16


async def read_body(request: Request, max_bytes: int) -> bytes:
    """The limit also holds for what is inside gzip."""
    length = request.headers.get("content-length", "")
    if length.isdecimal() and int(length) > max_bytes:
        raise _too_large(max_bytes)
    try:
        # A sender that lost its power or its link says nothing, and its half of a body would be held for ever.
        body = await asyncio.wait_for(_receive(request, max_bytes), BODY_SECONDS)
    except asyncio.TimeoutError:
        raise HTTPException(408, f"the body took more than {BODY_SECONDS:g} s", {"Connection": "close"}) from None
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short") from None
    try:
        return _unpack(body, max_bytes) if body.startswith(b"\x1f\x8b") else body
    except zlib.error as error:
        raise HTTPException(400, f"the gzip data is damaged: {error}") from None


def _too_large(max_bytes: int) -> HTTPException:
    return HTTPException(413, f"the body is larger than {max_bytes >> 20} MiB")


async def _receive(request: Request, max_bytes: int) -> bytes:
    parts, size = [], 0
    async for chunk in request.stream():
        parts.append(chunk)
        size += len(chunk)
        if size > max_bytes:
            raise _too_large(max_bytes)
    return b"".join(parts)


def _unpack(body: bytes, max_bytes: int) -> bytes:
    """Joined gzip files are one. In pieces, since zlib copies all that follows the end of each file."""
    unpacker, files = zlib.decompressobj(zlib.MAX_WBITS | 16), 1
    parts, room = [], max_bytes
    for start in range(0, len(body), _PIECE_BYTES):
        piece = body[start : start + _PIECE_BYTES]
        while piece := piece.lstrip(b"\0") if unpacker.eof else piece:
            if unpacker.eof:
                unpacker, files = zlib.decompressobj(zlib.MAX_WBITS | 16), files + 1
            if files > _MAX_GZIP_FILES:
                raise HTTPException(413, f"the body joins more than {_MAX_GZIP_FILES} gzip files")
            parts.append(unpacker.decompress(piece, room + 1))
            room -= len(parts[-1])
            if room < 0:
                raise _too_large(max_bytes)
            piece = unpacker.unused_data
    if not unpacker.eof:
        raise HTTPException(400, "the gzip data is cut short")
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
