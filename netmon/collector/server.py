"""Runs the application on uvicorn."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import functools
import gc
import itertools
import resource
import selectors
import socket
import ssl
from pathlib import Path
from typing import NamedTuple

import uvicorn
from fastapi import FastAPI

from netmon.base.errors import InputError
from netmon.collector.connection import IDLE_SECONDS, ROUND_SECONDS, Connection, close_overdue, read_round
from netmon.collector.rate_limit import RateLimit
from netmon.collector.routes.at_once import AtOnce

_ACCEPTORS = 64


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


def acceptors(listener: socket.socket) -> list[socket.socket]:
    """Returns copies of a socket to serve on.

    libuv accepts one connection from each in a turn of the loop. With one alone, a busy collector could not take in a
    large cluster's agents after a restart.
    """
    return [listener.dup() for _ in range(_ACCEPTORS)]


def url_of(listener: socket.socket, scheme: str = "http") -> str:
    host, port = listener.getsockname()[:2]
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, resting: selectors.BaseSelector) -> None:
        super().__init__(config)
        self._resting = resting

    async def main_loop(self) -> None:
        """uvicorn's own loop only sleeps and ticks. The rounds go with it, since each waking has its cost."""
        closing = asyncio.create_task(close_overdue(self.server_state.connections))
        for count in itertools.count():
            if await self.on_tick(count):
                break
            await asyncio.sleep(ROUND_SECONDS)
            await read_round(self._resting)
        closing.cancel()
        await asyncio.wait([closing])


def make_server(app: FastAPI, tls: Tls | None = None) -> uvicorn.Server:
    with contextlib.suppress(ValueError, OSError):  # each agent keeps a connection open
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # A full run of the garbage collector walks all those connections, which takes 0.3 s for 16,384. So it is rare.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    collector = app.state.collector
    limit = RateLimit(app, collector.settings.max_requests_per_second)
    offer, resting = AtOnce(collector, app.state.access, limit).offer, selectors.DefaultSelector()
    config = uvicorn.Config(
        limit,
        http=functools.partial(Connection, offer, resting),  # type: ignore[arg-type]
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        backlog=8192,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=3,
        ssl_certfile=tls.certificate if tls else None,
        ssl_keyfile=tls.key if tls else None,
    )
    return _Server(config, resting)
