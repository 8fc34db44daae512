"""Finds the few lines of a long text that hold one of many strings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

_HEX = b"0123456789abcdef"
_MANY_BYTES = 20_000


def skeletons_of(text: bytes) -> bytes:
    """Returns the distinct lines without their hexadecimal digits. A long log has few of them."""
    return b"\n".join(set(text.translate(None, _HEX).split(b"\n")))


class Marks:
    def __init__(self, marks: Iterable[str]) -> None:
        skeletons = {mark: skeletons_of(mark.encode()) for mark in sorted(set(marks))}
        self._skeletons = [(mark, own, sorted(own.split(), key=len)[::-1]) for mark, own in skeletons.items()]

    def possible_in(self, skeletons: bytes) -> list[str]:
        if len(skeletons) > _MANY_BYTES:  # Where few lines are alike, their words still repeat.
            words = b" ".join(set(skeletons.split()))
            return [mark for mark, _, own in self._skeletons if all(word in words for word in own)]
        return [mark for mark, skeleton, _ in self._skeletons if skeleton in skeletons]


def marked_lines(text: str, marks: Iterable[str]) -> dict[int, set[str]]:
    """Returns the marks of each line that has any, by where the line starts. The text ends with a line end."""
    held = defaultdict[int, set[str]](set)
    for mark in marks:
        end = 0
        while (at := text.find(mark, end)) >= 0:
            held[text.rfind("\n", 0, at) + 1].add(mark)
            end = text.index("\n", at)
    return held
