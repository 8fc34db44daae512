"""`netmon demo`"""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
import threading
from pathlib import Path
from typing import Annotated, Literal, get_args

import typer

from netmon.cli.serve import HostOption, PortOption
from netmon.terminal import common

Fault = Literal[
    "route_imbalance",
    "oversubscription",
    "incast",
    "slow_receiver",
    "link_degraded",
    "link_errors",
    "link_flapping",
    "link_down",
    "none",
]


def demo(
    fault: Annotated[
        Fault, typer.Option(metavar="KIND", help=f"What is wrong with the fabric: {', '.join(get_args(Fault))}.")
    ] = "route_imbalance",
    stage_seconds: Annotated[float, typer.Option(min=2, max=600, help="How long the job stays on 2 nodes.")] = 12,
    stay: Annotated[
        bool | None, typer.Option(help="Keep serving after the story. Default: only at a terminal.")
    ] = None,
    host: HostOption = "127.0.0.1",
    port: PortOption = 8493,
) -> None:
    """Play a simulated cluster. Behind the real collector, an EP job goes from 2 nodes to 4 and the link is named."""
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
        common.note(f"Everything here is simulated. The collector is listening on {url}, with its status page at /")
        clients = [stack.enter_context(Client(url, role)) for role in ("agent", "sweeper", "operator")]
        story = Story(fault, stage_seconds, *clients)
        story.play()
        if sys.stdout.isatty() if stay is None else stay:
            common.note(f"The job goes on. Try: curl {url}/health/fabric. Ctrl-C stops it.")
            story.run_for(float("inf"))
