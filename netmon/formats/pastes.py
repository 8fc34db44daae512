"""Undoes what pasting does to a tool's output: Markdown and HTML, wrapped lines, and a prefix before each line."""

from __future__ import annotations

import html
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

# Nobody pastes more than this, and cleaning is too slow for the logs and fabrics that programs write.
MAX_PASTE_CHARS = 1 << 18
_MAX_PIECES = 8  # of one wrapped line
_MIN_WIDTH, _MAX_WIDTH = 40, 400
_FIGURE = r"\d[\d.,]{0,20}(?: ?GB/s|%|s)?"
_TAG = r"</?(?:pre|code|p|details|summary|blockquote|div|span)(?: [^<>\n]{0,200})?>"
_NODE_COUNT = r"(?i:[^*\n]{0,80}(?:\d|\b(?:one|single|two|three|four|eight|sixteen))[ -]?nodes?\b(?!=))"
_TYPESET = str.maketrans(
    {"\u201c": '"', "\u201d": '"', "\u2018": "'", "\u2019": "'", "\u2212": "-", "\u200b": None, "\u202f": " "}
)
# Each has a quick pattern that must be in the text, a pattern and its replacement. They apply in this order.
_MARKUP = [
    (re.compile(needed), re.compile(pattern, re.MULTILINE), replacement)
    for needed, pattern, replacement in (
        # A colour code whose escape character was lost or spelled out.
        (
            r"m(?<=\dm)",
            r"(?:\^\[|[\x1b\ufffd\u241b]|\\033|\\x1b|\\u001b|#033)?\[\d{1,2}(?:;\d{1,3}){0,5}m(?!\w*\])",
            "",
        ),
        # Editors and chats turn what looks like an address, such as net.cc:93, into a link.
        (r"\]\(http", r"\[([^][\s]{1,200})\]\(https?://[^()\s]{1,300}\)", r"\1"),
        ("<http", r"<https?://[^<>|\s]{1,300}\|([^<>\s]{1,200})>", r"\1"),
        ("<br", r"<br ?/?>\n?", "\n"),
        ("<", rf"^(?:{_TAG})+|(?:{_TAG}){{1,8}}$", ""),
        ("</", rf"<(b|strong|em|i|code|mark)>({_FIGURE})</\1>", r"\2"),
        (">", r"^(?:(?:>|&gt;) ?){1,8}", ""),
        ("`", r"^ {0,8}```+(?:[\w-]{1,20} *$)?|```+ *$", ""),
        ("`", rf"^`([^`\n]+)` *$|`({_FIGURE})`", r"\1\2"),
        ("`", r"^(?:`([^`\n]*)|([^`\n]*)`)$", r"\1\2"),
        # Bold marks a heading that gives a node count, so it stays there.
        (r"\*\*", rf"(?<![\w*])\*\*(?!\*)(?!{_NODE_COUNT})((?:[^*\n]|\*(?!\*)){{1,600}})\*\*(?![\w*])", r"\1"),
        (r"[*_]\d", rf"(?<![\w*])([*_]{{1,3}})({_FIGURE})\1(?![\w*])", r"\2"),
    )
]
_ESCAPE = re.compile(r"\\([][_#*|<>()~.+=-])")
_ENTITY = re.compile(r"&(?:#\d{1,6}|#x[0-9a-fA-F]{1,5}|lt|gt|amp|quot|apos|nbsp|ensp|emsp);")
_TABLE_RULE = re.compile(r" *\|? *:?-+:? *(?:\| *:?-+:? *)+\|? *")
_TOOL_ERROR = re.compile(r"(?<!\n)(?:ibwarn: \[\d+\] |src/query_smp\.c:\d+; ).{0,400}\n")
_CELL_BORDER = re.compile(r"(?<!\\)\|")


class Wrappable(NamedTuple):
    """A kind of long line, by which wrapping can be recognised."""

    start: str  # a pattern near the line's start, after any prefix
    end: str  # a pattern that the rest of the line holds only if nothing of use is missing


