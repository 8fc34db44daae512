"""Asks a server that has Prometheus's query API, and copes with one that is busy, limited or away."""

from __future__ import annotations

import ipaddress
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic, sleep
from typing import Any

import httpx
import msgspec

from netmon import __version__
from netmon.base.errors import InputError, NetmonError
from netmon.base.text import read_text

_TIMEOUT_SECONDS, _CONNECT_SECONDS = 60.0, 10.0
_MAX_ANSWER_BYTES = 96 << 20
_PAUSES_SECONDS = (1.0, 2.0, 4.0, 8.0, 15.0)
_LONGEST_PAUSE_SECONDS = 60.0
_BUSY_STATUSES = (429, 500, 502, 503)
_TOO_MUCH = re.compile(r"too many|too large|limit|exceed|exhausted", re.IGNORECASE)
_QUERY = re.compile(r"\{__name__[^{}]*\}")
_SECRET_HEADER = re.compile(r"auth|token|key|secret|cookie|password")
_SHORTEST_SECRET_CHARS = 4
_TOO_SLOW = re.compile(r"timed out|\btimeout\b|deadline", re.IGNORECASE)
# Thanos would mix two replicas' times in one series. It and VictoriaMetrics would answer with a part of the series.
_WHOLE_AND_RAW = {"dedup": "false", "partial_response": "false", "deny_partial_response": "1"}
_HINTS = {
    401: "NETMON_PROMETHEUS_TOKEN gives it a token, and --prometheus-tenant a tenant",
    403: "check NETMON_PROMETHEUS_TOKEN and --prometheus-tenant",
    404: "the URL is what comes before /api/v1, such as http://HOST:9090 or http://HOST/prometheus",
}


class ServerError(NetmonError):
    """The server could not be reached, or refused a query."""


class TooMuchError(ServerError):
    """A smaller query may succeed."""


class TooSlowError(TooMuchError):
    """A smaller query may succeed, unless the server answers none at all."""


class _BusyError(ServerError):
    pause_seconds = 0.0  # The server asked for this long a pause.


