"""The collector's settings file."""

from __future__ import annotations

import os
import re
from typing import Annotated, Literal

from msgspec import Meta, field

from netmon.base.errors import InputError
from netmon.base.settings import Section
from netmon.model.thresholds import STABLE_SECONDS, Thresholds

# Paths are added to it, and it is shown to every reader, so it has no query and no password.
_BASE_URL = re.compile(r"https?://[\w.:\[\]-]{1,255}(/[\w.~%:/-]{0,255})?")


class KubernetesSettings(Section, kw_only=True, frozen=True):
    """The `[kubernetes]` table. docs/kubernetes.md describes each key."""

    taint: bool = False
    dry_run: bool = False
    max_tainted_ratio: Annotated[float, Meta(ge=0, le=1)] = 0.1
    resume_seconds: Annotated[float, Meta(ge=0, le=1e9)] = STABLE_SECONDS


class CollectorSettings(Section, kw_only=True, frozen=True):
    history_days: Annotated[float, Meta(gt=0, le=36500)] = 90.0
    recent_megabytes: Annotated[float, Meta(ge=0, le=1e6)] = 256.0  # of raw reports, kept for `netmon record`
    backlog_megabytes: Annotated[float, Meta(ge=0, le=1e6)] = 2048.0  # of compressed reports, on disk
    recordings_megabytes: Annotated[float, Meta(ge=0, le=1e6)] = 1024.0  # on disk, kept around serious findings
    # From one address. 4,096 agents make 819, and a probe of 1,024 nodes adds 2,048.
    max_requests_per_second: Annotated[int, Meta(ge=1)] = 4000
    per_nvlink_metrics: bool = False  # 18 links of 8 GPUs would more than double a node's series
    metrics_detail: Literal["auto", "full", "compact"] = "auto"  # `auto` is compact only for a very large cluster.
    # Alerts link to these, so they are the addresses that a browser needs.
    console_url: str = field(default_factory=lambda: os.environ.get("NETMON_CONSOLE_URL", ""))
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
