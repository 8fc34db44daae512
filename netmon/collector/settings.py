"""The collector's settings file. `make docs` puts each key's comment into docs/settings.md."""

from __future__ import annotations

import os
import re
from typing import Annotated, Literal

from msgspec import Meta, field

from netmon.base.errors import InputError
from netmon.base.settings import Section
from netmon.model.thresholds import STABLE_SECONDS, Thresholds

# env NETMON_CONSOLE_URL: It is the default of the collector's `console_url`.
# env NETMON_GRAFANA_URL: It is the default of the collector's `grafana_url`.
# Paths are added to it, and it is shown to every reader, so it has no query and no password.
_BASE_URL = re.compile(r"https?://[\w.:\[\]-]{1,255}(/[\w.~%:/-]{0,255})?")


class KubernetesSettings(Section, kw_only=True, frozen=True):
    """The `[kubernetes]` table."""

    # If true, a node with a critical fault of its own is tainted. It needs `netmon serve --kubernetes`.
    taint: bool = False
    dry_run: bool = False  # If true, the collector only logs the taints that it would set and clear.
    # At most this share of the nodes with agents is tainted, rounded down. Unset, it is 0.1, but one node of 2 to 9.
    max_tainted_ratio: Annotated[float, Meta(ge=0, le=1)] | None = None
    # A taint is cleared once the node's links have had no warning for this long.
    resume_seconds: Annotated[float, Meta(ge=0, le=1e9)] = STABLE_SECONDS


class CollectorSettings(Section, kw_only=True, frozen=True):
    # Closed findings, ended jobs and probe runs are kept for this long.
    history_days: Annotated[float, Meta(gt=0, le=36500)] = 90.0
    # This much memory holds the last 20 minutes of reports, which `netmon record` saves.
    recent_megabytes: Annotated[float, Meta(ge=0, le=1e6)] = 256.0
    # This much disk holds the compressed reports that are judged again after an outage.
    backlog_megabytes: Annotated[float, Meta(ge=0, le=1e6)] = 2048.0
    # This much disk holds the recordings around serious findings. With 0, none is kept.
    recordings_megabytes: Annotated[float, Meta(ge=0, le=1e6)] = 1024.0
    # One address may send this many. 4,096 agents at 5 s make 819, and a probe of 1,024 nodes adds 2,048.
    max_requests_per_second: Annotated[int, Meta(ge=1)] = 4000
    per_nvlink_metrics: bool = False  # If true, each NVLink has its own series, which more than doubles a node's.
    # In `compact`, only ports of interest have their own series. `auto` picks it for a very large cluster.
    metrics_detail: Literal["auto", "full", "compact"] = "auto"
    # Alerts link to the console at this address, so a browser must reach it. If it is empty, they use the address that
    # Prometheus scrapes.
    console_url: str = field(default_factory=lambda: os.environ.get("NETMON_CONSOLE_URL", ""))
    # Alerts link to Grafana at this address.
    grafana_url: str = field(default_factory=lambda: os.environ.get("NETMON_GRAFANA_URL", ""))
    kubernetes: KubernetesSettings = KubernetesSettings()
    thresholds: Thresholds = Thresholds()

    def __post_init__(self) -> None:
        for key, url in (("console_url", self.console_url), ("grafana_url", self.grafana_url)):
            if url and not _BASE_URL.fullmatch(url):
                raise InputError(
                    f"{key} or NETMON_{key.upper()} must be an address such as https://example.org/path, "
                    "with no password, query or fragment"
                )
