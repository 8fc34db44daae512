"""Recognises the headings that people put above a pasted run to give its node count."""

from __future__ import annotations

import re

MARKS = ("ode", "ODE", "WORLD_SIZE=")
_MAX_CHARS = 200
_NUMBERS = {"one": 1, "single": 1, "two": 2, "three": 3, "four": 4, "eight": 8, "sixteen": 16}
# This matches "4 nodes", "two-node", "4 x H800 nodes" and "nodes: 4".
_COUNT = re.compile(
    rf"(?<![a-z\d.])(\d{{1,5}}|{'|'.join(_NUMBERS)})(?: ?x ?[a-z]+\d+)?[ -]?nodes?(?![a-z\d])"
    r"|(?<![\w-])nodes ?[:=] ?(\d{1,5})\b"
)
# Launchers and loggers put prefixes before each line: "12: ", "[default0]:", "Apr 16 10:11:12 gpu01 sh[7]: ".
_PREFIX = r"(?:[a-z]{3} (?=\d\d? \d\d:))?(?:[^\s\d]*\d\S* |\[[^\]]*[\d/][^\]]*\]:? ?|\([^)]*\d\) |\| ){0,6}"
# A heading without a mark such as `#` may have only these other words. Otherwise a program's own message, such as "lost
# 2 nodes", would count as a heading.
_FILLER = (
    r"(?:a|and|are|env|environment|for|get|got|here|i|is|logs?|my|on|our|output|ran|results?|runs?|setup|test(?:s|ed)?"
    r"|the|then|these|this|using|we|with)"
)
_MARKED = re.compile(rf"{_PREFIX}(?:[#=*/\[>-][#=*/\[> -]*(?:{_FILLER} )*|(?:#+|==+|\*\*) (?:(?!\d+ )\S+ ){{1,6}})")
_BEFORE = re.compile(rf"{_PREFIX}(?:[`_]|<\w+>)*(?:{_FILLER} )*")
_AFTER = re.compile(rf"(?: {_FILLER})*(?:[`_]|</\w+>)* ?(?:[:(,].*)?")
# DeepEP's tests start a node's ranks themselves, and take WORLD_SIZE for the number of nodes.
_DEEPEP_COMMAND = re.compile(
    r"\bWORLD_SIZE=([1-9]\d{0,4}) (?:\w+=\S* ){0,20}python[\d.]* \S*test_(?:low_latency|internode|ep)\.py"
)


def heading_nodes(line: str) -> int | None:
    if "WORLD_SIZE=" in line and (command := _DEEPEP_COMMAND.search(line, 0, 2000)):
        return int(command[1])
    line = line.lower().lstrip("\0")
    found = list(_COUNT.finditer(line)) if len(line) <= _MAX_CHARS and "node" in line else []
    if len(found) != 1:
        return None
    before, after = line[: found[0].start()], line[found[0].end() :]
    if not (_MARKED.fullmatch(before) or (_BEFORE.fullmatch(before) and _AFTER.fullmatch(after))):
        return None
    count = found[0][1] or found[0][2]
    return _NUMBERS.get(count) or int(count) or None
