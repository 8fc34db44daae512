"""Parses Slurm's topology.conf, for the tree plugin and for the block plugin."""

from __future__ import annotations

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from netmon.base import hostlists
from netmon.base.errors import InputError
from netmon.formats.inputs import bad_line
from netmon.formats.topology import TopologyFormat
from netmon.topology.graph import Switch, Topology

# SwitchName=spine1 Switches=leaf[1-2]
# SwitchName=leaf1 Nodes=gpu[01-08] LinkSpeed=400
# BlockName=rack11 Nodes=srv[1101-1108]
ENTRY_START = re.compile(r"^[ \t]*(?:Switch|Block)Name[ \t]*=", re.MULTILINE | re.IGNORECASE)
_PAIR = re.compile(r'(\w+) ?= ?(?:"([^"]*)"|([^\s"]*))(?: |$)')
_KEYS = {"switchname": {"nodes", "switches", "linkspeed"}, "blockname": {"nodes"}}
_REST_OF_ENTRY = re.compile(r"(?=[\w.\[\]-]{0,200}[\d,\]])[\w.,\[\]-]*(?: \w+=\S+)*")
_MAX_NAMES = 1_000_000


def parse(text: str) -> Topology:
    switches: dict[str, Switch] = {}
    numbers: dict[str, int] = {}
    kinds: set[str] = set()
    names = 0
    for number, line in _entries(text):
        kind, switch = _switch(number, line)
        kinds.add(kind)
        names += len(switch.nodes) + len(switch.children)
        if len(kinds) > 1:
            raise bad_line(number, "a file has either switches or blocks", line)
        if switch.guid in switches:
            raise bad_line(number, f"{switch.guid} was already defined on line {numbers[switch.guid]}")
        if names > _MAX_NAMES:
            raise bad_line(number, f"the file lists more than {_MAX_NAMES} names")
        switches[switch.guid], numbers[switch.guid] = switch, number
    if not switches:
        raise bad_line(1, "the text has no SwitchName and no BlockName")
    _set_tiers(switches, numbers)
    return Topology("slurm-block" if "blockname" in kinds else "slurm-tree", switches.values())


def _entries(text: str) -> Iterator[tuple[int, str]]:
    """Yields each entry with its line number, without comments and with continued lines joined."""
    parts: list[str] = []
    entry = ""
    for number, raw in enumerate([*text.split("\n"), ""], 1):
        line = raw.partition("#")[0].strip()
        parts.append(line[:-1] if line.endswith("\\") else line)
        if line.endswith("\\"):
            continue
        follows_entry = ENTRY_START.match(entry)
        entry, first = " ".join("".join(parts).split()), number - len(parts) + 1
        parts = []
        if ENTRY_START.match(entry):
            yield first, entry
        elif entry.lower().startswith("include "):
            raise bad_line(first, "Include is not followed; give the output of `scontrol show topology`", entry)
        elif follows_entry and _REST_OF_ENTRY.fullmatch(entry):
            raise bad_line(first, "this looks like the rest of a wrapped line; join it to the line above", entry)
        elif re.search(r"\b(?:nodes|switches)=", entry, re.IGNORECASE):
            raise bad_line(first, "expected SwitchName= or BlockName= first", entry)


def _switch(number: int, line: str) -> tuple[str, Switch]:
    pairs, at = {}, 0
    while at < len(line):
        found = _PAIR.match(line, at)
        if not found:
            raise bad_line(number, "expected KEY=VALUE", line[at:])
        pairs[found[1].lower()], at = found[2] or found[3] or "", found.end()
    kind = next(iter(pairs))
    if re.search(r"[`*<]", line):
        raise bad_line(number, "a name has Markdown or HTML in it", line)
    # `scontrol show topology` adds these, and lists under an upper switch all the nodes below it.
    unknown = pairs.keys() - _KEYS.get(kind, set()) - {kind, "level", "blockindex", "blocksize"}
    if unknown or not pairs[kind]:
        raise bad_line(number, f"unknown key {min(unknown)}" if unknown else "the name is empty", line)
    if kind == "switchname" and not pairs.keys() & {"nodes", "switches"}:
        raise bad_line(number, "a switch needs Nodes= or Switches=", line)
    try:
        children = _names(pairs.get("switches", ""))
        nodes = [] if children else _names(pairs.get("nodes", ""))
    except InputError as error:
        raise bad_line(number, str(error)) from None
    return kind, Switch(guid=pairs[kind], description=pairs[kind], nodes=nodes, children=children)


def _names(hostlist: str) -> list[str]:
    return [] if hostlist in ("", "(null)") else hostlists.expand(hostlist)


def _set_tiers(switches: dict[str, Switch], numbers: dict[str, int]) -> None:
    for name, switch in switches.items():
        for child in switch.children:
            if child not in switches:
                raise bad_line(numbers[name], f"the switch {child} is not defined; is the file cut short?")
    try:
        for name in TopologicalSorter({name: switch.children for name, switch in switches.items()}).static_order():
            switches[name].tier = 1 + max((switches[child].tier for child in switches[name].children), default=-1)
    except CycleError as error:
        name = error.args[1][0]
        raise bad_line(numbers[name], f"the switch {name} is below itself") from None


FORMAT = TopologyFormat("Slurm's topology.conf", ENTRY_START, parse)
