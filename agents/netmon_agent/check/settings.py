"""The `[check]` table. docs/check.md describes each key."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta

from netmon.base.settings import Section
from netmon.model.check import CheckName
from netmon.model.thresholds import Duration, Thresholds

Rate = Annotated[float, Meta(gt=0, le=1e6)]


class CheckSettings(Section, kw_only=True, frozen=True):
    expect_ports: Annotated[int, Meta(ge=0, le=512)] | None = None
    expect_gbps: Rate | None = None
    expect_probe_gbytes_per_s: Rate | None = None
    skip: tuple[CheckName, ...] = ()
    state_dir: str | None = None
    timeout_seconds: Annotated[float, Meta(gt=0, le=3600)] = 20.0
    budget_seconds: Annotated[float, Meta(ge=10, le=1800)] = 90.0  # This covers the probe and its retest.
    xid_window_seconds: Duration = 3600.0
    fail_unknown: bool = False  # If set, `--format slurm` exits 1 when it could not tell.
    thresholds: Thresholds = Thresholds()
