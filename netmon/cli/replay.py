"""The command `netmon replay`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

from netmon.base import hostlists
from netmon.terminal import common, options


@click.command()
@click.argument(
    "folders",
    nargs=-1,
    required=True,
    type=options.PATH,
    metavar="DIR",
    help="One or more recordings, judged together.",
)
@options.only_nodes
@options.only_fabric
@options.as_json
def replay(folders: Sequence[Path], nodes: str | None, fabric: str | None, as_json: bool) -> None:
    """Print the fabric's health as of a recording's end."""
    from netmon.engine.health import health_of
    from netmon.engine.replay import replay as play
    from netmon.storage.recording import read_recordings

    engine, now = play(read_recordings(folders))
    common.show_health(health_of(engine, now, None if nodes is None else hostlists.expand(nodes), fabric), as_json)
