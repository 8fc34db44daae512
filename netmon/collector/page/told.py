"""Cuts findings down for the console's lists, and says how a thing stands in them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from netmon.base.text import natural_key
from netmon.model.health import Episode, Finding, LinkEnd
from netmon.model.kinds import row_of

Document = dict[str, Any]
Standing = Literal["at fault", "congested", "affected", "silenced", "not seen", "down", "sound"]
_NAMED, _MAX_FINDINGS, MAX_NAMES = 6, 50, 2000
_ORDER: list[Standing] = ["at fault", "congested", "affected", "not seen", "silenced", "down"]


def is_gap(finding: Finding) -> bool:
    """True for a finding about what cannot be read."""
    return row_of(finding.kind).scope == "coverage"


def only_receives(finding: Finding, end: LinkEnd | None) -> bool:
    """True for the blameless far end of a congested link. Congestion has a direction, unlike a bad cable."""
    if end is None or row_of(finding.kind).scope != "traffic" or end.node in finding.nodes:
        return False
    return any(own.to == end.label for own in finding.links) and all(own.from_ != end.label for own in finding.links)


def stalls_of(finding: Finding) -> dict[str, float]:
    """Returns `facts.stall_ratio_by_port` without the cost of all the facts, which counts in a storm of findings."""
    found: dict[str, float] = finding.evidence.get("stall_ratio_by_port", {})
    return found


def most_blocked_first(finding: Finding) -> list[tuple[str, float]]:
    """Ports that show the same percentage go by name, so that they keep their places through a refresh."""
    return sorted(stalls_of(finding).items(), key=lambda own: (-round(own[1], 2), natural_key(own[0])))


def some(names: Iterable[str]) -> Document:
    """Returns as many names as a browser can list, and the number of them all."""
    ordered = sorted(names)
    return {"names": sorted(ordered[:MAX_NAMES], key=natural_key), "count": len(ordered)}


def told(finding: Finding, most: int | None = _NAMED) -> Document:
    """Returns a finding without its evidence, and with the first few and the length of each of its lists."""
    fields = {name: getattr(finding, name) for name in ("id", "kind", "severity", "since", "summary", "next_step")}
    at_fault = set(finding.nodes)
    lists: dict[str, Sequence[str]] = {
        "switches": finding.switches or [],
        "links": [link.label for link in finding.links],
        "nodes": finding.nodes,
        "affected": [name for name in finding.affected if name not in at_fault],
        "jobs": finding.jobs,
    }
    return {
        **fields,
        **{key: {"names": names[:most], "count": len(names)} for key, names in lists.items()},
        "fabric": finding.fabric or None,
        "last_seen": finding.seen_until,
        "scope": row_of(finding.kind).scope,
        "is_silenced": "silence" in finding.evidence,
    }


def told_list(findings: Sequence[Finding], most: int = _MAX_FINDINGS) -> Document:
    return {"rows": [told(finding) for finding in findings[:most]], "count": len(findings)}


def told_episode(episode: Episode) -> Document:
    return {**told(episode.finding), "until": episode.until}


def standing_in(finding: Finding, is_named: bool) -> Standing | None:
    """`is_named` says that the finding puts the thing itself first, and not only as a victim or a cable's end."""
    if "silence" in finding.evidence:
        return "silenced"
    if not finding.is_serious:
        return None
    if is_gap(finding):
        return "not seen" if is_named else None
    return "at fault" if is_named else "affected"


def worst(standings: Iterable[Standing | None], otherwise: Standing) -> Standing:
    found = set(standings)
    return next((own for own in _ORDER if own in found), otherwise)
