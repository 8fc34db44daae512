"""Fetches one of UFM's telemetry endpoints."""

from __future__ import annotations

import ssl
import time
from collections.abc import Iterable

import httpx

from netmon.base.errors import InputError
from netmon.base.text import MAX_BYTES, to_text
from netmon.formats.ufm import Telemetry, parse_ufm

_TIMEOUT_SECONDS = 60.0
_MAX_ENDPOINTS = 64


class Endpoint:
    def __init__(self, url: httpx.URL) -> None:
        self._url = url
        self.name = f"UFM at {url.copy_with(userinfo=b'')}"  # without a password

    def read(self) -> Telemetry:
        return parse_ufm(to_text(self._fetch()))

    def _fetch(self) -> bytes:
        body, deadline = bytearray(), time.monotonic() + _TIMEOUT_SECONDS
        verify = self._url.scheme == "https" and ssl.create_default_context()  # the system's, or SSL_CERT_FILE
        try:
            with httpx.stream("GET", self._url, timeout=_TIMEOUT_SECONDS, verify=verify, trust_env=False) as response:
                if not response.is_success:
                    raise InputError(f"it answered {response.status_code} {response.reason_phrase}")
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > MAX_BYTES or time.monotonic() > deadline:
                        raise InputError("its answer is too long; add ?num_shards=N to the URL, or use /cset/NAME")
        except httpx.HTTPError as error:
            raise InputError(f"cannot read it: {error or type(error).__name__}") from None
        return bytes(body)


def endpoints_of(urls: Iterable[str]) -> list[Endpoint]:
    """A URL that has `num_shards` and no `shard` stands for all its shards."""
    found = [shard for url in urls for shard in _shards(_checked(url))]
    if len(found) > _MAX_ENDPOINTS:
        raise InputError(f"--ufm takes at most {_MAX_ENDPOINTS} endpoints and shards")
    return list(map(Endpoint, dict.fromkeys(found)))


def _checked(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL as error:
        raise InputError(f"bad --ufm URL: {error}") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise InputError("bad --ufm URL: it should look like http://HOST:9001/csv/metrics")
    return url.copy_with(path="/metrics") if url.path == "/" else url


def _shards(url: httpx.URL) -> list[httpx.URL]:
    count = url.params.get("num_shards")
    if count is None or "shard" in url.params:
        return [url]
    if count not in map(str, range(1, _MAX_ENDPOINTS + 1)):
        raise InputError(f"bad --ufm URL: num_shards must be from 1 to {_MAX_ENDPOINTS}")
    # All the ports of a switch have one port GUID, so they stay in one shard.
    field = url.params.get("sharding_field", "port_guid")
    return [url.copy_merge_params({"shard": number, "sharding_field": field}) for number in range(int(count))]
