"""Draws one group of a fabric: its devices if they fit, and else the groups inside it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from netmon.base.hostlists import compress
from netmon.base.units import count_text
from netmon.collector.page.map.groups import MAX_ROW, NO_TIER, NODE_TIER, Group
from netmon.collector.page.map.layout import NOWHERE, Layout
from netmon.collector.page.map.marks import Marks
from netmon.collector.page.map.shapes import (
    FAULT,
    LOOKS,
    Address,
    Box,
    Line,
    Look,
    Panel,
    Role,
    Row,
    Text,
    on_map,
    page_of,
)
from netmon.collector.page.map.turns import Turns
from netmon.state.columns import Array
from netmon.topology.graph import device_number

_MAX_FLAT, _MAX_SPREAD = 100, 16  # A group of this many devices is drawn whole, and a tier of this many.
_MAX_TITLE_CHARS, _MAX_LISTED, _MAX_PLAIN_LINES = 22, 6, 1024
_TIERS = {NODE_TIER: ("node", "nodes"), 0: ("leaf", "leaves"), 1: ("spine", "spines"), 2: ("core", "cores")}
_ROWS = {"pod": "Pods", "leaves": "Leaves with their nodes", "rack": "NVLink domains"}


def _count(number: int, tier: int) -> str:
    return f"{number:,} {_TIERS.get(tier, ('switch', 'switches'))[number != 1]}"


def span_of(names: Sequence[str]) -> str:
    """Returns a short hostlist, or else the first and the last of the names that most are like."""
    text = compress(names) if len(names) <= 1024 else ""
    if 0 < len(text) <= _MAX_TITLE_CHARS or len(names) == 1:
        return text
    [(stem, count)] = Counter(name[:2] for name in names).most_common(1)
    alike = [name for name in names if name[:2] == stem] if 2 * count > len(names) else names
    return f"{alike[0]} … {alike[-1]}"


def title_of(layout: Layout, group: Group) -> str:
    """Names a group by its nodes, which its users know. A number of ours would clash with the site's own."""
    if group not in layout.titles:
        devices = group.members[layout.tiers[group.members] == NODE_TIER].tolist() or group.members.tolist()
        names = [layout.names[device] for device in devices]
        layout.titles[group] = span_of([name for name in names if not name.startswith("0x")] or names)
    return layout.titles[group]


def trail_of(layout: Layout, groups: Sequence[Group]) -> list[Text]:
    name = layout.fabric.name
    return [Text(title_of(layout, own), on_map(fabric=name, group=layout.address(own))) for own in groups[1:]]


def _rail(layout: Layout, leaf: int) -> str | None:
    """Returns the adapter that a leaf takes from nearly all of its nodes, if they have others."""
    topology = layout.fabric.topology
    found = (topology.adapters.get(far.guid) for far in topology.peers(layout.guids[leaf]).values())
    hosts = [own for own in found if own and own.node and own.device]
    for number, count in Counter(device_number(own.device or "") for own in hosts).most_common(1):
        first = next(own for own in hosts if device_number(own.device or "") == number)
        if count >= max(2, 0.8 * len(hosts)) and len(topology.leaves_of(first.node or "")) > 1:
            return first.device
    return None


def place_of(layout: Layout, device: int) -> Address:
    return on_map(fabric=layout.fabric.name, **{"switch" if layout.is_switch(device) else "node": layout.names[device]})


def device_box(marks: Marks, device: int) -> Box:
    layout, look = marks.layout, LOOKS[marks.looks[device]]
    name, kind = layout.names[device], "switch" if layout.is_switch(device) else "node"
    notes = [Text(f"rail {rail}")] if layout.tiers[device] == 0 and (rail := _rail(layout, device)) else []
    if count := len(marks.bad_links_at(device)):
        notes.append(Text(count_text(count, "link"), look="fault"))
    if look != "fault" and (reason := marks.why_unseen(device)):
        notes.append(Text(reason))
    return Box(key=f"{kind}:{name}", title=name, look=look, to=place_of(layout, device), notes=notes)


def group_box(marks: Marks, group: Group) -> Box:
    layout, members = marks.layout, group.members
    tiers, looks = layout.tiers[members], marks.looks[members]
    shares, nodes = np.bincount(looks, minlength=len(LOOKS)).tolist(), int((tiers == NODE_TIER).sum())
    switch_tier = int(tiers[0]) if len(set(tiers[: len(members) - nodes].tolist())) == 1 else NO_TIER
    counts = ((nodes, NODE_TIER), (len(members) - nodes, switch_tier))
    notes = [Text(", ".join(_count(*count) for count in counts if count[0]))]
    if faulty := [layout.names[device] for device in members[looks == FAULT].tolist()]:
        notes.append(Text(faulty[0] if len(faulty) == 1 else f"{len(faulty):,} at fault", look="fault"))
    if len(ends := marks.bad_links_at(members)):
        notes.append(Text(count_text(len(ends), "link"), look="fault"))
    words: tuple[tuple[Look, str], ...] = (("affected", "affected"), ("unseen", "not seen"))
    notes += [Text(f"{n:,} {word}", look=look) for look, word in words if (n := shares[LOOKS.index(look)])]
    # The upper end of a bad link is only affected, so that the fault is looked for in one group.
    heights = np.where(ends == NOWHERE, NO_TIER + 1, layout.tiers[ends])
    holds_a_fault = np.isin(ends[heights == heights.min(axis=1, keepdims=True)], members).any()
    address, name = layout.address(group), layout.fabric.name
    return Box(
        key=f"{name}:{address}",
        title=name if group is layout.root else title_of(layout, group),
        look="fault" if holds_a_fault else LOOKS[looks.max()],
        to=on_map(fabric=name) if group is layout.root else on_map(fabric=name, group=address),
        notes=notes,
        shares=shares,
    )