def without_markup(text: str) -> str:
    """Returns `text` without Markdown, HTML and the remains of colour codes."""
    if len(text) > MAX_PASTE_CHARS:
        return text
    text = text.translate(_TYPESET) if not text.isascii() else text
    for needed, pattern, replacement in _MARKUP:
        if needed.search(text):
            text = pattern.sub(replacement, text)
    text = _ESCAPE.sub(r"\1", _without_tables(text))
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text).replace("\xa0", " ")


def _without_tables(text: str) -> str:
    """Turns Markdown tables back into columns. Without a rule under the heading, a `|` is the tool's own."""
    if "|" not in text:
        return text
    lines, in_table = text.split("\n"), False
    for index, line in enumerate(lines):
        if index and "|" in lines[index - 1] and len(line) < 1000 and _TABLE_RULE.fullmatch(" ".join(line.split())):
            lines[index - 1], lines[index], in_table = _CELL_BORDER.sub(" ", lines[index - 1]), "", True
        elif in_table := in_table and "|" in line:
            lines[index] = _CELL_BORDER.sub(" ", line)
    return "\n".join(lines)


def unwrapped(text: str, kinds: Sequence[Wrappable]) -> str:
    """Joins wrapped lines. Only a known line that lacks its end, and finds it below, shows that a text is wrapped.

    Blank lines take the place of the pieces, so that an error names the line in the user's file.
    """
    if len(text) > MAX_PASTE_CHARS or not kinds:
        return text
    wrapped = _Wrapped(text.split("\n"), kinds)
    if not wrapped.cuts:
        return text
    lines, width = wrapped.lines, wrapped.width()
    joined, index = [], 0
    while index < len(lines):
        line, count = (index in wrapped.cuts and wrapped.whole(index, width)) or (lines[index], 1)
        index += count
        # A terminal wraps every line at one width, and also those that are not known here.
        while len(lines[index - 1]) == width and index < len(lines) and wrapped.continues(line, lines[index]):
            line, index = line + lines[index], index + 1
        joined.append(line)
        joined += [""] * (index - len(joined))
    return "\n".join(joined)


class _Wrapped:
    """Finds the known lines whose ends are on the lines below them."""

    def __init__(self, lines: list[str], kinds: Sequence[Wrappable]) -> None:
        self.lines = lines
        self._starts = re.compile("|".join(f"(?P<kind{number}>{kind.start})" for number, kind in enumerate(kinds)))
        ends = {f"kind{number}": re.compile(kind.end) for number, kind in enumerate(kinds)}
        self.cuts: dict[int, tuple[re.Pattern[str], int]] = {}  # by line: its end, and where its known part starts
        for index, (line, below) in enumerate(pairwise(lines)):
            if not below or not _MIN_WIDTH // 2 <= len(line) <= _MAX_WIDTH:
                continue
            # The break may be inside the words that mark the start.
            found = self._starts.search(f"{line} {below[:40]}")
            found = found or self._starts.search(line + below[:40], max(len(line) - 40, 0))
            if not found or found.start() >= len(line) or ends[found.lastgroup or ""].search(line, found.start()):
                continue
            self.cuts[index] = ends[found.lastgroup or ""], found.start()
            if not self.whole(index, None):
                del self.cuts[index]

    def whole(self, index: int, width: int | None) -> tuple[str, int] | None:
        """Returns the line that begins at `index` and its number of pieces, or None if its end does not follow.

        A space may or may not have been lost at each break, so both are tried, the likelier first.
        """
        (end, at), tries = self.cuts[index], [self.lines[index]]
        for count, piece in enumerate(self.lines[index + 1 : index + _MAX_PIECES], 2):
            before = self.lines[index + count - 2]
            # NCCL's threads also cut lines, but the log reader mends those.
            if not 0 < len(piece) <= _MAX_WIDTH or self._starts.search(piece) or "NCCL INFO" in before + piece:
                return None
            glues = ("", " ") if len(before) == width or before[-1].isspace() else (" ", "")
            tries = [line + glue + piece for glue in glues for line in tries[:4]]
            if line := next((line for line in tries if end.search(line, at) and self._starts.match(line, at)), None):
                return line, count
        return None

    def width(self) -> int | None:
        """Returns the column at which the lines were cut, or None if they were broken between words."""
        lines = self.lines
        width = max(len(lines[index]) for index in self.cuts)
        # Editors remove the spaces at the end of a line, so some pieces are shorter. Prose around them may be longer.
        near = Counter(len(line) for line in lines if width <= len(line) <= width + 24)
        width = max(near) if near[max(near)] > 1 else width
        votes = 0
        for index in self.cuts:
            if lines[index + 1][0].isspace():
                votes += 1
            elif len(lines[index]) == width and (whole := self.whole(index, width)) == self.whole(index, None):
                votes += 1 if whole and whole[0].startswith(lines[index] + lines[index + 1]) else -1
        if not votes:  # Words seldom end at the last column.
            votes = 1 + sum(1 if len(lines[index]) == width else -1 for index in self.cuts)
        return width if width >= _MIN_WIDTH and votes > 0 else None

    def continues(self, line: str, piece: str) -> bool:
        """Returns False if `piece` looks like a new line, after one that happened to fill the width."""
        alike = re.sub(r"\d", "", piece[:8]) == re.sub(r"\d", "", line[:8]) and piece[:8].strip(" 0123456789.")
        return bool(piece) and not alike and not piece.startswith("# ") and not self._starts.search(piece, 0, 400)


