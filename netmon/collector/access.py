"""Works out a request's roles from its token, and refuses a request that lacks the role which it needs."""

from __future__ import annotations

import hmac
import ipaddress
import re
import socket
from collections.abc import Mapping, Sequence
from typing import NamedTuple, get_args

from fastapi import HTTPException, Request

from netmon.base.errors import InputError
from netmon.base.tokens import SHARED_VARIABLE, TokenRole, node_of, node_secret, read_token, variable_for

_ROLES: tuple[TokenRole, ...] = get_args(TokenRole)
_LOOPBACK_HOST = re.compile(rb"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")


class Caller(NamedTuple):
    roles: set[TokenRole]
    node: str | None = None  # The caller's token is bound to this node.

    def objection_to(self, node: str) -> str | None:
        return None if self.node in (None, node) else f"this token speaks for {self.node} only, not for {node}"


class Access:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._own = {role: read_token(variable_for(role), environ) for role in _ROLES}
        self._shared = read_token(SHARED_VARIABLE, environ)
        self._node_secret = node_secret(environ)
        writers = [self._own[role] for role in _ROLES if role != "reader"]
        self.is_open = not any([self._shared, self._node_secret, *writers])

    def check_listening_on(self, host: str) -> None:
        if self.is_open and not _is_loopback(host):
            raise InputError(
                f"listening on {host or 'every address'} needs a token, or anyone could start probes: "
                f"set {SHARED_VARIABLE} here and for the agents (openssl rand -hex 24 makes one)"
            )

    def identify(self, headers: Sequence[tuple[bytes, bytes]]) -> Caller:
        """The headers are as ASGI gives them."""
        first = dict(reversed(headers))
        scheme, _, token = first.get(b"authorization", b"").decode("latin-1").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        given = token.encode("latin-1")
        if self._shared and hmac.compare_digest(given, self._shared.encode()):
            return Caller(set(_ROLES))
        roles = {role for role, known in self._own.items() if known and hmac.compare_digest(given, known.encode())}
        node = node_of(self._node_secret, token) if self._node_secret and not roles else None
        if node is not None:
            roles.add("agent")
        if self._own["reader"] is None or "operator" in roles:
            roles.add("reader")
        # With no token to stop it, any web page in a local browser could write here. Only browsers send an Origin.
        if self.is_open and b"origin" not in first:
            roles.update(("agent", "sweeper", "operator"))
        elif self.is_open and _is_own_page(first):
            roles.add("operator")
        return Caller(roles, node)

    def require(self, request: Request, *any_of: TokenRole) -> Caller:
        caller = self.identify(request.scope["headers"])
        if caller.roles.isdisjoint(any_of):
            wanted = f"this needs the {any_of[0]}'s token: set {variable_for(any_of[0])} or {SHARED_VARIABLE}"
            has_token = bool(caller.roles - {"reader"}) or bool(self._own["reader"] and caller.roles)
            raise HTTPException(403 if has_token else 401, wanted, headers={"WWW-Authenticate": "Bearer"})
        return caller


def _is_own_page(headers: Mapping[bytes, bytes]) -> bool:
    """True for the console, opened at a loopback address. Any other name could be a stranger's that now points here."""
    host = headers.get(b"host", b"")
    return bool(_LOOPBACK_HOST.fullmatch(host)) and headers[b"origin"] in (b"http://" + host, b"https://" + host)


def _is_loopback(host: str) -> bool:
    try:
        found = socket.getaddrinfo(host, None, flags=socket.AI_PASSIVE) if host else []
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {host}: {error}") from None
    return bool(found) and all(ipaddress.ip_address(entry[4][0]).is_loopback for entry in found)
