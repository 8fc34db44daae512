"""Makes a finding that is one node's own fault."""

from __future__ import annotations

from typing import Any

from netmon.model.health import Finding, Kind, Severity
from netmon.model.kinds import KINDS


def own_finding(node: str, seen_at: float, kind: Kind, part: str, severity: Severity, **fields: Any) -> Finding:
    """Unless `fields` say otherwise, it begins and was last seen at `seen_at`, and has its kind's next step."""
    usual: dict[str, Any] = {"since": seen_at, "last_seen": seen_at, "next_step": KINDS[kind].action, "nodes": [node]}
    finding_id = f"{kind}:{node}/{part}" if part else f"{kind}:{node}"
    return Finding(id=finding_id, kind=kind, severity=severity, affected=[node], **(usual | fields))