def _prefix_pattern(prefix: str) -> re.Pattern[str]:
    """Returns a pattern for the prefixes that look like this one: other ranks, hosts, times and line numbers."""
    words = [
        r"[\w.-]+".join(map(re.escape, re.split(r"[\w.-]+", word))) if not word.isdecimal() else r"\d+"
        for word in prefix.split()
    ]
    return re.compile(r"[ \t]*" + r"[ \t]+".join(words) + " ?")


def without_prefixes(text: str, marks: Sequence[re.Pattern[str]]) -> str:
    """Removes what a launcher or a logger put before each line. One of `marks` matches the start of an unprefixed line.

    The prefix is whatever stands before the first such line, so no list of launchers is needed. Lines with different
    prefixes, as pdsh mixes them from several hosts, are sorted apart.
    """
    prefix = _prefix(text[:MAX_PASTE_CHARS], marks)
    if not prefix:
        return text
    pattern, label = _prefix_pattern(prefix), ""
    by_label: dict[str, list[str]] = {}
    for line in text.split("\n"):
        found = pattern.match(line, 0, 400)
        # A time that comes round again, or goes back, is no label.
        label = found[0].strip() if found and not re.search(r"\d:\d\d", found[0]) else label
        by_label.setdefault(label, []).append(line[found.end() :] if found else line)
    return "\n".join(line for lines in by_label.values() for line in lines)


def without_tool_errors(text: str) -> str:
    """Removes the warnings of the InfiniBand tools. With `2>&1` they land in the middle of a line of the output."""
    return _TOOL_ERROR.sub("", text) if "ibwarn: " in text or "query_smp" in text else text


def _prefix(head: str, marks: Sequence[re.Pattern[str]]) -> str | None:
    if any(mark.search(head) for mark in marks):
        return None
    cuts = [
        (line[: gap.end()], line[gap.end() : 400])
        for line in head.split("\n")[:500]
        if not line.lstrip().startswith("#")
        for gap in list(re.finditer(r"[\s:\]|>)]+", line[:200]))[:16]
    ]
    rests = "\n".join(rest for _, rest in cuts)
    starts = [found.start() for mark in marks if (found := mark.search(rests))]
    return cuts[rests.count("\n", 0, min(starts))][0] if starts else None
