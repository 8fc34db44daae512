"""The collector's HTTP client, for the commands and for the agent.

It uses http.client, because httpx and its imports would add half to the agent's memory, and even more to the CPU cost
of a push.
"""

from __future__ import annotations

import contextlib
import gzip
import os
import select
import ssl
from collections.abc import Container, Mapping
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import SplitResult, quote, unquote, urlencode, urlsplit

import msgspec

from netmon import __version__
from netmon.base.errors import CollectorError, InputError
from netmon.base.tokens import TokenRole, client_token
from netmon.model.history import WARNING_HEADER

T = TypeVar("T")
_DEFAULT_PORTS = {"http": 80, "https": 443}
_PIECE_BYTES = 1 << 16
_NOT_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class Client:
    """Sends requests to one collector, and reuses its connections.

    Tokens and the private CA come from the environment, so that no process list shows them. Proxy settings are ignored,
    because a site's web proxy does not lead to the cluster's own collector.
    """

    def __init__(self, url: str, role: TokenRole, timeout_seconds: float = 10.0) -> None:
        parts = _split(url)
        self.url = parts.geturl()
        self.host = parts.hostname or ""
        self._port = _DEFAULT_PORTS[parts.scheme] if parts.port is None else parts.port
        self._prefix = quote(parts.path.rstrip("/"), safe="/%")
        self._timeout_seconds = timeout_seconds
        self._tls = _trust() if parts.scheme == "https" else None
        self._headers = {"User-Agent": f"netmon/{__version__}"}
        if token := client_token(role, os.environ):
            self._headers["Authorization"] = f"Bearer {token}"
        # Only idle connections are listed, so closing never waits for a call that hangs in another thread.
        self._idle: list[HTTPConnection] = []
        self._closed = False
        self.warning = ""  # The collector said this beside its last reply.

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        while connection := self._take_idle():
            connection.close()

    def call(
        self,
        method: str,
        path: str,
        reply: type[T],
        body: Any = None,
        params: Mapping[str, str] | None = None,
        also_ok: Container[int] = (),
        too_old: str | None = None,
    ) -> T:
        """Sends a request and returns its decoded reply. A `body` or `reply` of bytes is not taken for JSON.

        `too_old` is the error's text for a 404, on a route that an older collector lacks.
        """
        content = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        target = self._prefix + quote(path, errors="replace")
        if params:
            target += f"?{urlencode(params, errors='replace')}"
        try:
            response, answer = self._exchange(method, target, content)
        except (OSError, HTTPException) as error:
            cause = str(error)[:200].strip() or type(error).__name__
            if isinstance(error, ssl.SSLCertVerificationError):
                cause += " (NETMON_CA_FILE names a private CA)"
            raise CollectorError(f"cannot reach the collector at {self.url}: {cause}") from None
        status, self.warning = response.status, unquote(response.getheader(WARNING_HEADER, ""))
        if too_old and status == 404:
            raise CollectorError(too_old)
        if not 200 <= status < 300 and status not in also_ok:
            raise CollectorError(f"the collector answered {status}: {_reason(answer) or response.reason}", status)
        if reply is bytes:
            return cast(T, answer)
        try:
            return msgspec.json.decode(answer, type=reply)
        except _NOT_JSON as error:
            raise CollectorError(
                f"{self.url} answered {status}, but not in a netmon collector's format: {error}"
            ) from None

    def put_text(self, path: str, text: str, fabric: str | None) -> dict[str, Any]:
        """Uploads a topology or routes, gzipped."""
        params = {"fabric": fabric} if fabric else None
        return self.call("PUT", path, dict[str, Any], gzip.compress(text.encode(), compresslevel=1), params)

    def _exchange(self, method: str, target: str, content: bytes | None) -> tuple[HTTPResponse, bytes]:
        connection = self._connection()
        try:
            # A collector that refuses a body may answer and hang up before all of it is sent.
            with contextlib.suppress(ConnectionError, ssl.SSLError):
                _send(connection, method, target, content, self._headers)
            with connection.getresponse() as response:
                answer = response.read()
        except BaseException:
            connection.close()
            raise
        if response.will_close or self._closed:
            connection.close()
        else:
            self._idle.append(connection)
        return response, answer

    def _connection(self) -> HTTPConnection:
        while connection := self._take_idle():
            if not _hung_up(connection):
                return connection
            connection.close()
        if self._tls:
            connection = HTTPSConnection(self.host, self._port, timeout=self._timeout_seconds, context=self._tls)
        else:
            connection = HTTPConnection(self.host, self._port, timeout=self._timeout_seconds)
        connection.connect()
        return connection

    def _take_idle(self) -> HTTPConnection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None


def _send(connection: HTTPConnection, method: str, target: str, content: bytes | None, headers: dict[str, str]) -> None:
    """Sends a request. A large body goes in pieces, because the timeout applies to each write."""
    if content is None or len(content) <= _PIECE_BYTES:
        connection.request(method, target, content, headers)
    else:
        pieces = (content[start : start + _PIECE_BYTES] for start in range(0, len(content), _PIECE_BYTES))
        connection.request(method, target, pieces, {**headers, "Content-Length": str(len(content))})


def _split(url: str) -> SplitResult:
    if "@" in url:
        raise InputError("a collector URL cannot hold a password, which logs would show: set NETMON_TOKEN")
    with contextlib.suppress(ValueError):  # A bad port, bracket or host label raises this.
        parts = urlsplit(url if "://" in url else f"http://{url}")
        plain = url.isprintable() and " " not in url and not parts.query
        if plain and parts.scheme in _DEFAULT_PORTS and (parts.hostname or "").encode("idna") and parts.port != 0:
            return parts
    raise InputError(f"bad collector URL {url!r}: it should look like http://HOST:8493")


def _hung_up(idle: HTTPConnection) -> bool:
    """True if the collector has closed this idle connection, which is the only reason for it to be readable."""
    poller = select.poll()
    poller.register(idle.sock, select.POLLIN)
    return bool(poller.poll(0))


def _trust() -> ssl.SSLContext:
    # env NETMON_CA_FILE: Clients check the collector's certificate against this CA, in place of the system's.
    ca_file = os.environ.get("NETMON_CA_FILE")
    try:
        return ssl.create_default_context(cafile=Path(ca_file) if ca_file else None)
    except OSError as error:
        raise InputError(f"NETMON_CA_FILE={ca_file}: {error}") from None


def _reason(answer: bytes) -> str:
    try:
        return str(msgspec.json.decode(answer)["detail"])
    except (*_NOT_JSON, KeyError, TypeError):
        return answer[:200].decode(errors="replace")
