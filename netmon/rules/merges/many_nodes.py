"""The same blind spot on many nodes has one cause, such as a partition, a firmware or a way of deploying the agent."""

from __future__ import annotations

from collections import defaultdict

from netmon.model.health import Finding
from netmon.model.kinds import KINDS
from netmon.rules.merges.scene import Scene, joined
from netmon.rules.registry import merge

_MANY_NODES = 32
_MERGED_KINDS = {kind for kind, row in KINDS.items() if row.on_many_nodes}


@merge
def on_many_nodes(_: Scene, findings: list[Finding]) -> list[Finding]:
    result, by_kind = [], defaultdict(list)
    for finding in findings:
        if finding.kind in _MERGED_KINDS and len(finding.affected) == 1 and not finding.switches:
            by_kind[finding.kind].append(finding)
        else:
            result.append(finding)
    for kind, alike in by_kind.items():
        result += alike if len(alike) <= _MANY_NODES else [_as_one(kind, alike)]
    return result


def _as_one(kind: str, alike: list[Finding]) -> Finding:
    summary = f"{len(alike)} nodes {KINDS[kind].on_many_nodes}. One example: {alike[0].summary}"
    return joined(alike, id=kind, summary=summary)
