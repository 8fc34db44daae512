"""Expands and writes Slurm hostlists, such as `gpu[01-04,07]`.

The Python libraries that implement this syntax correctly are under the GPL or the LGPL, so netmon has its own code.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import product

from netmon.base.errors import InputError

MAX_HOSTS = 20_000
_MAX_CHARS = 500_000
_BRACKETS = re.compile(r"\[([^][]*)\]")
_ENTRY = re.compile(r"(?:[^,[]|\[[^]]*\])+")
_RANGE = re.compile(r"([0-9]{1,39})(?:-([0-9]{1,39}))?")
_LAST_NUMBER = re.compile(r"(.*[^0-9]|)([0-9]+)([^0-9]*)")


def expand(text: str) -> list[str]:
    """Returns the names in a hostlist, each once, in the order given."""
    text = "".join(text.split()) if "," in text else ",".join(text.split())
    too_many = InputError(f"the hostlist names more than {MAX_HOSTS} nodes")
    if len(text) > _MAX_CHARS:
        raise too_many
    names: list[str] = []
    try:
        if set("[]") & set(_BRACKETS.sub("", text)):
            raise ValueError("its brackets are unbalanced or nested")
        for entry in _ENTRY.findall(text):
            pieces = _BRACKETS.split(entry)  # text, ranges, text, ..., text
            ranges = [[_parse_range(part) for part in piece.split(",")] for piece in pieces[1::2]]
            # Count before expanding, because a few characters can name billions of hosts.
            if len(names) + math.prod(sum(span.stop - span.start for span, _ in r) for r in ranges) > MAX_HOSTS:
                raise too_many
            choices = [[piece] for piece in pieces]
            choices[1::2] = [[str(number).zfill(width) for span, width in r for number in span] for r in ranges]
            names += map("".join, product(*choices))
    except ValueError as error:
        raise InputError(f"bad hostlist {text[:80]!r}: {error}") from None
    if not names:
        raise InputError("the hostlist is empty")
    return list(dict.fromkeys(names))


def _parse_range(text: str) -> tuple[range, int]:
    """Returns the numbers in a range such as `08-10`, and the width that they are padded to."""
    found = _RANGE.fullmatch(text)
    if not found:
        raise ValueError(f"{text[:40]!r} is not a number or a range")
    if not (span := range(int(found[1]), int(found[2] or found[1]) + 1)):
        raise ValueError(f"the range {text} ends before it starts")
    return span, len(found[1])


def compress(names: Iterable[str]) -> str:
    """Returns a hostlist of the names. If the syntax cannot hold one of them, they are only joined with commas."""
    unique = set(names)
    joined = "".join(unique)
    if not joined.isprintable() or any(mark in joined for mark in "[],") or max(map(len, unique), default=0) > 1000:
        return ",".join(sorted(unique))
    # Each pass moves the last number of every head into its tail, merging the names that differ only in that number.
    entries = [(name, "") for name in set(map(str.strip, unique)) if name]
    finished: list[tuple[str, str]] = []
    while entries:
        groups: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        for head, tail in entries:
            if found := _LAST_NUMBER.fullmatch(head):
                groups[found[1], found[3] + tail].add(found[2])
            else:
                finished.append((head, tail))
        entries = [(head, _bracket(numbers) + tail) for (head, tail), numbers in groups.items()]
    return ",".join(sorted(head + tail for head, tail in finished))


def _bracket(numbers: set[str]) -> str:
    return min(numbers) if len(numbers) == 1 else f"[{','.join(_ranges(numbers))}]"


def _ranges(numbers: set[str]) -> Iterator[str]:
    """Yields the runs of consecutive numbers that are padded alike, and empties `numbers`."""
    for first in sorted(sorted(numbers, key=len), key=int):
        last, digits, value = None, first, int(first)
        while digits in numbers:
            numbers.remove(digits)
            value += 1
            last, digits = digits, str(value).zfill(len(first))
        if last:
            yield first if last == first else f"{first}-{last}"


def brief(names: Iterable[str], max_chars: int = 80, plural: str = "nodes") -> str:
    """Returns a hostlist for use in a sentence, or the number of nodes if the list is too long to read."""
    unique = set(names)
    text = compress(unique)
    return text if len(text) <= max_chars or len(unique) == 1 else f"{len(unique)} {plural}"
