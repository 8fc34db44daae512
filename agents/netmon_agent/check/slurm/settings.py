"""The `[slurm]` table. docs/slurm.md describes each key."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta

from netmon.base.settings import Section
from netmon.model.thresholds import STABLE_SECONDS


class SlurmSettings(Section, kw_only=True, frozen=True):
    dry_run: bool = False
    max_drained_nodes: Annotated[int, Meta(ge=0)] = 4
    honour_silences: bool = True
    resume: bool = True
    resume_seconds: Annotated[float, Meta(ge=0, le=1e9)] = STABLE_SECONDS
    spool_dir: str | None = None  # SlurmdSpoolDir
