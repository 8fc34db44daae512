"""The job document, which says why a job is slow or hung."""

from __future__ import annotations

from msgspec import Struct

from netmon.model.health import Finding


class Stretch(Struct):
    since: float
    until: float | None
    summary: str


class JobDocument(Struct, kw_only=True):
    """A newer netmon may use other words for the state, the verdict and the cause."""

    job: str = ""
    state: str = "unknown"  # It is running, ended or unknown.
    verdict: str  # It is healthy, slow, hung, failed or undetermined.
    cause: str | None = None  # It is network, late_rank, hot_rank, stuck_rank, dead_rank or mismatch.
    ranks: list[int] = []  # These, and the nodes, are at fault.
    nodes: list[str] = []
    summary: str
    next_step: str = ""
    timeline: list[Stretch] = []
    findings: list[Finding] = []
    blind_spots: list[str] = []
