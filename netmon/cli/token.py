"""The command `netmon token`."""

from __future__ import annotations

import os

import click

from netmon.base import hostlists, tokens
from netmon.base.errors import InputError
from netmon.base.text import printable
from netmon.terminal import common, options


@click.command()
@click.argument("nodes", metavar="HOSTLIST", help="The node names that the agents report under.")
@options.as_json
def token(nodes: str, as_json: bool) -> None:
    """Print an agent's token for each node. It is valid only for that node, and is derived from NETMON_NODE_SECRET."""
    secret = tokens.node_secret(os.environ)
    if secret is None:
        raise InputError(f"set {tokens.NODE_SECRET_VARIABLE} to the value that the collector has")
    made = {name: tokens.node_token(secret, name) for name in hostlists.expand(nodes)}
    if as_json:
        common.print_json(made)
    else:
        print("\n".join(f"{printable(name)} {value}" for name, value in made.items()))
