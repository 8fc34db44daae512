"""Talks to a collector, for the commands and for the agent."""

from __future__ import annotations

import os
import ssl
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any, TypeVar

import httpx
import msgspec

from netmon.model.errors import CollectorError, InputError
from netmon.model.tokens import TokenRole, client_token

T = TypeVar("T")


class Client:
    """Tokens and the private CA come from the environment, so that no process list shows them."""

    def __init__(self, url: str, role: TokenRole, timeout_seconds: float = 10.0) -> None:
        if "@" in url:
            raise InputError("a collector URL cannot hold a password, which logs would show: set NETMON_TOKEN")
        try:
            self.url = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL as error:
            raise InputError(f"bad collector URL {url!r}: {error}") from None
        if self.url.scheme not in ("http", "https") or not self.url.host or not 0 <= (self.url.port or 0) <= 65535:
            raise InputError(f"bad collector URL {url!r}: it should look like http://HOST:8493")
        token = client_token(role, os.environ)
        self._http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=timeout_seconds,
            verify=_trust() if self.url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            trust_env=False,  # a site's web proxy does not lead to the cluster's own collector
        )

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def call(
        self,
        method: str,
        path: str,
        reply: type[T],
        body: Any = None,
        params: Mapping[str, str] | None = None,
        also_ok: Container[int] = (),
    ) -> T:
        """`body` is sent as it is if it is bytes, else as JSON."""
        content = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        try:
            response = self._http.request(method, path, content=content, params=params)
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            if "CERTIFICATE_VERIFY_FAILED" in cause:
                cause += " (NETMON_CA_FILE names a private CA)"
            raise CollectorError(f"cannot reach the collector at {self.url}: {cause}") from None
        status = response.status_code
        if not response.is_success and status not in also_ok:
            raise CollectorError(f"the collector answered {status}: {_reason(response)}", status)
        try:
            return msgspec.json.decode(response.content, type=reply)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise CollectorError(f"{self.url} answered {status}, but not as a netmon collector does: {error}") from None


def _trust() -> ssl.SSLContext:
    ca_file = os.environ.get("NETMON_CA_FILE")
    try:
        return ssl.create_default_context(cafile=Path(ca_file) if ca_file else None)
    except OSError as error:
        raise InputError(f"NETMON_CA_FILE={ca_file}: {error}") from None


def _reason(response: httpx.Response) -> str:
    try:
        return str(response.json()["detail"])
    except (ValueError, KeyError, TypeError):
        return response.text[:200] or response.reason_phrase
