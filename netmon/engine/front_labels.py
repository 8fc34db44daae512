"""Adds to a finding's summary the front-panel labels of the switch ports that it names."""

from __future__ import annotations

import re

from netmon.model.health import Finding
from netmon.topology.graph import Topology
from netmon.topology.labels import front_label

_MARK = " (front panel"
_PORT = re.compile(r"(?<![^\s(])([^\s(/]+)/(\d{1,3})(?![\d/])")
_MAX_LABELS = 4


def labelled_summary(topology: Topology, finding: Finding) -> str:
    """A port's name has the chip's number, and a technician who goes by that pulls the wrong cable."""
    summary = finding.summary
    if _MARK in summary:  # Its rule gave them, or it was made from a finding that was open already.
        return summary
    # A link's ends keep their labels after their switch has left the topology.
    sides = [side for link in finding.links for side in (link.from_end, link.to_end) if side and side.front_label]
    labels = {(side.switch, side.port): side.front_label for side in sides}
    named = dict(labels) if len(finding.links) == 1 else {}
    switches = topology.switches_by_name
    for name, port in ((found[1], int(found[2])) for found in _PORT.finditer(summary)):
        by_model = front_label(switches[name], port) if name in switches else None
        named[name, port] = labels.get((name, port)) or by_model
    texts = [f"{name} port {label}" for (name, port), label in named.items() if label and label != str(port)]
    return f"{summary}{_MARK}: {', '.join(texts[:_MAX_LABELS])})" if texts else summary
