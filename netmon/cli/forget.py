"""`netmon forget`"""

from __future__ import annotations

from typing import Annotated

import typer

from netmon.base import hostlists
from netmon.terminal import common


def forget(
    names: Annotated[str, typer.Argument(metavar="HOSTLIST", help="Nodes, or switches.")],
    collector: common.CollectorOption = common.DEFAULT_COLLECTOR,
) -> None:
    """Drop nodes or switches that were removed or recabled. One that still reports is learnt afresh."""
    from netmon.client import Client

    with Client(collector, "operator") as client:
        for name in hostlists.expand(names):
            client.call("DELETE", "/api/v1/roster", dict[str, str], params={"name": name})
            common.note(f"forgot {name}")
