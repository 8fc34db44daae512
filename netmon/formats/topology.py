"""Parses a topology in any of the registered formats."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pkgutil import resolve_name
from typing import NamedTuple

from netmon.base.errors import InputError
from netmon.formats import pastes
from netmon.formats.inputs import bad_line, numbered_lines
from netmon.formats.registry import TOPOLOGY_FORMATS
from netmon.topology.graph import Topology


class TopologyFormat(NamedTuple):
    name: str  # as messages show it
    mark: re.Pattern[str]  # matches somewhere in a text of this format, and in no other
    parse: Callable[[str], Topology]
    long_lines: Sequence[pastes.Wrappable] = ()  # the lines that are joined again if a paste wrapped them
    line_start: re.Pattern[str] | None = None  # matches only a line with no prefix, if `mark` also matches others


def _formats() -> list[TopologyFormat]:
    return [resolve_name(name) for name in TOPOLOGY_FORMATS]


def format_of(text: str) -> TopologyFormat | None:
    return next((known for known in _formats() if known.mark.search(text)), None)


def parse_topology(text: str) -> Topology:
    """Returns the topology, or raises InputError. Show its `gaps` to the user: they mean that it is incomplete."""
    # Names may hold anything that looks like markup, so a text that is whole is taken as it is, if it can be.
    try:
        topology = _parse(_unwrapped(text))
    except InputError:
        if (cleaned := _cleaned(text)) == _unwrapped(text):
            raise
        return _parse(cleaned)
    if (topology.gaps or "**" in text or "\\_" in text) and (cleaned := _cleaned(text)) != text:
        with suppress(InputError):
            return _parse(cleaned)
    return topology


def _unwrapped(text: str) -> str:
    return pastes.unwrapped(text, [kind for known in _formats() for kind in known.long_lines])


def _cleaned(text: str) -> str:
    text = _unwrapped(pastes.without_markup(text))
    text = pastes.without_prefixes(text, [known.line_start or known.mark for known in _formats()])
    return pastes.without_tool_errors(text)


def _parse(text: str) -> Topology:
    if found := format_of(text):
        return found.parse(text)
    number, line = next(numbered_lines(text), (1, "the text is empty"))
    raise bad_line(number, f"expected {' or '.join(dict.fromkeys(known.name for known in _formats()))}", line)
