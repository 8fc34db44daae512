"""Runs the application on uvicorn."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import resource
import socket
import ssl
from pathlib import Path
from typing import NamedTuple

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from netmon.base.errors import InputError
from netmon.collector.rate_limit import RateLimit
from netmon.collector.shortcut import ReportShortcut

HEADER_SECONDS = 30.0


class _BoundedHeaders(HttpToolsProtocol):
    """Closes a connection whose request's headers take too long. uvicorn would keep it for ever."""

    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._deadline = self.loop.call_later(HEADER_SECONDS, transport.abort)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self.cycle is None or self.cycle.response_complete:  # No request is being served.
            self._deadline = self._deadline or self.loop.call_later(HEADER_SECONDS, self.transport.abort)

    def on_headers_complete(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = None
        super().on_headers_complete()


class Tls(NamedTuple):
    certificate: Path
    key: Path | None  # none if the certificate's file holds it

    def check(self) -> None:
        """Raises InputError for files that cannot be used. uvicorn would find out later, with a traceback."""

        def no_passphrase() -> str:
            raise InputError(f"the key in {self.key or self.certificate} has a passphrase, which nobody can type here")

        files = " and ".join(str(path) for path in self if path)
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.certificate, self.key, no_passphrase)
        except ssl.SSLError as error:
            cause = (
                "the key is another certificate's"
                if "MISMATCH" in str(error)
                else "a PEM certificate and key are needed"
            )
            raise InputError(f"cannot use {files} for TLS: {cause}") from None
        except OSError as error:
            raise InputError(f"cannot read {files}: {error.strerror}") from None


def listen(host: str, port: int) -> socket.socket:
    """Binds the port here, since uvicorn would exit by itself if the port is taken."""
    try:
        family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0] if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=8192)
    except OSError as error:
        cause = "the port is in use; --port takes another" if error.errno == errno.EADDRINUSE else error.strerror
        raise InputError(f"cannot listen on {host}:{port}: {cause}") from None


def url_of(listener: socket.socket, scheme: str = "http") -> str:
    host, port = listener.getsockname()[:2]
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def make_server(app: FastAPI, tls: Tls | None = None) -> uvicorn.Server:
    with contextlib.suppress(ValueError, OSError):  # each agent keeps a connection open
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    config = uvicorn.Config(
        RateLimit(ReportShortcut(app), app.state.collector.settings.max_requests_per_second),
        http=_BoundedHeaders,
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        backlog=8192,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=3,
        ssl_certfile=tls.certificate if tls else None,
        ssl_keyfile=tls.key if tls else None,
    )
    return uvicorn.Server(config)
