"""Defines the outcomes and findings that the parts of `explain` return."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from netmon.model.health import Finding, Kind, Severity
from netmon.model.scaling import Verdict


class Outcome(NamedTuple):
    phase: str
    verdict: Verdict
    summary: str
    doubt: bool = False  # It is undetermined but looks wrong, so healthy phases must not hide it.


def finding(
    kind: Kind,
    about: str,
    summary: str,
    next_step: str,
    severity: Severity = "warning",
    affected: Sequence[str] = (),
    **evidence: Any,
) -> Finding:
    """Returns a finding that names no node or link as at fault."""
    return Finding(
        id=f"explain:{kind}:{about}",
        kind=kind,
        severity=severity,
        affected=list(affected),
        summary=summary,
        evidence=evidence,
        next_step=next_step,
    )
