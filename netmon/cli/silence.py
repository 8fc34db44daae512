"""`netmon silence`"""

from __future__ import annotations

import re
import time
from typing import Annotated

import typer

from netmon.cli import common
from netmon.model import hostlists
from netmon.model.errors import InputError
from netmon.model.silence import Silence, SilenceRequest

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PATH = "/api/v1/silences"


def silence(
    nodes: Annotated[str | None, typer.Option(metavar="HOSTLIST", help="Nodes to silence.")] = None,
    links: Annotated[
        list[str] | None, typer.Option("--link", metavar="PORT", help="Either end of a link, such as leaf1/33.")
    ] = None,
    duration: Annotated[str, typer.Option("--for", metavar="TIME", help="Such as 30m, 2h or 1d.")] = "2h",
    reason: Annotated[str, typer.Option(help="Shown beside the findings.")] = "",
    end: Annotated[str | None, typer.Option(metavar="ID", help="End this silence now.")] = None,
    collector: common.CollectorOption = common.DEFAULT_COLLECTOR,
    as_json: common.JsonOption = False,
) -> None:
    """Silence nodes or links under maintenance for a while. With no option, list the silences."""
    from netmon.cli import render
    from netmon.client import Client

    changing = nodes is not None or links or end
    with Client(collector, "operator" if changing else "reader") as client:
        if end:
            client.call("DELETE", f"{_PATH}/{end}", dict[str, str])
        if nodes is not None or links:
            names = [] if nodes is None else hostlists.expand(nodes)
            request = SilenceRequest(nodes=names, links=links or [], seconds=_seconds(duration), reason=reason)
            client.call("POST", _PATH, Silence, request)
        silences = client.call("GET", _PATH, list[Silence])
    if as_json:
        common.print_json(silences)
    elif not silences:
        print("No silences.")
    else:
        rows = (
            [s.id, time.ctime(s.until), " ".join(filter(None, [hostlists.compress(s.nodes), *s.links])), s.reason]
            for s in silences
        )
        render.print_table(render.console(), ["id", "until", "what", "reason"], rows)


def _seconds(text: str) -> float:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhd])", text.strip().lower())
    if not match:
        raise InputError(f"--for {text!r} is not a time such as 30m, 2h or 1d")
    return float(match[1]) * _UNIT_SECONDS[match[2]]
