"""Fetches switch counters from UFM's telemetry endpoint, and turns them into reports."""

from __future__ import annotations

import ssl
import time
from collections.abc import Callable

import httpx

from netmon.base.errors import InputError
from netmon.base.text import MAX_BYTES, to_text
from netmon.formats.ufm import parse_ufm
from netmon.importers.sweeps import PORTS_PER_REPORT, Outcome, sweep_report
from netmon.model.report import Report, Unread

_TIMEOUT_SECONDS = 60.0
_STALE_SECONDS = 600.0


class UfmImporter:
    """Polls one endpoint. Its reports carry `node` and `boot_id` as their sender."""

    def __init__(self, url: str, node: str, boot_id: str) -> None:
        try:
            self._url = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL as error:
            raise InputError(f"bad --ufm URL: {error}") from None
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise InputError("bad --ufm URL: it should look like http://HOST:9001/csv/metrics")
        if self._url.path == "/":
            self._url = self._url.copy_with(path="/metrics")
        self._shown = self._url.copy_with(userinfo=b"")  # without a password
        self._node, self._boot_id = node, boot_id
        self._sent: dict[tuple[str, int], float] = {}

    def poll(self, send: Callable[[Report], None]) -> Outcome:
        """Calls `send` with reports of the new samples. If `send` raises, the next poll offers those samples again.

        UFM serves its last sample until it has a new one, and a sample that was sent twice would look like an idle
        port.
        """
        try:
            samples = parse_ufm(to_text(self._fetch()))
        except InputError as error:
            raise InputError(f"UFM at {self._shown}: {error}") from None
        if not samples:
            raise InputError(f"UFM at {self._shown} lists only adapter ports, and no switch")
        oldest = max(at for at, _ in samples) - _STALE_SECONDS
        stale = [port for at, port in samples if at < oldest]
        unread = [Unread(source="ufm", subject=f"{p.guid}/{p.port}", reason="UFM's sample is old") for p in stale]
        new = [(at, port) for at, port in samples if at >= oldest and at != self._sent.get((port.guid, port.port))]
        new.sort(key=lambda sample: sample[0])
        report_time = 0.0
        for start in range(0, len(new), PORTS_PER_REPORT):
            batch = new[start : start + PORTS_PER_REPORT]
            report_time = max(batch[-1][0], report_time + 0.001)  # each report needs a time of its own
            for at, port in batch:
                port.read_offset_seconds = round(at - report_time, 6)
            ports = [port for _, port in batch]
            send(sweep_report(self._node, self._boot_id, report_time, ports, [] if start else unread))
            self._sent.update(((port.guid, port.port), at) for at, port in batch)
        return Outcome(len({port.guid for _, port in samples}), len(samples) - len(stale), unread)

    def _fetch(self) -> bytes:
        body, deadline = bytearray(), time.monotonic() + _TIMEOUT_SECONDS
        verify = ssl.create_default_context()  # the system's authorities, or SSL_CERT_FILE
        try:
            with httpx.stream("GET", self._url, timeout=_TIMEOUT_SECONDS, verify=verify, trust_env=False) as response:
                if not response.is_success:
                    raise InputError(f"it answered {response.status_code} {response.reason_phrase}")
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > MAX_BYTES or time.monotonic() > deadline:
                        raise InputError("its answer is too long; choose fewer counters with a /cset/NAME URL")
        except httpx.HTTPError as error:
            raise InputError(f"cannot read it: {error or type(error).__name__}") from None
        return bytes(body)
