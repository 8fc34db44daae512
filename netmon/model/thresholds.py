"""The `[thresholds]` table. docs/findings.md gives the reason for each default."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta

from netmon.base.settings import Section
from netmon.model.scaling import DEFAULT_COLLAPSE_RATIO

Ratio = Annotated[float, Meta(gt=0, le=1)]
Duration = Annotated[float, Meta(gt=0, le=1e9)]
Positive = Annotated[int, Meta(ge=1)]

# Optical links can take this long to train, and a subnet manager to set them up, after a node or a switch starts.
TRAINING_SECONDS = 120.0
SHUTDOWN_SECONDS = 30.0  # A node's links may go down this long before its agent is stopped.
STABLE_SECONDS = 600.0  # By default, a node that is kept from jobs returns after it has been sound for this long.
SLOWEST_PACE_SECONDS = 30.0  # This is UFM's pace, which is assumed of a sweeper that does not state its own.


class Thresholds(Section, kw_only=True, frozen=True):
    # Opening and closing
    state_seconds: Duration = 4.0
    congestion_seconds: Duration = 15.0
    load_window_seconds: Duration = 45.0
    clear_seconds: Duration = 60.0
    stale_seconds: Duration = 30.0
    forget_seconds: Duration = 7 * 86400.0
    probe_finding_seconds: Duration = 86400.0
    # Links
    error_window_seconds: Duration = 300.0
    link_errors: Positive = 10
    nvlink_errors: Positive = 100
    flap_window_seconds: Duration = 900.0
    flaps: Positive = 3
    # Traffic
    stall_ratio: Ratio = 0.3
    located_stall_ratio: Ratio = 0.2
    collapse_ratio: Ratio = DEFAULT_COLLAPSE_RATIO
