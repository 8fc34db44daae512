"""Finds a cable by the name of either end, and gathers what a ticket needs about it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from netmon.base.errors import InputError
from netmon.base.text import printable
from netmon.engine.engine import Engine
from netmon.model.cables import KnownCableEnd, LinkDocument, LinkSide
from netmon.model.health import LinkEnd
from netmon.model.history import names_of
from netmon.model.links import name_or_guid
from netmon.state.events import total
from netmon.state.fabric import Fabric
from netmon.state.nodes import HostPortState
from netmon.state.state import State
from netmon.topology.graph import End
from netmon.topology.labels import chip_port

_FORMS = "leaf1/33, leaf1/1/17/1 (by its label), gpu01/mlx5_0/1 or GUID/PORT"


class _Found(NamedTuple):
    fabric: Fabric
    end: End | None  # A host's port that reports no GUID has none.
    host: HostPortState | None = None


def link_document(engine: Engine, name: str, now: float, fabric_name: str | None = None) -> LinkDocument:
    """Returns the document without its history. Raises InputError unless the name is that of exactly one port."""
    state = engine.state
    fabric, end, host = _find(state, name, fabric_name)
    link = fabric.host_link(host) if host else end and fabric.link(end)
    peer = fabric.peer(end) if end else None
    assert link and link.from_end
    sides = [_side(state, _Found(fabric, end, host), link.from_end, now)]
    if link.to_end and peer:
        sides.append(_side(state, _Found(fabric, peer, fabric.host_at(peer)), link.to_end, now))
    names = set(names_of(link))
    findings = [f for f in engine.findings if f.fabric == fabric.name or not f.fabric]
    return LinkDocument(
        name=link.label,
        fabric=fabric.name,
        as_of=now,
        simulated=engine.simulated,
        ends=sides,
        findings=[f for f in findings if any(not names.isdisjoint(names_of(own)) for own in f.links)],
        blind_spots=list(_blind_spots(fabric, sides, now)),
    )


def _find(state: State, text: str, fabric_name: str | None) -> _Found:
    name, shown = text.partition("->")[0].removesuffix("<").strip(), repr(printable(text[:80]))
    # A switch's name may itself hold a slash, and so may a label.
    splits = [(name_or_guid(name[:at]), name[at + 1 :]) for at, letter in enumerate(name) if letter == "/"][:8]
    if not splits:
        raise InputError(f"the link {shown} is not a port such as {_FORMS}")
    found = {(own.fabric.name, own.end): own for owner, rest in splits for own in _ports(state, owner, rest)}
    found = {key: own for key, own in found.items() if fabric_name in (None, own.fabric.name)}
    if not found:
        raise InputError(f"no port is known as {shown}; name one as in {_FORMS}")
    if len(found) > 1:
        choices = " or ".join(f"{end.guid}/{end.port}" for _, end in list(found)[:4] if end)
        raise InputError(f"{len(found)} ports are known as {shown}: name one by its GUID, such as {choices}")
    return found.popitem()[1]


def _ports(state: State, owner: str, rest: str) -> Iterator[_Found]:
    node, by_guid = state.nodes.get(owner), state.hosts.by_guid.get(owner)
    hosts = [port for port in node.ports.values() if rest in (port.key, port.port.device)] if node else []
    for host in hosts or ([by_guid] if by_guid and rest == str(by_guid.port.port) else []):
        yield _Found(state.fabric_of(host), state.fabric_of(host).end_of(host), host)
    if not hosts:
        for fabric in state.fabrics.values():
            yield from (_Found(fabric, end, fabric.host_at(end)) for end in _ends(state, fabric, owner, rest))


def _ends(state: State, fabric: Fabric, owner: str, rest: str) -> Iterator[End]:
    topology, number = fabric.topology, int(rest) if rest.isascii() and rest.isdigit() and len(rest) < 6 else None
    for adapter in topology.adapters.values():
        if owner in (adapter.guid, adapter.node_guid):
            yield from [adapter.end] * (number == adapter.port)
        elif owner == adapter.node and rest in (adapter.device, f"{adapter.device}/{adapter.port}", str(adapter.port)):
            yield adapter.end
    yield from (End(*end) for end, lost in fabric.lost_ends.items() if lost.name.label == f"{owner}/{rest}")
    for guid in state.switches_named(owner) | {owner}:
        switch, swept = topology.switches.get(guid), state.switches.by_guid.get(guid)
        # A lone number is the chip's, as in findings.
        port = number if number is not None or switch is None else chip_port(switch, rest)
        if port is None or state.fabric_with(guid) is not fabric:
            continue
        has_port = (swept and port in swept.rows) or (switch and 1 <= port <= (switch.port_count or 0))
        if has_port or fabric.peer(End(guid, port)) or state.cables.get((guid, str(port))):
            yield End(guid, port)


def _side(state: State, place: _Found, name: LinkEnd, now: float) -> LinkSide:
    fabric, end, host = place
    side = LinkSide(name=name.label, switch=name.switch, device=name.device, guid=name.guid, port=name.port)
    side.node, side.front_label = name.node if name.node != name.guid else None, name.front_label
    if end and (cable := fabric.topology.cable(end)):
        side.rate_gbps, side.lanes, side.speed = cable.rate_gbps, cable.lanes, cable.speed
    if port := (end and (fabric.swept_adapter(end, now) or state.switches.port(end))) or host:
        side.recent_counts = dict(total(port.events))
        if port.stale_at > now and (link := port.link):  # An old state must not pass for the present one.
            side.state = ", ".join(filter(None, (link.state, link.phys_state))) or None
            if link.rate_gbps or not link.is_up:
                side.rate_gbps, side.lanes, side.speed = link.rate_gbps if link.is_up else None, link.lanes, link.speed
    keys = [(host.node, host.key)] if host else []
    keys += [(end.guid, str(end.port))] if end else []
    if known := max(filter(None, map(state.cables.get, keys)), key=_worth, default=None):
        side.cable, side.cable_read_at, side.former_modules = known.reading, known.read_at, known.former_modules
        side.front_label = side.front_label or (known.reading.front_label if name.switch else None)
    return side


def _worth(known: KnownCableEnd) -> tuple[bool, float]:
    return bool(known.reading.serial_number), known.read_at


def _blind_spots(fabric: Fabric, sides: list[LinkSide], now: float) -> Iterator[str]:
    if len(sides) < 2:
        has_cables = fabric.has_topology and fabric.topology.has_ports
        yield "The topology shows no cable on this port." if has_cables else "No topology shows the far end."
    for side in sides:
        if side.cable_read_at and (days := (now - side.cable_read_at) / 86400) >= 2:
            yield f"The reading of {side.name} is {days:.0f} days old, and its module may have been changed since."
        if side.cable is None:
            how = "UFM's secondary endpoint or ibdiagnet --get_cable_info" if side.switch else "an agent with mlxlink"
            yield f"The module at {side.name} has not been read. That takes {how}."
        elif side.cable.problem:
            yield f"The last attempt to read the module at {side.name} failed: {side.cable.problem}"
        elif side.cable.raw_bit_error_ratio is None and side.cable.uncorrected[0] is None:
            yield f"The bit error rates at {side.name} are not known."
