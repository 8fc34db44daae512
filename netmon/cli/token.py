"""`netmon token`"""

from __future__ import annotations

import os
from typing import Annotated

import typer

from netmon.base import hostlists, tokens
from netmon.base.errors import InputError
from netmon.base.text import printable
from netmon.terminal import common


def token(
    nodes: Annotated[str, typer.Argument(metavar="HOSTLIST", help="The names that the agents report as.")],
    as_json: common.JsonOption = False,
) -> None:
    """Print an agent's token for each node. It speaks for that node alone, and is made from NETMON_NODE_SECRET."""
    secret = tokens.node_secret(os.environ)
    if secret is None:
        raise InputError(f"set {tokens.NODE_SECRET_VARIABLE} to the value that the collector has")
    made = {name: tokens.node_token(secret, name) for name in hostlists.expand(nodes)}
    if as_json:
        common.print_json(made)
    else:
        print("\n".join(f"{printable(name)} {value}" for name, value in made.items()))
