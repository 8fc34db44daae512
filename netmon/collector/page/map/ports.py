"""Draws one switch or node with its ports, and what each of them leads to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from netmon.base.text import natural_key
from netmon.collector.page.map.layout import NOWHERE
from netmon.collector.page.map.marks import Marks, adapter_ends
from netmon.collector.page.map.overview import device_box, place_of
from netmon.collector.page.map.shapes import FAULT, Box, Look, Panel, Role, Row, Text, page_of
from netmon.collector.page.ports import Place
from netmon.collector.page.told import only_receives, stalls_of
from netmon.model.health import Link
from netmon.state.ports import PortState
from netmon.topology.graph import End

_ROWS = ("Ports up", "", "Ports sideways", "Ports down", "Ports with no known cable")
_LOOKS: dict[Role, Look] = {"fault": "fault", "lost": "affected", "waits": "affected"}


def _ports(marks: Marks, device: int) -> Iterator[tuple[Link, PortState | None]]:
    layout = marks.layout
    fabric, name = layout.fabric, layout.names[device]
    if layout.is_switch(device):
        guid = layout.guids[device]
        known = fabric.switches.by_guid.get(guid)
        for end in (End(guid, number) for number in (known.rows if known else ())):
            port = fabric.switches.port(end)
            if fabric.topology.facing(end) != "sharp" and (
                fabric.peer(end) or (port and port.best_gbps and not port.is_retired)
            ):
                yield fabric.link(end), port
        return
    node = fabric.hosts.nodes.get(name)
    for own in node.ports.values() if node else ():
        if own.columns.fabric[own.row] == fabric.number and (own.best_gbps or fabric.peer_of(own)):
            yield fabric.host_link(own), own
    lost = (End(*end) for end, entry in fabric.lost_ends.items() if entry.name.node == name)
    for end in (*adapter_ends(layout, name), *lost):
        if not fabric.host_at(end):
            yield fabric.link(end), fabric.adapters.port(end)


def _reading(place: Place, now: float) -> tuple[Look, str]:
    port = place.port
    if port is None or not place.is_read(now):
        return "unseen", "not read"
    if not port.is_up:
        return "affected", "down"
    if not port.has_counters or port.counters_are_lost:
        return "unseen", "no counters"
    return "sound", f"sends {load.utilization_ratio:.0%}" if (load := port.load) else "up"


def ports_panel(marks: Marks, device: int) -> Panel:
    layout, fabric = marks.layout, marks.layout.fabric.name
    ports = sorted(_ports(marks, device), key=lambda own: natural_key(own[0].from_))
    names = {name for link, _ in ports for name in (link.from_, link.to) if name}
    marked: dict[str | None, Look] = {}
    for mark in (mark for mark in reversed(marks.marks) if device in (mark.start, mark.end)):
        marked[mark.link.from_] = _LOOKS[mark.role]
        if mark.role != "waits":
            marked[mark.link.to] = "affected" if only_receives(mark.finding, mark.link.to_end) else _LOOKS[mark.role]
    stalls = {port: own[port] for own in map(stalls_of, marks.faults) for port in own.keys() & names}
    rows = defaultdict(list)
    for link, port in ports:
        name, far = link.from_ or "", layout.device_at(link.to_end)
        look, reading = _reading(Place(layout.fabric, link, port), marks.now)
        notes = [Text(reading)]
        if name in stalls:
            look, notes = "affected", [*notes, Text(f"blocked {stalls[name]:.0%}")]
        elif link.to in stalls:
            look, notes = "affected", [*notes, Text(f"peer blocked {stalls[link.to]:.0%}")]
        look = marked.get(name, look)
        if far == NOWHERE:
            row = _ROWS[4]
        else:
            rise = layout.tiers[far] - layout.tiers[device]
            row = _ROWS[0 if rise > 0 else 3 if rise < 0 else 2]
            sign: Look | None = "fault" if marks.looks[far] == FAULT else None
            notes.insert(0, Text(link.to or "", place_of(layout, far), sign))
        title = name.removeprefix(f"{layout.names[device]}/")
        if link.from_end and link.from_end.front_label not in (None, "", title):
            notes.append(Text(f"front {link.from_end.front_label}"))
        rows[row].append(Box(key=f"port:{name}", title=title, look=look, to=page_of("port", name, fabric), notes=notes))
    own = device_box(marks, device)
    view = "switch" if layout.is_switch(device) else "node"
    page = page_of(view, own.title, fabric if view == "switch" else None)
    rows[""] = [replace(own, to=page, notes=[*own.notes, Text("details", page)])]
    return Panel(
        rows=[Row(title or view.capitalize(), rows[title]) for title in _ROWS if title in rows],
        remarks=["None of its ports is known."] * (len(rows) == 1),
    )
