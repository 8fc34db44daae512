"""The command `netmon demo`."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
import threading
from pathlib import Path

import click

from netmon.cli.serve import host_option, port_option
from netmon.terminal import common, options

FAULTS = (
    "route_imbalance",
    "oversubscription",
    "incast",
    "slow_receiver",
    "link_degraded",
    "link_errors",
    "link_flapping",
    "link_down",
    "none",
)


@click.command()
@click.option(
    "--fault",
    type=options.Choice(FAULTS),
    default="route_imbalance",
    metavar="KIND",
    help=f"What is wrong with the fabric: {', '.join(FAULTS)}.",
)
@click.option(
    "--stage-seconds", type=options.Number(float, 2, 600), default=12, help="How long the job stays on 2 nodes."
)
@click.option("--stay/--no-stay", default=None, help="Keep serving after the demo ends. Default: only at a terminal.")
@host_option
@port_option
def demo(fault: str, stage_seconds: float, stay: bool | None, host: str, port: int) -> None:
    """Run a simulated cluster. An EP job grows from 2 nodes to 4, and the real collector names the faulty link."""
    from netmon.cli.demo_story import Story, thresholds_for
    from netmon.client import Client
    from netmon.collector import server
    from netmon.collector.access import Access
    from netmon.collector.app import create_app
    from netmon.collector.service import Collector
    from netmon.collector.settings import CollectorSettings
    from netmon.storage.store import Store

    access = Access(os.environ)
    access.check_listening_on(host)
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(server.listen(host, port))
        store = stack.enter_context(contextlib.closing(Store(Path(stack.enter_context(tempfile.TemporaryDirectory())))))
        collector = Collector(CollectorSettings(thresholds=thresholds_for(stage_seconds)), store)
        web = server.make_server(create_app(collector, access))
        serving = threading.Thread(target=web.run, args=([listener],), daemon=True)
        url = server.url_of(listener).replace("0.0.0.0", "127.0.0.1")
        serving.start()
        stack.callback(serving.join)
        stack.callback(setattr, web, "should_exit", True)
        common.note(f"Everything here is simulated. The collector is listening on {url}, with its console at /")
        clients = [stack.enter_context(Client(url, role)) for role in ("agent", "sweeper", "operator")]
        story = Story(fault, stage_seconds, *clients)
        story.play()
        if sys.stdout.isatty() if stay is None else stay:
            common.note(f"The job goes on. Try: curl {url}/health/fabric. Ctrl-C stops it.")
            story.run_for(float("inf"))
