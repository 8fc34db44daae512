"""What each part of an explanation adds to the whole."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from netmon.model.health import Finding, Kind, Severity
from netmon.model.scaling import Verdict


class Outcome(NamedTuple):
    phase: str
    verdict: Verdict
    summary: str


def finding(
    kind: Kind,
    about: str,
    summary: str,
    next_step: str,
    severity: Severity = "warning",
    affected: Sequence[str] = (),
    **evidence: Any,
) -> Finding:
    """One that names nothing as at fault."""
    return Finding(
        id=f"explain:{kind}:{about}",
        kind=kind,
        severity=severity,
        affected=list(affected),
        summary=summary,
        evidence=evidence,
        next_step=next_step,
    )
