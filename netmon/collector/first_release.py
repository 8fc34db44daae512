"""Gives the first release's client only finding kinds and verdicts that it knows, since it refuses any other."""

from __future__ import annotations

import re

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from netmon.model.kinds import KINDS

USER_AGENT = (b"user-agent", b"netmon/0.1.0")
# Inside a JSON string a quote is escaped, so this matches only a real field.
_KIND = re.compile(rb'"kind":"(\w+)"')


def _released_kind(found: re.Match[bytes]) -> bytes:
    row = KINDS.get(found[1].decode())
    return b'"kind":"%b"' % row.released_as.encode() if row and row.released_as else found[0]


class FirstRelease:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if USER_AGENT not in scope.get("headers", ()):
            return await self._app(scope, receive, send)
        start: Message = {}
        parts = []

        async def translate(message: Message) -> None:
            if message["type"] == "http.response.start":
                return start.update(message)
            parts.append(message.get("body", b""))
            if not message.get("more_body"):
                body = _KIND.sub(_released_kind, b"".join(parts))
                body = body.replace(b'"verdict":"failed"', b'"verdict":"undetermined"')
                headers = [header for header in start["headers"] if header[0] != b"content-length"]
                await send({**start, "headers": [*headers, (b"content-length", b"%d" % len(body))]})
                await send({"type": "http.response.body", "body": body})
            return None

        return await self._app(scope, receive, translate)
