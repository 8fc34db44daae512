"""Describes ports for the views of nodes, switches, ports and cables: how each stands, and what it carried."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from netmon.collector.page.told import Document, Standing, is_gap, only_receives, stalls_of, standing_in, worst
from netmon.collector.service import Collector
from netmon.collector.traffic_log import Curves, TrafficLog, figures_of
from netmon.model.health import Finding, Link
from netmon.model.history import names_of
from netmon.model.kinds import row_of
from netmon.state.events import total
from netmon.state.fabric import Fabric
from netmon.state.nodes import HostPortState
from netmon.state.ports import PortState
from netmon.topology.graph import End


class Place(NamedTuple):
    """A port, with the link that it sends on and its readings, if it has any."""

    fabric: Fabric
    link: Link
    port: PortState | None

    @classmethod
    def at(cls, fabric: Fabric, end: End, now: float) -> Place:
        return cls(fabric, fabric.link(end), fabric.swept_adapter(end, now) or fabric.port_at(end))

    @classmethod
    def of_host(cls, fabric: Fabric, port: HostPortState, now: float) -> Place:
        end = fabric.end_of(port)
        return cls(fabric, fabric.host_link(port), (fabric.swept_adapter(end, now) if end else None) or port)

    def far(self, now: float) -> Place | None:
        end = self.link.to_end
        return Place.at(self.fabric, End(end.guid, end.port), now) if end and end.guid and end.port else None

    def is_read(self, now: float) -> bool:
        """A device that has died leaves readings that are still fresh, but the far end has since been seen down."""
        port = self.port
        if not port or port.stale_at <= now or port.is_missing:
            return False
        other = far.port if (far := self.far(now)) else None
        return not (port.is_up and other and not other.is_up and other.seen_at > port.seen_at)


def _standing(finding: Finding, place: Place) -> Standing | None:
    """A dead switch's cables only went down with it, and a congested link is not broken."""
    is_named = is_gap(finding) or not (finding.switches or only_receives(finding, place.link.from_end))
    own = standing_in(finding, is_named)
    return "congested" if own == "at fault" and row_of(finding.kind).scope == "traffic" else own


def in_fabric(fabric: Fabric, findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if (finding.fabric or fabric.name) == fabric.name]


class PortFindings:
    """Looks up the open findings on a port's cable, and those that say that one of its ends is blocked."""

    def __init__(self, findings: Sequence[Finding], owners: Iterable[str | None]) -> None:
        """Only ports of these nodes and switches can be looked up."""
        self._on: dict[str, list[Finding]] = defaultdict(list)
        self._congestion = list(filter(stalls_of, findings))
        prefixes = tuple(f"{owner}/" for owner in owners if owner)
        for finding in findings:
            for name in {name for link in finding.links for name in names_of(link) if name.startswith(prefixes)}:
                self._on[name].append(finding)

    def _at(self, place: Place) -> list[Finding]:
        return in_fabric(place.fabric, (finding for name in names_of(place.link) for finding in self._on.get(name, ())))

    def _ahead_of(self, place: Place) -> list[Finding]:
        one, other = place.link.from_, place.link.to
        found = (f for f in self._congestion if one in (ports := stalls_of(f)) or other in ports)
        return in_fabric(place.fabric, found)

    def ids(self, places: Iterable[Place]) -> set[str]:
        return {finding.id for place in places for finding in (*self._at(place), *self._ahead_of(place))}

    def standing(self, place: Place, now: float) -> Standing:
        on = [_standing(finding, place) for finding in self._at(place)]
        behind = [standing_in(finding, is_named=False) for finding in self._ahead_of(place)]
        if not (place.port and place.is_read(now)):
            return worst(on + behind, "not seen")
        is_counted = place.port.has_counters and not place.port.counters_are_lost
        return worst(on + behind, "down" if not place.port.is_up else "sound" if is_counted else "not seen")


def port_row(place: Place, findings: PortFindings, now: float) -> Document:
    row: Document = {
        "fabric": place.fabric.name,
        "name": place.link.from_,
        "near": place.link.from_end,
        "far": place.link.to_end,
        "cable": place.link.label,
        "standing": findings.standing(place, now),
    }
    if (port := place.port) and place.is_read(now):  # An old reading must not pass for the present one.
        sent, received, stall = figures_of(port.columns, np.array([port.row]), now)[:, 0].tolist()
        row |= {"state": port.link.state, "rate_gbps": port.link.rate_gbps if port.is_up else None}
        row |= {"sent_gbytes_per_s": sent, "received_gbytes_per_s": received, "stall_ratio": stall}
        row["recent_counts"] = dict(total(port.events))
    return row


def _curves(log: TrafficLog, places: Sequence[Place], now: float) -> Curves:
    """Where nothing has ever read these ports, their far ends show their traffic, but not their wait."""
    if own := [place.port for place in places if place.port]:
        curves = log.curves(own, now)
        if any(place.is_read(now) for place in places):
            return curves
        # The log repeats the last reading until it is stale, and these repeats are now known to be wrong.
        times = log.times(now)
        kept = min(bisect_left(times, max(port.seen_at for port in own)) + 1, len(times) - 1)
        return Curves(*(line[:kept] + [math.nan] * (len(times) - kept) for line in curves))
    far = log.curves([end.port for place in places if (end := place.far(now)) and end.port], now)
    return Curves(far.received_gbytes_per_s, far.sent_gbytes_per_s, [math.nan] * len(far.stall_ratio))


def plots(collector: Collector, groups: Mapping[str, Iterable[Place]]) -> Document:
    log, now = collector.traffic, collector.clock()
    curves = {name: _curves(log, list(places), now) for name, places in groups.items()}
    return {
        "times": log.times(now),
        "window_seconds": collector.settings.thresholds.load_window_seconds,
        "groups": [{"name": name, **own._asdict()} for name, own in curves.items()],
    }
