"""Who may do what."""

from __future__ import annotations

import hmac
import ipaddress
import socket
from collections.abc import Mapping
from typing import get_args

from fastapi import HTTPException, Request

from netmon.model.errors import InputError
from netmon.model.tokens import SHARED_VARIABLE, TokenRole, read_token, variable_for

_ROLES: tuple[TokenRole, ...] = get_args(TokenRole)


class Access:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._own = {role: read_token(variable_for(role), environ) for role in _ROLES}
        self._shared = read_token(SHARED_VARIABLE, environ)
        self.is_open = not (self._shared or any(self._own[role] for role in _ROLES if role != "reader"))

    def check_listening_on(self, host: str) -> None:
        if self.is_open and not _is_loopback(host):
            raise InputError(
                f"listening on {host or 'every address'} needs a token, or anyone could start probes: "
                f"set {SHARED_VARIABLE} here and for the agents (openssl rand -hex 24 makes one)"
            )

    def roles(self, request: Request) -> set[TokenRole]:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        given = token.strip().encode("latin-1") if scheme.lower() == "bearer" else b""

        def matches(known: str | None) -> bool:
            return known is not None and hmac.compare_digest(given, known.encode())

        if matches(self._shared):
            return set(_ROLES)
        roles = {role for role in _ROLES if matches(self._own[role])}
        if self._own["reader"] is None or "operator" in roles:
            roles.add("reader")
        # With no token to stop it, any web page in a local browser could write here. Only browsers send an Origin.
        if self.is_open and "origin" not in request.headers:
            roles.update(("agent", "sweeper", "operator"))
        return roles

    def require(self, request: Request, *any_of: TokenRole) -> set[TokenRole]:
        roles = self.roles(request)
        if roles.isdisjoint(any_of):
            wanted = f"this needs the {any_of[0]}'s token: set {variable_for(any_of[0])} or {SHARED_VARIABLE}"
            has_token = bool(roles - {"reader"}) or bool(self._own["reader"] and roles)
            raise HTTPException(403 if has_token else 401, wanted, headers={"WWW-Authenticate": "Bearer"})
        return roles


def _is_loopback(host: str) -> bool:
    try:
        found = socket.getaddrinfo(host, None, flags=socket.AI_PASSIVE) if host else []
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {host}: {error}") from None
    return bool(found) and all(ipaddress.ip_address(entry[4][0]).is_loopback for entry in found)
