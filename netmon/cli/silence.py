"""The command `netmon silence`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from netmon.base import hostlists
from netmon.base.errors import CollectorError, InputError
from netmon.base.times import duration_seconds
from netmon.model.silence import MAX_SILENCE_SECONDS, Silence, SilenceReply, SilenceRequest, UnknownName
from netmon.terminal import common, options

if TYPE_CHECKING:
    from netmon.client import Client

_DEFAULT_SECONDS = 2 * 3600
_PATH = "/api/v1/silences"
_MAX_WARNINGS = 10


@click.command()
@click.option("--nodes", metavar="HOSTLIST", help="Nodes to silence.")
@click.option("--link", "links", multiple=True, metavar="PORT", help="Either end of a link, such as leaf1/33.")
@click.option("--switch", "switches", multiple=True, metavar="NAME", help="A switch's name or GUID, with its cables.")
@click.option("--fabric", metavar="NAME", help="The fabric that is meant, where two have a switch of that name.")
@click.option("--for", "duration", metavar="TIME", help="How long, such as 30m, 1h30m or 1d. Default: 2h.")
@click.option("--reason", default="", show_default=False, help="Text to show beside the findings.")
@click.option("--end", metavar="ID", help="End this silence now.")
@options.collector
@options.as_json
def silence(
    nodes: str | None,
    links: Sequence[str],
    switches: Sequence[str],
    fabric: str | None,
    duration: str | None,
    reason: str,
    end: str | None,
    collector: str,
    as_json: bool,
) -> None:
    """Silence nodes, links or switches under maintenance. With no option, list the silences."""
    from netmon.client import Client
    from netmon.terminal import render

    request = None
    if nodes is not None or links or switches:
        names = [] if nodes is None else hostlists.expand(nodes)
        if not all(map(str.strip, switches)):
            raise InputError("--switch needs a switch's name or GUID")
        request = SilenceRequest(
            nodes=names,
            links=[_link_end(link) for link in links],
            switches=list(switches),
            seconds=_seconds(duration),
            reason=reason,
            fabric=fabric,
        )
    elif duration is not None or reason or fabric:
        raise InputError("say what to silence, with --nodes, --link or --switch")
    with Client(collector, "operator" if request or end else "reader") as client:
        if end:
            client.call("DELETE", f"{_PATH}/{end}", dict[str, str])
        if request:
            _warn(_set(client, request).unknown)
        silences = client.call("GET", _PATH, list[Silence])
    if as_json:
        common.print_json(silences)
    elif not silences:
        print("No silences.")
    else:
        render.print_silences(silences)


def _set(client: Client, request: SilenceRequest) -> SilenceReply:
    """An older collector ignores `switches`: it takes the rest of the request, or refuses it as empty."""
    too_old = CollectorError("this collector is too old to silence a switch, so nothing was silenced: upgrade it")
    try:
        reply = client.call("POST", _PATH, SilenceReply, request)
    except CollectorError as error:
        if request.switches and "needs a node or a link" in str(error):
            raise too_old from None
        raise
    if request.switches and not reply.switches:
        client.call("DELETE", f"{_PATH}/{reply.id}", dict[str, str])
        raise too_old
    return reply


def _warn(unknown: Sequence[UnknownName]) -> None:
    for own in unknown[:_MAX_WARNINGS]:
        guess = f" Did you mean {' or '.join(own.near)}?" if own.near else ""
        common.note(f"warning: the collector knows no {own.what} called {own.name}.{guess}")
    if len(unknown) > _MAX_WARNINGS:
        rest = [own.name for own in unknown[_MAX_WARNINGS:]]
        common.note(f"warning: nor does it know {hostlists.compress(rest)}.")
    if unknown:
        common.note("The silence is set, but it covers an unknown name only once something reports under that name.")


def _link_end(text: str) -> str:
    """Returns the port that `text` names. For a whole link, as a finding prints it, that is the first end."""
    end = text.partition("->")[0].strip()
    if not re.fullmatch(r".+/.+", end):
        raise InputError(f"--link {text!r} is not a port such as leaf1/33, gpu01/mlx5_0/1 or gpu01/eth0")
    return end


def _seconds(text: str | None) -> float:
    if text is None:
        return _DEFAULT_SECONDS
    if (seconds := duration_seconds(text)) is None:
        raise InputError(f"--for {text!r} is not a time such as 30m, 1h30m or 1d")
    if not 0 < seconds <= MAX_SILENCE_SECONDS:
        raise InputError(f"--for must be more than 0, and at most {MAX_SILENCE_SECONDS // 86400} days")
    return seconds
