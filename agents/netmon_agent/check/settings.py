"""The `[check]` table."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta

from netmon.base.settings import Section
from netmon.model.check import CheckName
from netmon.model.thresholds import Duration, Thresholds

Rate = Annotated[float, Meta(gt=0, le=1e6)]


class CheckSettings(Section, kw_only=True, frozen=True):
    # This many compute ports must be up (`--expect-ports`). Without it, a first check cannot see that an adapter is
    # missing.
    expect_ports: Annotated[int, Meta(ge=0, le=512)] | None = None
    # Each compute port should run at this rate (`--expect-gbps`). If unset, its past and its siblings decide.
    expect_gbps: Rate | None = None
    # The all-reduce of `--deep` is critical if its bus bandwidth stays under this in two runs.
    expect_probe_gbytes_per_s: Rate | None = None
    skip: tuple[CheckName, ...] = ()  # These checks are left out.
    # The state file is in this folder (`--state-dir`). If unset, it is `/var/lib/netmon-check` for root and for a user
    # with no home, and else `~/.local/state/netmon`.
    state_dir: str | None = None
    # The check gives up after this long, not counting the probe (`--timeout`).
    timeout_seconds: Annotated[float, Meta(gt=0, le=3600)] = 20.0
    # The probe of `--deep` and its retest may take this long (`--budget`).
    budget_seconds: Annotated[float, Meta(ge=10, le=1800)] = 90.0
    xid_window_seconds: Duration = 3600.0  # An Xid in the kernel's log counts for this long.
    # If true, `--format slurm` exits 1 when a check ran and could not tell. The shipped hooks ignore it.
    fail_unknown: bool = False
    thresholds: Thresholds = Thresholds()
