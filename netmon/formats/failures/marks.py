"""Finds the few lines of a long text that hold one of many strings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache

_DIGITS, _HEX = b"0123456789", b"0123456789abcdef"
_MANY_BYTES = 20_000


def skeleton_of(text: str) -> bytes:
    """Returns a text without its hexadecimal digits, in which most lines of a long log are alike."""
    return text.encode(errors="replace").translate(None, _HEX)


@cache
def _forms(marks: tuple[str, ...]) -> list[tuple[str, bytes, bytes]]:
    return [(mark, mark.encode().translate(None, _DIGITS), skeleton_of(mark)) for mark in dict.fromkeys(marks)]


@lru_cache(maxsize=256)
def _in_skeletons(marks: tuple[str, ...], skeletons: bytes) -> list[tuple[str, bytes]]:
    """The logs of one program mostly have the same skeletons, so a folder of them is searched once."""
    return [(mark, kind) for mark, kind, skeleton in _forms(marks) if skeleton in skeletons]


class Digest:
    """What is distinct in a piece of a log. It is much quicker to search than the piece."""

    def __init__(self, text: str) -> None:
        self._kinds = b"\n".join(set(text.encode(errors="replace").translate(None, _DIGITS).split(b"\n")))
        # Addresses and ids make every line a kind of its own.
        self._skeletons = b"\n".join(sorted(set(self._kinds.translate(None, _HEX).split(b"\n"))))
        # Where few lines are alike, their words still repeat.
        self._words = b" ".join(set(self._skeletons.split())) if len(self._skeletons) > _MANY_BYTES else None

    def possible(self, marks: Iterable[str]) -> list[str]:
        """Returns the marks that the piece holds, digits aside."""
        if (words := self._words) is None:
            return [mark for mark, kind in _in_skeletons(tuple(marks), self._skeletons) if kind in self._kinds]
        return [
            mark
            for mark, kind, skeleton in _forms(tuple(marks))
            if all(word in words for word in skeleton.split()) and kind in self._kinds
        ]


def marked_lines(text: str, marks: Iterable[str]) -> dict[int, set[str]]:
    """Returns the marks of each line that has any, by where the line starts. The text ends with a line end."""
    held = defaultdict[int, set[str]](set)
    for mark in marks:
        end = 0
        while (at := text.find(mark, end)) >= 0:
            held[text.rfind("\n", 0, at) + 1].add(mark)
            end = text.index("\n", at)
    return held
