"""Reads each role's token from the environment, and makes and checks tokens that are bound to a node."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal
from urllib.parse import quote, unquote

from netmon.base.errors import InputError

TokenRole = Literal["agent", "sweeper", "operator", "reader"]
# env NETMON_TOKEN: This token has every role, which suits one person's few nodes.
SHARED_VARIABLE = "NETMON_TOKEN"
# env NETMON_NODE_SECRET: `netmon token` makes each node's own token from this secret, and the collector checks them
#   with it. It needs 24 characters, and belongs on no node.
NODE_SECRET_VARIABLE = "NETMON_NODE_SECRET"
_MIN_SECRET_CHARS = 24


def variable_for(role: TokenRole) -> str:
    # env NETMON_AGENT_TOKEN: This is the agents' token, or on a node that node's own.
    # env NETMON_SWEEPER_TOKEN: This is the sweepers' token.
    # env NETMON_OPERATOR_TOKEN: This is the operators' token.
    # env NETMON_READER_TOKEN: This is the readers' token. Until the collector has it, anyone may read.
    return f"NETMON_{role.upper()}_TOKEN"


def read_token(variable: str, environ: Mapping[str, str]) -> str | None:
    token = environ.get(variable, "").strip()
    if not (token.isascii() and token.isprintable()) or " " in token:
        raise InputError(f"{variable} may hold only printable ASCII characters, and no space")
    return token or None


def client_token(role: TokenRole, environ: Mapping[str, str]) -> str | None:
    variables = [variable_for(role), SHARED_VARIABLE]
    if role == "reader":
        variables.append(variable_for("operator"))
    return next(filter(None, (read_token(variable, environ) for variable in variables)), None)


def node_secret(environ: Mapping[str, str]) -> str | None:
    secret = read_token(NODE_SECRET_VARIABLE, environ)
    # The secret must be long, because any node can test guesses against its own token with no rate limit.
    if secret and len(secret) < _MIN_SECRET_CHARS:
        raise InputError(f"{NODE_SECRET_VARIABLE} needs {_MIN_SECRET_CHARS} characters: try openssl rand -hex 24")
    return secret


def node_token(secret: str, node: str) -> str:
    """Returns an agent token that is valid only for this node."""
    name = quote(node, safe="")
    return f"{name}.{_signature(secret, name)}"


def node_of(secret: str, token: str) -> str | None:
    """Returns the node that a token is bound to, or None if `node_token` did not make it with this secret."""
    import hmac

    name, _, signature = token.rpartition(".")
    return unquote(name) if hmac.compare_digest(signature.encode(), _signature(secret, name).encode()) else None


def _signature(secret: str, name: str) -> str:
    import hmac  # At the top of the file it would add 0.7 MB to every agent, and agents never sign a token.

    return hmac.digest(secret.encode(), f"netmon node {name}".encode(), "sha256").hex()
