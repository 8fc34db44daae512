"""The command `netmon serve`."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from netmon.base import settings as settings_file
from netmon.base.errors import InputError
from netmon.cli.prometheus import source_options
from netmon.terminal import common, options

if TYPE_CHECKING:
    from netmon.importers.prometheus.importer import Source

host_option = click.option(
    "--host", default="127.0.0.1", help="The address to listen on. Any but loopback needs a token."
)
port_option = click.option("--port", type=options.Number(int, 0, 65535), default=8493, help="The port to listen on.")


def _path_option(
    flag: str, variable: str, metavar: str, text: str
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(flag, type=options.PATH, envvar=variable, show_envvar=True, metavar=metavar, help=text)


# env NETMON_DATA_DIR: The collector keeps its database here (`--data-dir`), which must be a local filesystem. The
#   default is `~/.local/state/netmon`.
# env XDG_STATE_HOME: It replaces `~/.local/state` for the collector's database and the check's state file.
# env NETMON_CONFIG: This is the collector's settings file (`--config`).
# env NETMON_TLS_CERT: The collector serves HTTPS with this PEM certificate chain (`--tls-cert`).
# env NETMON_TLS_KEY: This file has that certificate's key, if the chain's file does not (`--tls-key`).
# env NETMON_FROM_PROMETHEUS: The collector follows other exporters' series at this URL (`--from-prometheus`).
@click.command()
@host_option
@port_option
@_path_option("--data-dir", "NETMON_DATA_DIR", "DIR", "Where the database is kept. Default: ~/.local/state/netmon.")
@_path_option("--config", "NETMON_CONFIG", "FILE", "Settings, in TOML.")
@_path_option("--tls-cert", "NETMON_TLS_CERT", "FILE", "Serve HTTPS with this PEM certificate chain.")
@_path_option("--tls-key", "NETMON_TLS_KEY", "FILE", "The certificate's key, if it is in a separate file.")
@click.option("--kubernetes", is_flag=True, help="Take jobs from the cluster's pods. The settings can add taints.")
@source_options("--from-prometheus", "Follow other exporters' series in this server.", "NETMON_FROM_PROMETHEUS")
def serve(
    host: str,
    port: int,
    data_dir: Path | None,
    config: Path | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    kubernetes: bool,
    source: Source | None,
) -> None:
    """Run the collector."""
    from netmon.collector import server
    from netmon.collector.access import Access
    from netmon.collector.app import create_app
    from netmon.collector.service import Collector
    from netmon.collector.settings import CollectorSettings
    from netmon.storage.store import Store, StoreError

    common.log_to_stderr()
    settings, access = settings_file.load(CollectorSettings, config), Access(os.environ)
    access.check_listening_on(host)
    if tls_key and not tls_cert:
        raise InputError("--tls-key needs --tls-cert")
    if tls := server.Tls(tls_cert, tls_key) if tls_cert else None:
        tls.check()
    if kubernetes:
        from netmon.collector.kubernetes.api import Api
        from netmon.collector.kubernetes.cluster import Cluster

        api = Api()
    elif settings.kubernetes.taint:
        raise InputError(f"kubernetes.taint in {config} needs --kubernetes")
    data_dir = data_dir or Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "netmon"
    # uvicorn raises the signal again once it has stopped. Dying of it would leave the newest writes outside netmon.db.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with server.listen(host, port) as listener, contextlib.closing(Store(data_dir)) as store:
        app = create_app(collector := Collector(settings, store), access, source=source)
        if kubernetes:
            collector.kubernetes = Cluster(api, collector.engine, settings.kubernetes, collector.clock)
        url = server.url_of(listener, "https" if tls else "http")
        logging.getLogger("netmon").info("listening on %s, with data in %s", url, data_dir)
        try:
            server.make_server(app, tls).run(server.acceptors(listener))
        except (SystemExit, KeyboardInterrupt):
            if not collector.saver.error:
                raise
        if error := collector.saver.error:
            raise StoreError(f"stopped without saving the latest changes: cannot write to {store.path}: {error}")
