"""Parses a topology in any of the registered formats."""

from __future__ import annotations

import re
from collections.abc import Callable
from pkgutil import resolve_name
from typing import NamedTuple

from netmon.formats.inputs import bad_line, numbered_lines
from netmon.formats.registry import TOPOLOGY_FORMATS
from netmon.topology.graph import Topology


class TopologyFormat(NamedTuple):
    name: str  # as messages show it
    mark: re.Pattern[str]  # matches somewhere in a text of this format, and in no other
    parse: Callable[[str], Topology]


def _formats() -> list[TopologyFormat]:
    return [resolve_name(name) for name in TOPOLOGY_FORMATS]


def format_of(text: str) -> TopologyFormat | None:
    return next((known for known in _formats() if known.mark.search(text)), None)


def parse_topology(text: str) -> Topology:
    """Returns the topology, or raises InputError. Show its `gaps` to the user: they mean that it is incomplete."""
    if found := format_of(text):
        return found.parse(text)
    number, line = next(numbered_lines(text), (1, "the text is empty"))
    raise bad_line(number, f"expected {' or '.join(dict.fromkeys(known.name for known in _formats()))}", line)
