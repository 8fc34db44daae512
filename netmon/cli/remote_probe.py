"""Runs a probe through the collector and its agents, and prints its progress until it ends."""

from __future__ import annotations

import contextlib
import signal
import time

from netmon.base.errors import CollectorError
from netmon.client import Client
from netmon.model.probe import ProbeRequest, ProbeStatus
from netmon.model.scaling import Scaling
from netmon.terminal import common

_POLL_SECONDS = 0.25
_OUTAGE_SECONDS = 30.0


def _check_path(request: ProbeRequest, result: Scaling) -> None:
    """An older release passes over the part of a plan that it does not know."""
    if request.plan.nvlink and not result.failed and result.measured not in ("nvlink", "node"):
        raise CollectorError("the collector or the agents are too old for --nvlink: upgrade them")


def run_remote(client: Client, request: ProbeRequest) -> ProbeStatus:
    status = client.call("POST", "/api/v1/probes", ProbeStatus, request)
    path, shown, heard_at = f"/api/v1/probes/{status.id}", 0, time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        while True:
            for line in status.progress[shown:]:
                common.note(line)
            shown = len(status.progress)
            if status.result:
                _check_path(request, status.result)
                return status
            time.sleep(_POLL_SECONDS)
            try:
                status, heard_at = client.call("GET", path, ProbeStatus), time.monotonic()
            except CollectorError as error:
                if error.status_code or time.monotonic() - heard_at > _OUTAGE_SECONDS:
                    raise
    except KeyboardInterrupt:
        with contextlib.suppress(CollectorError):
            client.call("DELETE", path, ProbeStatus)
        raise
