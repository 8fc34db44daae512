"""Draws a finding as the way from those who suffer to its root.

A line is a link that was measured to wait, or a hop of a route that is known. Any gap is drawn as a gap.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from netmon.base.hostlists import compress
from netmon.base.text import natural_key
from netmon.base.units import count_text
from netmon.collector.page.map.layout import Layout
from netmon.collector.page.map.marks import link_from
from netmon.collector.page.map.overview import span_of
from netmon.collector.page.map.shapes import Box, Line, Look, Panel, Role, Row, Text, on_map, page_of
from netmon.collector.page.told import is_gap, most_blocked_first, only_receives
from netmon.model.health import Finding, Link, LinkEnd
from netmon.model.kinds import row_of
from netmon.topology.graph import End

_MAX_COLUMN, _MAX_HOPS, _MAX_LISTED, _MAX_TITLE_CHARS = 8, 8, 64, 22


class _Stop(NamedTuple):
    """A device on the way. One that both sends and receives is two stops."""

    kind: str  # It is node or switch, or else it stands for what is not known.
    name: str
    is_past_root: bool = False


_NO_ROOT = _Stop("unknown", "Link not identified")
_Hops = dict[tuple[_Stop, _Stop], Role]


def _stop(end: LinkEnd | None, is_past_root: bool = False) -> _Stop:
    if end is None:
        return _Stop("unknown", "Far end not known", is_past_root)
    return _Stop("node" if end.node else "switch", end.node or end.switch or end.label, is_past_root)


def _distances(hops: _Hops, roots: list[_Stop]) -> dict[_Stop, int]:
    """Returns the number of hops to the root from each stop that leads there. Neighbours stay together."""
    feeders = defaultdict(list)
    for start, end in hops:
        feeders[end].append(start)
    found = dict.fromkeys(roots, 0)
    for stop in (waiting := list(found)):
        new = [start for start in feeders[stop] if start not in found]
        found |= dict.fromkeys(new, found[stop] + 1)
        waiting += new
    return found


def _route(layout: Layout, start: LinkEnd | None, root: Link) -> list[Link]:
    """Returns the links from a switch to a root that ends at a host, if its traffic can take no others."""
    fabric = layout.fabric
    target = fabric.topology.adapters.get(root.to_end.guid or "") if root.to_end else None
    links: list[Link] = []
    while target and target.lid and start and start.guid and root.from_end and len(links) < _MAX_HOPS:
        if start.guid == root.from_end.guid:
            return links
        port = fabric.routes.egress(start.guid, target.lid)
        if port is None or fabric.routes_adaptively(start.guid) is not False:
            break
        links.append(fabric.link(End(start.guid, port)))
        start = links[-1].to_end
    return []


def _facing_the_victims(finding: Finding, waiting: list[Link]) -> list[Link]:
    """Returns the links at fault. A bad cable has no direction, so it is turned to the side on which ports wait."""
    if finding.switches:
        return []
    heads = {_stop(link.to_end) for link in waiting}
    may_turn = row_of(finding.kind).scope != "traffic"
    return [
        Link.between(link.to_end, link.from_end)
        if may_turn and link.to_end and _stop(link.from_end) not in heads and _stop(link.to_end) in heads
        else link
        for link in finding.links
    ]


class _Path:
    def __init__(self, layout: Layout, finding: Finding, is_open: bool) -> None:
        self.finding, self.fabric, self.stalls = finding, layout.fabric.name, dict(most_blocked_first(finding))
        self.is_about_sight = is_gap(finding)
        own = {link.from_ for link in finding.links}
        self.waiting = [link for port in self.stalls if port not in own and (link := link_from(layout, port))]
        self.roots = _facing_the_victims(finding, self.waiting)
        self.hops: _Hops = {(_stop(link.from_end), _stop(link.to_end, True)): "fault" for link in self.roots}
        ends = [start for start, _ in self.hops]
        named = {stop.name for hop in self.hops for stop in hop}
        ends += [_Stop("switch", name) for name in finding.switches or ()]
        ends += [_Stop("node", name) for name in finding.nodes if name not in named]
        if not ends and (self.waiting or row_of(finding.kind).scope == "traffic"):
            ends = [_NO_ROOT]

        for link in self.waiting:
            if link.to_end:
                self.hops.setdefault((_stop(link.from_end), _stop(link.to_end)), "waits")
        self.distances = _distances(self.hops, ends)
        senders = {start for start, _ in self.hops}
        # Dead ends come first, so that each gap is bridged once, from the last link that is known.
        for link in sorted(self.waiting, key=lambda link: _stop(link.to_end) in senders):
            last = link.to_end or link.from_end
            if _stop(last) not in self.distances:
                # The tables of today say nothing of a finding that has ended.
                route = _route(layout, last, self.roots[0]) if is_open and len(self.roots) == 1 else []
                for hop in route:
                    self.hops.setdefault((_stop(hop.from_end), _stop(hop.to_end)), "routed")
                if not route:
                    self.hops[_stop(last), ends[0]] = "unknown"
                self.distances = _distances(self.hops, ends)
        self.distances |= {end: -1 for _, end in self.hops if end.is_past_root}
        drawn = {stop.name for stop in self.distances if stop.kind == "node"}
        self.others = sorted((name for name in finding.affected if name not in drawn), key=natural_key)

    def _look(self, stop: _Stop) -> Look:
        finding = self.finding
        if stop.kind == "unknown" or self.is_about_sight:
            return "unseen"
        is_named = stop.name in (finding.nodes if stop.kind == "node" else finding.switches or ())
        return "fault" if is_named else "affected"

    def box(self, stops: list[_Stop]) -> Box:
        first, own = stops[0], {stop[:2] for stop in stops}
        ports = [link.from_ or "" for link in (*self.waiting, *self.roots) if _stop(link.from_end)[:2] in own]
        ratios = [self.stalls[port] for port in ports if port in self.stalls and not first.is_past_root]
        notes = [Text(f"{count_text(len(ratios), 'port')} blocked {max(ratios):.0%}")] if ratios else []
        if len(ratios) > 1 and f"{min(ratios):.0%}" != f"{max(ratios):.0%}":
            notes = [Text(f"{len(ratios)} ports blocked {min(ratios) * 100:.0f}-{max(ratios):.0%}")]
        sides = (link.to_end if first.is_past_root else link.from_end for link in self.roots)
        at_root = [end for end in sides if end and _stop(end)[:2] in own]
        sign: Look | None = None if at_root and only_receives(self.finding, at_root[0]) else "fault"
        if len(at_root) == len(stops) == 1:
            port = at_root[0].label.removeprefix(f"{first.name}/")
            notes.append(Text(f"port {port}", page_of("port", at_root[0].label, self.fabric), sign))
        elif at_root:
            notes.append(Text(count_text(len(at_root), "port"), look=sign))
        if len(stops) > 1:
            names = compress(stop.name for stop in stops[:_MAX_LISTED])
            title = names if len(names) <= _MAX_TITLE_CHARS and len(stops) <= _MAX_LISTED else f"{len(stops):,} more"
            return Box(key=repr(first), title=title, look=self._look(first), notes=notes)
        to = on_map(fabric=self.fabric, **{first.kind: first.name}) if first.kind != "unknown" else None
        return Box(key=repr(first), title=first.name, look=self._look(first), to=to, notes=notes)

    def remarks(self) -> Iterator[str]:
        roles = set(self.hops.values())
        if "waits" in roles:
            yield "Each blocked link was measured. Which sender's traffic takes which of them was not."
        if "routed" in roles:
            yield "The other hops are from the forwarding tables, with adaptive routing off."
        if "unknown" in roles:
            yield "A dotted line is no cable: the route there is not known."
        evidence = self.finding.evidence.get("congestion", self.finding.evidence)
        total = evidence.get("waiting_ports") if isinstance(evidence, dict) else None
        if isinstance(total, int) and total > len(self.stalls) > 0:
            yield f"These are the {len(self.stalls)} most blocked of {total:,} ports that wait, or may."
        if not self.finding.is_serious:
            yield "This finding is only for information."

    def links(self) -> list[Text]:
        found: list[tuple[Link, str, Look]] = [(link, " is the root", "fault") for link in self.roots[:_MAX_LISTED]]
        found += [(own, f" is blocked {self.stalls.get(own.from_ or '', 0):.0%}", "affected") for own in self.waiting]
        return [
            Text(link.label + text * bool(self.waiting), page_of("cable", link.from_ or link.label, self.fabric), look)
            for link, text, look in found
        ]


def path_panel(layout: Layout, finding: Finding, is_open: bool) -> Panel:
    path, columns = _Path(layout, finding, is_open), defaultdict(list)
    for stop, distance in path.distances.items():
        columns[distance].append(stop)
    boxes, keys = defaultdict(list), dict[_Stop, str]()
    for distance, stops in columns.items():
        kept = _MAX_COLUMN if len(stops) == _MAX_COLUMN else _MAX_COLUMN - 1
        for bundle in filter(None, [*([stop] for stop in stops[:kept]), stops[kept:]]):
            boxes[distance].append(path.box(bundle))
            keys |= dict.fromkeys(bundle, boxes[distance][-1].key)
    lines = dict.fromkeys((keys[start], keys[end], role) for (start, end), role in path.hops.items())
    remarks = list(path.remarks())
    if path.others:
        look: Look = "unseen" if path.is_about_sight else "affected"
        notes = [Text(count_text(len(path.others), "node") + " affected" * (look == "affected"))]
        cabled = {end.node for link in finding.links for end in (link.from_end, link.to_end) if end}
        if finding.switches and cabled.issuperset(path.others):
            lines["others", boxes[0][0].key, "lost"] = None
        elif boxes[0] and row_of(finding.kind).scope in ("link", "traffic"):
            notes.append(Text("route not known"))
            lines["others", boxes[0][0].key, "unknown"] = None
        boxes[1].append(Box(key="others", title=span_of(path.others), look=look, notes=notes))
    return Panel(
        is_path=True,
        rows=[Row("", boxes[distance]) for distance in sorted(boxes, reverse=True) if boxes[distance]],
        lines=[Line(*line) for line in lines if line[0] != line[1]],
        links=path.links(),
        remarks=remarks if path.distances or path.others else ["This finding names no link, switch or node."],
    )