@dataclass(frozen=True)
class Access:
    """Where a server is, and how to be let in."""

    url: str = field(repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    token_file: Path | None = None  # It is read for each query, since Kubernetes replaces its tokens.
    ca_file: Path | None = None
    cert_file: Path | None = None  # This holds the client's certificate, and its key unless `key_file` does.
    key_file: Path | None = None


class _Answer(msgspec.Struct):
    status: str
    data: dict[str, msgspec.Raw] = {}
    error: str = ""
    warnings: list[str] | None = None


class _Instant(msgspec.Struct):
    value: tuple[float, float]


class Server:
    """Without `is_patient` a query is tried once, for a caller that will soon ask again anyway."""

    def __init__(self, access: Access, is_patient: bool = True) -> None:
        url, self._token_file = _checked(access.url), access.token_file
        self.name = f"Prometheus at {url.copy_with(userinfo=b'', query=None, fragment=None)}"  # without a password
        self.warnings: list[str] = []
        self._url = url.copy_with(path=re.sub(r"(/graph|/query|/api/v1(/query)?)?/*$", "", url.path) + "/api/v1/query")
        # Compressing takes a server longer than sending over loopback does.
        packing = "identity" if _is_loopback(url.host) else "gzip"
        headers = {"User-Agent": f"netmon/{__version__}", "Accept-Encoding": packing} | access.headers
        self._client = httpx.Client(
            headers=headers | self._token_header(),
            timeout=httpx.Timeout(_TIMEOUT_SECONDS, connect=_CONNECT_SECONDS),
            verify=url.scheme == "https" and _tls(access),
            trust_env=False,
        )
        self._is_patient, self._has_answered = is_patient, False

    def close(self) -> None:
        self._client.close()

    def now(self) -> float:
        """Returns the time by the server's clock, which is that of its samples."""
        # A scalar has another shape on VictoriaMetrics, and its time() is half a minute behind.
        return float(self.query("vector(0)", None, tuple[_Instant])[0].value[0])

    def query(self, expression: str, at: float | None, kind: Any) -> Any:
        """Returns the result of an instant query, decoded as `kind`."""
        params = {"query": expression, **_WHOLE_AND_RAW} | ({} if at is None else {"time": f"{at:.3f}"})
        for pause_seconds in _PAUSES_SECONDS if self._is_patient else ():
            try:
                return self._ask(params, kind)
            except _BusyError as error:
                if not self._has_answered:  # The address is more likely wrong than the server away.
                    raise
                sleep(min(max(pause_seconds, error.pause_seconds), _LONGEST_PAUSE_SECONDS))
        return self._ask(params, kind)

    def _ask(self, params: dict[str, str], kind: Any) -> Any:
        response, body = self._fetch(params)
        self._has_answered = True
        if not response.is_success:
            raise self._refusal(response, body)
        try:
            answer = msgspec.json.decode(body, type=_Answer)
            if answer.status != "success":
                raise self._refusal(response, body)
            self.warnings += (own[:300] for own in answer.warnings or () if own[:300] not in self.warnings)
            return msgspec.json.decode(answer.data.get("result", b""), type=kind, strict=False)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise ServerError(f"{self.name} did not answer as Prometheus does ({error}); {_HINTS[404]}") from None

    def _fetch(self, params: dict[str, str]) -> tuple[httpx.Response, bytearray]:
        body, deadline = bytearray(), monotonic() + 2 * _TIMEOUT_SECONDS
        try:
            with self._client.stream("GET", self._url.copy_merge_params(params), headers=self._token_header()) as reply:
                for chunk in reply.iter_bytes():
                    body += chunk
                    if len(body) > _MAX_ANSWER_BYTES:
                        raise TooMuchError(f"{self.name} gave an answer of over {_MAX_ANSWER_BYTES >> 20} MiB")
                    if monotonic() > deadline:
                        raise httpx.ReadTimeout("")
                return reply, body
        except httpx.ReadTimeout:
            raise TooSlowError(f"{self.name} did not answer within {_TIMEOUT_SECONDS:g} s") from None
        except httpx.HTTPError as error:
            cause = str(error)[:200] or type(error).__name__
            cause += " (NETMON_PROMETHEUS_CA_FILE names a private CA)" * ("CERTIFICATE_VERIFY_FAILED" in cause)
            raise _BusyError(f"cannot reach {self.name}: {cause}") from None

    def _token_header(self) -> dict[str, str]:
        if self._token_file is None:
            return {}
        if not re.fullmatch(r"[!-~]+", token := read_text(self._token_file).strip()):
            raise InputError(f"{self._token_file} should hold a token and nothing else")
        return {"Authorization": f"Bearer {token}"}

    def _masked(self, text: str, request: httpx.Request) -> str:
        """A proxy may quote the credentials that it refuses, and the collector shows the error to every reader."""
        sent = (value for name, value in request.headers.items() if _SECRET_HEADER.search(name))
        secrets = {*(value.rpartition(" ")[2] for value in sent), self._url.password, *self._url.params.values()}
        for secret in sorted((own for own in secrets if len(own) >= _SHORTEST_SECRET_CHARS), key=len, reverse=True):
            text = text.replace(secret, "***")
        return text

    def _refusal(self, response: httpx.Response, body: bytearray) -> ServerError:
        status = response.status_code
        try:
            reason = msgspec.json.decode(body, type=_Answer).error
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            reason = "" if body.lstrip().startswith(b"<") else body[:20_000].decode(errors="replace")
        reason = self._masked(reason[:20_000], response.request)
        reason = _QUERY.sub("{...}", reason)  # The cause may come after a copy of the query.
        text = f"{self.name} answered {status}: {' '.join(reason[:400].split()) or response.reason_phrase}"
        if response.has_redirect_location:  # The token must not go to an address that nobody gave.
            place = re.sub(r"(?<=//)[^/]*@|[?#].*", "", response.headers["location"])
            return ServerError(f"{text}; it points to {place[:200]}")
        if status in _HINTS:
            return ServerError(f"{text}; {_HINTS[status]}")
        if status == 504 or _TOO_SLOW.search(reason):
            return TooSlowError(text)
        if status in (413, 414) or (status != 429 and _TOO_MUCH.search(reason)):
            return TooMuchError(text)
        if status not in _BUSY_STATUSES:
            return ServerError(text)
        error = _BusyError(text)
        if (asked := response.headers.get("retry-after", "")).isdecimal():
            error.pause_seconds = float(asked)
        return error


def _checked(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text.strip() if "://" in text else f"http://{text.strip()}")
        if "@" in url.path + url.fragment or (b"@" in url.query and url.path == "/"):  # It would be shown as the host.
            raise InputError("bad Prometheus URL: in a password, write / as %2F, ? as %3F and # as %23")
        if url.scheme in ("http", "https") and url.host.encode("idna") and (url.port or 0) < 65536:
            return url
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise InputError("bad Prometheus URL: it should look like http://HOST:9090")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _tls(access: Access) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=access.ca_file)
    except OSError as error:
        raise InputError(f"cannot use the CA file {access.ca_file}: {error}") from None
    try:
        if access.cert_file:
            context.load_cert_chain(access.cert_file, access.key_file, password=str)  # It never asks for a passphrase.
    except OSError as error:
        raise InputError(f"cannot use the client certificate {access.cert_file}: {error}") from None
    return context
