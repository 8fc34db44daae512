"""The `[thresholds]` table. `make docs` puts each key's comment into docs/settings.md."""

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
    # A bad state, such as a link that is down, must last this long. That is two readings at the default interval.
    state_seconds: Duration = 4.0
    # Ports must be blocked for this long within the load window. Severe bursts count with the pauses between them.
    congestion_seconds: Duration = 15.0
    # Utilisation and stall are taken over this window. It holds two 30 s sweeps and several of a job's bursts.
    load_window_seconds: Duration = 45.0
    clear_seconds: Duration = 60.0  # A finding closes once the readings have been free of its fault for this long.
    # A sender is stale after this much silence, or three of its intervals if that is longer.
    stale_seconds: Duration = 30.0
    # After this much silence, a week, a node is dropped and a switch or a sweeper is no longer missed.
    forget_seconds: Duration = 7 * 86400.0
    probe_finding_seconds: Duration = 86400.0  # A probe's finding stands for this long, unless a later probe passes.
    error_window_seconds: Duration = 300.0  # Errors and discards are counted over this window.
    # This many errors in the window open a warning. The default is 120 an hour, NVSentinel's limit for symbol errors. A
    # link recovery counts as 4, and an integrity or overrun error as 5.
    link_errors: Positive = 10
    nvlink_errors: Positive = 100  # This many repaired NVLink errors in the window open a warning.
    flap_window_seconds: Duration = 900.0  # A link's losses are counted over this window.
    flaps: Positive = 3  # A link that is lost this often in the window is flapping. Reseating a cable can count as two.
    # Ports are congested if they are blocked for this share of the time they have data to send. A healthy 5% stays
    # below it even if the wait counter's tick is 8 times shorter than assumed.
    stall_ratio: Ratio = 0.3
    located_stall_ratio: Ratio = 0.2  # This smaller share is enough once a congested link explains the waiting.
    # A probe has collapsed if its rate is under this share of its best with fewer nodes.
    collapse_ratio: Ratio = DEFAULT_COLLAPSE_RATIO
