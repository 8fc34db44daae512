"""Request and response bodies. They go through msgspec, which takes far less CPU than FastAPI's own pydantic."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

import msgspec
from fastapi import HTTPException, Request, Response
from fastapi.responses import StreamingResponse

from netmon.base.errors import DamagedError, InputError, TooLargeError
from netmon.base.text import is_gzip, unpack

if sys.version_info >= (3, 11):
    from asyncio import timeout
else:
    from async_timeout import timeout

T = TypeVar("T")
MAX_JSON_BYTES = 64 << 20
MAX_REQUEST_BYTES = 8 << 20  # This is for what an operator sends.
MAX_TEXT_BYTES = 512 << 20
BODY_SECONDS = 60.0
_JSON = "application/json"


async def read_pieces(request: Request, max_bytes: int) -> list[bytes]:
    """Returns the body as it arrived. Joining the pieces of a large one would hold up other requests."""
    length = request.headers.get("content-length", "")
    if length.isdecimal() and int(length) > max_bytes:
        raise _too_large(max_bytes)
    pieces, size, has_more = [], 0, True
    try:
        # A sender that lost its power or its link says nothing, and its half of a body would be held for ever.
        async with timeout(BODY_SECONDS):
            while has_more:
                message = await request.receive()
                if message["type"] != "http.request":
                    raise HTTPException(400, "the body was cut short")
                pieces.append(message.get("body", b""))
                size, has_more = size + len(pieces[-1]), message.get("more_body", False)
                if size > max_bytes:
                    raise _too_large(max_bytes)
    except asyncio.TimeoutError:
        raise HTTPException(408, f"the body took more than {BODY_SECONDS:g} s", {"Connection": "close"}) from None
    return pieces


async def read_body(request: Request, max_bytes: int) -> bytes:
    """The limit also holds for what is inside gzip."""
    body = b"".join(await read_pieces(request, max_bytes))
    return await asyncio.to_thread(unpack, body, max_bytes) if is_gzip(body) else body


def _too_large(max_bytes: int) -> HTTPException:
    return HTTPException(413, f"the body is larger than {max_bytes >> 20} MiB")


def refusal(error: InputError) -> Response:
    status_code = 413 if isinstance(error, TooLargeError) else 400 if isinstance(error, DamagedError) else 422
    return json_response({"detail": str(error)}, status_code)


def decode(body: bytes | msgspec.Raw, kind: type[T]) -> T:
    """Raises InputError with a message for the sender."""
    try:
        return msgspec.json.decode(body, type=kind)
    except RecursionError:
        raise InputError("the JSON is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(str(error)) from None


async def read_json(request: Request, kind: type[T], max_bytes: int = MAX_REQUEST_BYTES) -> T:
    return decode(await read_body(request, max_bytes), kind)


def json_response(document: object, status_code: int = 200) -> Response:
    return Response(msgspec.json.encode(document) + b"\n", status_code, media_type=_JSON)


def streamed(pieces: Iterable[bytes]) -> Response:
    """Sends a large JSON body a piece at a time, so that other requests get their turn."""

    async def each() -> AsyncIterator[bytes]:
        for piece in pieces:
            yield piece
            await asyncio.sleep(0)

    return StreamingResponse(each(), media_type=_JSON)
