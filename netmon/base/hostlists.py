"""Slurm-style hostlists such as `gpu[01-04,07]`."""

from __future__ import annotations

from collections.abc import Iterable

import hostlist

from netmon.base.errors import InputError

MAX_HOSTS = 20_000
_MAX_CHARS = 500_000


def expand(text: str) -> list[str]:
    """The names in the order given, each once."""
    text = "".join(text.split()) if "," in text else ",".join(text.split())
    if len(text) > _MAX_CHARS or _upper_bound(text) > MAX_HOSTS:
        raise InputError(f"the hostlist names more than {MAX_HOSTS} nodes")
    try:
        names: list[str] = hostlist.expand_hostlist(text)
    except (hostlist.BadHostlist, ValueError, RecursionError) as error:
        raise InputError(f"bad hostlist {text[:80]!r}: {error}") from None
    if not names:
        raise InputError("the hostlist is empty")
    return names


def _upper_bound(text: str) -> int:
    """Counts without expanding, since a few characters can name billions of hosts."""
    total, product = 0, 1
    for piece in text.split("["):
        ranges, closed, outside = piece.rpartition("]")
        if closed:
            product = min(product * sum(map(_range_size, ranges.split(","))), MAX_HOSTS + 1)
        if "," in outside:
            total, product = total + product + outside.count(",") - 1, 1
    return total + product


def _range_size(text: str) -> int:
    low, _, high = text.partition("-")
    if not (low.isdecimal() and high.isdecimal()):
        return 1
    return max(int(high) - int(low) + 1, 1) if len(text) < 40 else MAX_HOSTS + 1


def compress(names: Iterable[str]) -> str:
    unique = sorted(set(names))
    if not all(map(str.isprintable, unique)):  # the library's pattern stops at a line break
        return ",".join(unique)
    try:
        return str(hostlist.collect_hostlist(unique))
    except (hostlist.BadHostlist, ValueError):  # a name that holds a bracket or a comma
        return ",".join(unique)


def brief(names: Iterable[str], max_chars: int = 80) -> str:
    """A hostlist for a sentence: a count stands in for one that is too long to read."""
    unique = set(names)
    text = compress(unique)
    return text if len(text) <= max_chars or len(unique) == 1 else f"{len(unique)} nodes"