def _parts(layout: Layout, group: Group) -> Iterator[Group | int]:
    tiers = layout.tiers[group.members]
    if not group.children or (len(tiers) <= _MAX_FLAT and np.bincount(tiers + 1).max() <= MAX_ROW):
        yield from group.members.tolist()
        return
    for child in group.children:
        is_spread = child.kind in ("tier", "other", "run") and len(child.members) <= _MAX_SPREAD
        yield from child.members.tolist() if is_spread else [child]


def _above(layout: Layout, group: Group) -> Sequence[Group | int]:
    """Returns the switches that a group's cables go up to, or the groups that they are in."""
    is_inside = np.zeros(len(layout.names), bool)
    is_inside[group.members] = True
    ends = layout.high[is_inside[layout.low]]
    above = np.unique(ends[layout.tiers[ends] > layout.tiers[group.members].max()]).tolist()
    if len(above) <= _MAX_SPREAD:
        return list(above)
    trails = (layout.trails[home] for home in dict.fromkeys(layout.homes[above]))
    groups = dict.fromkeys(next((own for own in trail if own.kind == "tier"), trail[-1]) for trail in trails)
    return [own for own in groups if not is_inside[own.members].any()][:_MAX_SPREAD]


def _members(part: Group | int) -> Array:
    return part.members if isinstance(part, Group) else np.array([part])


def _row_of(layout: Layout, part: Group | int) -> tuple[int, str]:
    tier = int(layout.tiers[_members(part)].max())
    if isinstance(part, Group) and (title := _ROWS.get(part.kind.rstrip("+"))):
        return tier, title
    if tier == NODE_TIER and layout.fabric.has_topology and not layout.is_cabled[_members(part)].any():
        return tier - 1, "Nodes in no topology"
    if tier == NO_TIER:
        return tier, "Switches in no topology"
    return tier, _TIERS[tier][1].capitalize() if tier in _TIERS else f"Tier {tier + 1}"


def _plain_lines(layout: Layout, box_of: Array, count: int) -> list[tuple[int, int]]:
    low, high = box_of[layout.low], box_of[layout.high]
    pairs = np.flatnonzero(np.bincount((low * count + high)[(low >= 0) & (high >= 0) & (low != high)]))
    return [divmod(pair, count) for pair in pairs.tolist()] if len(pairs) <= _MAX_PLAIN_LINES else []


def _remarks(layout: Layout, now: float) -> list[str]:
    fabric = layout.fabric
    if not fabric.has_topology:
        return ["No topology is known, so no cable is drawn. netmon-agent sweep reads it."]
    if not fabric.topology.has_ports:
        return ["This is Slurm's tree, which has no ports or cables. netmon-agent sweep reads them."]
    return ["The switches are not swept, so a link with no mark may still be at fault."] * (fabric.swept_until <= now)


async def group_panel(marks: Marks, group: Group, turns: Turns) -> Panel:
    layout = marks.layout
    inside = list(_parts(layout, group))
    parts = [*inside, *(_above(layout, group) if group is not layout.root else ())]
    box_of, boxes, rows = np.full(len(layout.names) + 1, NOWHERE), [], defaultdict(list)
    for number, part in enumerate(parts):
        await turns.give_way()
        boxes.append(group_box(marks, part) if isinstance(part, Group) else device_box(marks, part))
        box_of[_members(part)] = number
        rows[_row_of(layout, part)].append(boxes[number])

    lines: dict[tuple[int, int, Role], None] = {
        (*pair, "plain"): None for pair in _plain_lines(layout, box_of, len(boxes))
    }
    await turns.give_way()
    links, places = [], box_of.tolist()
    for mark in marks.marks:
        start, end = places[mark.start], places[mark.end]
        if min(start, end) >= 0 and start != end:
            lines[start, end, mark.role] = None
        if mark.role == "fault" and (0 <= start < len(inside) or 0 <= end < len(inside)):
            links.append(mark.link)
    fabric = layout.fabric.name
    return Panel(
        rows=[Row(title, own) for (_, title), own in sorted(rows.items(), reverse=True)],
        lines=[Line(boxes[start].key, boxes[end].key, role) for start, end, role in lines],
        links=[
            Text(own.label, page_of("cable", own.from_ or own.label, fabric), "fault") for own in links[:_MAX_LISTED]
        ]
        + [Text(f"and {len(links) - _MAX_LISTED:,} more")] * (len(links) > _MAX_LISTED),
        remarks=_remarks(layout, marks.now),
    )
