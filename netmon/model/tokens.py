"""Which environment variable holds the token for which role."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from netmon.model.errors import InputError

TokenRole = Literal["agent", "sweeper", "operator", "reader"]
SHARED_VARIABLE = "NETMON_TOKEN"


def variable_for(role: TokenRole) -> str:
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
