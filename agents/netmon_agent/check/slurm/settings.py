"""The `[slurm]` table."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta

from netmon.base.settings import Section
from netmon.model.thresholds import STABLE_SECONDS


class SlurmSettings(Section, kw_only=True, frozen=True):
    dry_run: bool = False  # If true, the hooks only log what they would do.
    # netmon keeps at most this many nodes drained, so that a dead switch or a wrong expectation cannot empty the
    # cluster.
    max_drained_nodes: Annotated[int, Meta(ge=0)] = 4
    honour_silences: bool = True  # If true, a node is not drained for a fault that a silence covers.
    resume: bool = True  # If true, the health check resumes the nodes that netmon drained.
    # A node is resumed once its links have been healthy for this long.
    resume_seconds: Annotated[float, Meta(ge=0, le=1e9)] = STABLE_SECONDS
    # This is Slurm's `SlurmdSpoolDir`, where the agent finds the node's jobs. `%n` is the node's name. If unset, it
    # tries `/var/spool/slurmd`, `/var/lib/slurm/slurmd` and `/var/spool/slurm/d`.
    spool_dir: str | None = None
