"""`netmon serve`"""

from __future__ import annotations

import contextlib
import gc
import logging
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from netmon.base import settings as settings_file
from netmon.base.errors import InputError
from netmon.terminal import common

HostOption = Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs a token.")]
PortOption = Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")]


def serve(
    host: HostOption = "127.0.0.1",
    port: PortOption = 8493,
    data_dir: Annotated[
        Path | None,
        typer.Option(envvar="NETMON_DATA_DIR", metavar="DIR", help="Default: ~/.local/state/netmon."),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(envvar="NETMON_CONFIG", metavar="FILE", help="Settings, in TOML.")
    ] = None,
    tls_cert: Annotated[
        Path | None, typer.Option(envvar="NETMON_TLS_CERT", metavar="FILE", help="Serve HTTPS with this PEM chain.")
    ] = None,
    tls_key: Annotated[
        Path | None, typer.Option(envvar="NETMON_TLS_KEY", metavar="FILE", help="Its key, if in a file of its own.")
    ] = None,
) -> None:
    """Run the collector."""
    from netmon.collector import server
    from netmon.collector.access import Access
    from netmon.collector.app import create_app
    from netmon.collector.service import Collector
    from netmon.collector.settings import CollectorSettings
    from netmon.storage.store import Store

    common.log_to_stderr()
    # Collecting old objects walks every port's state and stalls all requests, so it is left to the hourly housekeeping.
    gc.set_threshold(10_000, 1 << 30, 1 << 30)
    settings, access = settings_file.load(CollectorSettings, config), Access(os.environ)
    access.check_listening_on(host)
    if tls_key and not tls_cert:
        raise InputError("--tls-key needs --tls-cert")
    if tls := server.Tls(tls_cert, tls_key) if tls_cert else None:
        tls.check()
    data_dir = data_dir or Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "netmon"
    # uvicorn raises the signal again once it has stopped. Dying of it would leave the newest writes outside netmon.db.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with server.listen(host, port) as listener, contextlib.closing(Store(data_dir)) as store:
        app = create_app(Collector(settings, store), access)
        url = server.url_of(listener, "https" if tls else "http")
        logging.getLogger("netmon").info("listening on %s, with data in %s", url, data_dir)
        server.make_server(app, tls).run([listener])
