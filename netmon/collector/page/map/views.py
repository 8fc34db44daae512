"""Answers the map's addresses: everything, a fabric, a group, a switch, a node or a finding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from netmon.collector.page.map.layout import Layout, Layouts
from netmon.collector.page.map.marks import Marks, is_drawn
from netmon.collector.page.map.overview import group_box, group_panel, trail_of
from netmon.collector.page.map.path import path_panel
from netmon.collector.page.map.ports import ports_panel
from netmon.collector.page.map.shapes import Look, Map, Panel, Row, Text, on_map, page_of
from netmon.collector.page.map.turns import Turns
from netmon.collector.page.past import episode_of
from netmon.collector.page.told import is_gap
from netmon.collector.service import Collector
from netmon.model.health import Finding

_MAX_PANELS, _MAX_FINDINGS = 4, 8
_KEPT_SECONDS, _REST_FACTOR = 20.0, 60


class Wanted(NamedTuple):
    fabric: str | None
    group: str | None
    switch: str | None
    node: str | None
    finding: str | None


def _name_of(layout: Layout) -> Text:
    fabric = layout.fabric
    is_a_fabric = fabric.has_topology or layout.guids
    return Text(f"Fabric {fabric.name}" if is_a_fabric else "Nodes in no topology", on_map(fabric=fabric.name))


def _top(layouts: dict[str, Layout], layout: Layout | None = None) -> list[Text]:
    return [Text("Map", on_map()), *([_name_of(layout)] if layout and len(layouts) > 1 else [])]


def _look(finding: Finding) -> Look | None:
    return "unseen" if is_gap(finding) else "fault" if is_drawn(finding) else None


def _listed(findings: Sequence[Finding]) -> list[Text]:
    listed = [
        Text(own.summary, page_of("finding", own.id) if is_gap(own) else on_map(finding=own.id), _look(own))
        for own in findings[:_MAX_FINDINGS]
    ]
    return listed + [Text(f"and {len(findings) - len(listed):,} more")] * (len(findings) > len(listed))


def _touching(marks: Marks, devices: list[int]) -> list[Finding]:
    layout = marks.layout
    names, own = {layout.names[device] for device in devices}, set(devices)
    linked = {mark.finding.id for mark in marks.marks if mark.start in own or mark.end in own}
    return [
        finding
        for finding in marks.findings
        if not all(map(names.isdisjoint, (finding.nodes, finding.switches or (), finding.affected)))
        or finding.id in linked
    ]


async def _whole_map(layouts: dict[str, Layout], findings: Sequence[Finding], now: float, turns: Turns) -> Map:
    found, tiles = Map(trail=_top(layouts), findings=_listed([*filter(is_drawn, findings)])), []
    for layout in layouts.values():
        marks = await Marks.of(layout, findings, now, turns)
        if len(layouts) > _MAX_PANELS:
            tiles.append(group_box(marks, layout.root))
        else:
            found.panels.append(panel := await group_panel(marks, layout.root, turns))
            panel.title = _name_of(layout) if len(layouts) > 1 else None
    found.panels += [Panel(rows=[Row("Fabrics", tiles)])] * bool(tiles)
    if not layouts:
        found.remarks.append("There is nothing to draw yet. Start netmon-agent run on a node, or netmon-agent sweep.")
    return found


def _device_map(layouts: dict[str, Layout], found: list[tuple[Marks, int]]) -> Map:
    """A node has a panel for each fabric that it is in."""
    marks, device = found[0]
    layout, panels = marks.layout, [ports_panel(*own) for own in found]
    for panel, (own, _) in zip(panels, found, strict=True):
        panel.title = _name_of(own.layout) if len(layouts) > 1 else None
    groups = trail_of(layout, layout.trails[layout.homes[device]])
    findings = {finding.id: finding for own, number in found for finding in _touching(own, [number])}
    trail = [*_top(layouts, layout), *groups, Text(layout.names[device])]
    return Map(trail=trail, panels=panels, findings=_listed([*findings.values()]))


def _finding_map(layouts: dict[str, Layout], finding: Finding, is_open: bool) -> Map:
    named = [*finding.nodes, *finding.affected][:1]
    likely = [own for own in layouts.values() if not named or named[0] in own.nodes] or [*layouts.values()]
    layout = layouts.get(finding.fabric or "", likely[0])
    return Map(
        trail=[*_top(layouts, layout), Text(finding.kind.replace("_", " "))],
        panels=[path_panel(layout, finding, is_open)],
        findings=[Text(finding.summary, page_of("finding", finding.id), _look(finding) if is_open else None)],
        remarks=["This finding has ended. Its last episode is drawn, on today's cabling."] * (not is_open),
    )


async def _place_map(
    layouts: dict[str, Layout], findings: Sequence[Finding], now: float, wanted: Wanted, turns: Turns
) -> Map:
    """An address that leads nowhere gives the whole map with a remark, since it may have been right when shared."""
    asked = [own for name, own in layouts.items() if wanted.fabric in (None, name)]
    if name := wanted.switch or wanted.node:
        # A node is shown in all of its fabrics, and first in the one that was asked for.
        searched = asked if wanted.switch else dict.fromkeys([*asked, *layouts.values()])
        places = [(own, (own.switches if wanted.switch else own.nodes).get(name)) for own in searched]
        if devices := [(await Marks.of(own, findings, now, turns, {at}), at) for own, at in places if at is not None]:
            await turns.give_way()
            return _device_map(layouts, devices)
    elif wanted.fabric or wanted.group:
        for layout in asked:
            if trail := layout.trails.get(wanted.group) if wanted.group else [layout.root]:
                marks = await Marks.of(layout, findings, now, turns, set(trail[-1].members.tolist()))
                return Map(
                    trail=_top(layouts, layout) + trail_of(layout, trail),
                    panels=[await group_panel(marks, trail[-1], turns)],
                    findings=_listed(_touching(marks, trail[-1].members.tolist())),
                )
    found = await _whole_map(layouts, findings, now, turns)
    missing = [f"{kind} {name}" for kind, name in wanted._asdict().items() if name]
    found.remarks += (f"The collector knows no {own}, so this is the whole map." for own in missing[-1:])
    return found


class Maps:
    def __init__(self) -> None:
        self._layouts = Layouts()
        self._kept: dict[Wanted, tuple[Map, float]] = {}  # Each has the time at which it is drawn again.

    async def draw(self, collector: Collector, wanted: Wanted) -> Map:
        """A large cluster's drawing is kept for long enough that making it takes a small share of the time."""
        findings = (await collector.health()).findings
        layouts, now = await self._layouts.of(collector.engine.state), collector.clock()
        if wanted.finding and layouts and (episode := await episode_of(collector, wanted.finding)):
            return _finding_map(layouts, episode.finding, episode.until is None)
        self._kept = {key: kept for key, kept in self._kept.items() if now < kept[1]}
        if wanted in self._kept:
            return self._kept[wanted][0]
        found = await _place_map(layouts, findings, now, wanted, turns := Turns())
        if not collector.is_small:
            self._kept[wanted] = found, now + min(_REST_FACTOR * turns.worked_seconds, _KEPT_SECONDS)
        return found
