"""Parses a plan in Graphviz's DOT language, with edges such as "leaf1":"1/9/2" -- "gpu01":"mlx5_0"."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import TYPE_CHECKING

from netmon.base.errors import InputError, TooLargeError
from netmon.formats.inputs import bad_line
from netmon.topology.plan import PlannedCable, PlannedEnd

if TYPE_CHECKING:
    import pydot

MARK = re.compile(r"^[ \t]*(?:strict[ \t]+)?(?:di)?graph\b[^{\n,;]{0,200}\s{0,200}\{", re.MULTILINE | re.IGNORECASE)
# pydot is slow, and it reads a subgraph twice for each one that is around it.
_MAX_CHARS, _MAX_DEPTH = 1 << 20, 4
_END = re.compile(r'(?:"([^"]*)"|([^":]+)):(?:"([^"]*)"|([^":]+))(?::\w+)?')


def parse_dot(text: str) -> list[PlannedCable]:
    from pydot.dot_parser import GraphParser
    from pyparsing import ParseBaseException

    if len(text) > _MAX_CHARS:
        raise TooLargeError(f"a DOT plan may have {_MAX_CHARS >> 20} MiB; give a larger one as CSV")
    if max(accumulate(1 if brace == "{" else -1 for brace in re.findall("[{}]", text))) > _MAX_DEPTH:
        raise TooLargeError(f"a DOT plan may have braces {_MAX_DEPTH} deep")
    try:
        graphs = GraphParser.parser.parse_string(text, parse_all=True)
    except ParseBaseException as error:
        raise bad_line(error.lineno, "this is not valid DOT", error.line) from None
    except RecursionError:
        raise InputError("this is not valid DOT: it is nested too deeply") from None
    return [cable for graph in graphs for cable in _cables(graph)]


def _cables(graph: pydot.Graph) -> Iterator[PlannedCable]:
    for edge in graph.get_edges():
        attributes = edge.get_attributes()
        yield PlannedCable(
            _end(edge.get_source(), attributes.get("tailport")),
            _end(edge.get_destination(), attributes.get("headport")),
        )
    for inner in graph.get_subgraphs():
        yield from _cables(inner)


def _end(point: object, port: str | None) -> PlannedEnd:
    if not isinstance(point, str):
        raise InputError("an edge leads to a group of nodes, where a cable needs one device and its port")
    if not (found := _END.fullmatch(f"{point}:{port}" if port else point)):
        raise InputError(f'an edge gives no port of {point[:80]}; write its end as "DEVICE":"PORT"')
    return PlannedEnd((found[1] or found[2] or "").strip(), (found[3] or found[4] or "").strip())
