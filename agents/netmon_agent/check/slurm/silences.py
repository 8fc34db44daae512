"""Asks the collector which of a node's faults an operator has silenced."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from netmon.base.errors import CollectorError, NetmonError
from netmon.model.health import Finding, Link, LinkEnd
from netmon.model.silence import Silence, covering
from netmon.terminal.common import note
from netmon_agent.check import collector

if TYPE_CHECKING:
    from netmon.client import Client

_PATIENCE_SECONDS = 2.0  # Only a node that is about to be drained asks, so it can wait longer than a check does.
Cables = dict[str, list[Link]]


def unsilenced(url: str, node: str, findings: Sequence[Finding]) -> list[Finding]:
    """Returns the findings that no silence covers, and logs the others. With no answer it returns them all."""
    try:
        silences, cables = collector.within(_PATIENCE_SECONDS, url, lambda client: _fetch(client, node))
    except NetmonError as error:
        note(f"cannot ask for silences: {error}")
        return list(findings)
    left = []
    for finding in findings:
        if silence := covering(silences, _with_far_ends(finding, cables)):
            note(f"silence {silence.id} ({silence.reason or 'no reason given'}) covers: {finding.summary}")
        else:
            left.append(finding)
    return left


def _fetch(client: Client, node: str) -> tuple[list[Silence], Cables]:
    silences = client.call("GET", "/api/v1/silences", list[Silence])
    if not any(silence.links or silence.switches for silence in silences):
        return silences, {}
    try:
        return silences, client.call("GET", "/api/v1/cables", Cables, params={"node": node})
    except CollectorError as error:
        if error.status_code != 404:  # An older collector lacks the route.
            raise
        return silences, {}


def _with_far_ends(finding: Finding, cables: Cables) -> Finding:
    """Adds the switch ports and the fabric, which a node cannot see by itself."""
    links, fabric = list(finding.links), finding.fabric
    for place, link in enumerate(links):
        for name, own in cables.items():
            if cable := next((cable for cable in own if _is_same_port(cable.from_end, link.from_end)), None):
                links[place], fabric = Link.between(link.from_end, cable.to_end), name
    return replace(finding, links=links, fabric=fabric)


def _is_same_port(one: LinkEnd | None, other: LinkEnd | None) -> bool:
    if one is None or other is None:
        return False
    return one.guid == other.guid if one.guid and other.guid else one.label == other.label
