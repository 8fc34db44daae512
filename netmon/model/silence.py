"""Silences, which lower the findings on a node, link or switch under maintenance to `info` until they expire."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Annotated, Literal

from msgspec import Meta, Struct

from netmon.model.health import Finding, Link
from netmon.model.kinds import row_of
from netmon.model.report import DEFAULT_FABRIC, FabricName, Name, Text

MAX_SILENCE_SECONDS = 90 * 86400
Thing = Literal["node", "link", "switch"]
_Key = tuple[Thing, str | None, str]  # This has a fabric, or None for any, and then a name.


class SilenceRequest(Struct, kw_only=True):
    nodes: Annotated[list[Name], Meta(max_length=20_000)] = []
    links: Annotated[list[Text], Meta(max_length=1000)] = []  # Either end names a link, such as leaf1/33.
    switches: Annotated[list[Text], Meta(max_length=1000)] = []  # Each is a name or a GUID.
    seconds: Annotated[float, Meta(gt=0, le=MAX_SILENCE_SECONDS)]
    reason: Text = ""
    # The links and switches are in this fabric. It is needed where two have a switch of one name.
    fabric: FabricName | None = None


class FoundSwitch(Struct):
    """A switch that a silence named. Findings may give either its name or its GUID."""

    fabric: str
    name: str
    guid: str


class Silence(Struct, kw_only=True, dict=True):
    id: str
    nodes: list[str] = []
    links: list[str] = []
    switches: list[str] = []  # A collector that is too old to silence a switch does not repeat these.
    until: float
    reason: str = ""
    fabric: str | None = None
    found_switches: list[FoundSwitch] = []

    @cached_property
    def keys(self) -> set[_Key]:
        keys: set[_Key] = {("node", None, name) for name in self.nodes}
        keys.update(("link", self.fabric, name) for name in self.links)
        keys.update(("switch", self.fabric, name) for name in self.switches)
        for switch in self.found_switches:
            keys.update([("switch", switch.fabric, switch.name), ("switch", None, switch.guid)])
        return keys


class UnknownName(Struct):
    what: Thing
    name: str
    near: list[str]  # These known names are like it.

    @property
    def sentence(self) -> str:
        guess = f" Did you mean {' or '.join(self.near)}?" if self.near else ""
        return f"The collector knows no {self.what} called {self.name}.{guess}"


class SilenceReply(Silence, kw_only=True):
    unknown: list[UnknownName] = []  # They are silenced all the same, since a node may not have reported yet.


def covering(silences: Iterable[Silence], finding: Finding) -> Silence | None:
    """Returns the silence at whose end the finding is heard again, or None if the silences leave any part of it."""
    ways = [parts for parts in _ways_to_cover(finding) if parts]
    wanted = {key for parts in ways for keys in parts for key in keys}
    matching = sorted((silence for silence in silences if not silence.keys.isdisjoint(wanted)), key=_end)
    longest = {key: silence for silence in matching for key in silence.keys & wanted}
    found = []
    for parts in ways:
        by_part = [[longest[key] for key in keys if key in longest] for keys in parts]
        if all(by_part):
            found.append(min((max(own, key=_end) for own in by_part), key=_end))
    return max(found, key=_end, default=None)


def _end(silence: Silence) -> float:
    return silence.until


def _ways_to_cover(finding: Finding) -> Iterator[list[list[_Key]]]:
    """Yields lists of a finding's parts, all of which must be silenced. Any one of a part's keys silences it."""
    scope, at_fault = row_of(finding.kind).scope, set(finding.nodes)
    # Work on a switch explains trouble on its cables, but neither a fault in a node nor the death of another switch.
    by_switch = scope not in ("node", "run") and finding.kind != "switch_down" and not finding.facts.vanished
    yield [list(_link_keys(finding, link, at_fault, by_switch)) for link in finding.links]
    if finding.switches:
        ends = (end for link in finding.links for end in (link.from_end, link.to_end) if end)
        guids = {end.switch: end.guid for end in ends}
        yield [_keys("switch", finding, name, guids.get(name)) for name in finding.switches]
    else:
        # Congestion remains while it hurts other nodes. A cable between switches is not its victims' to silence.
        yield [[("node", None, name)] for name in finding.nodes or (finding.affected if scope != "link" else ())]


def _link_keys(finding: Finding, link: Link, at_fault: set[str], by_switch: bool) -> Iterator[_Key]:
    yield from _keys("link", finding, link.from_, link.to)
    for end in filter(None, (link.from_end, link.to_end)):
        yield from _keys("link", finding, end.guid and f"{end.guid}/{end.port}")
        if end.switch and by_switch:
            yield from _keys("switch", finding, end.switch, end.guid)
        elif end.node and end.node in at_fault:
            yield "node", None, end.node


def _keys(what: Thing, finding: Finding, *names: str | None) -> list[_Key]:
    return [(what, fabric, name) for name in names if name for fabric in (None, finding.fabric or DEFAULT_FABRIC)]
