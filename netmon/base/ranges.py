"""Checks that an outside document has numbers that can be computed with, and a size and depth that can be stored."""

from __future__ import annotations

from netmon.base.errors import InputError

MAX_DEPTH = 16
MAX_TEXT_CHARS = 100_000
_LARGEST, _SMALLEST = 1 << 64, 1e-30


def check_ranges(value: object, name: str, depth: int = 0) -> None:
    """Raises InputError if anything in `value` is out of range. `value` must consist of JSON's types."""
    if isinstance(value, str):
        if len(value) > MAX_TEXT_CHARS:
            raise InputError(f"`{name[:80]}` is longer than {MAX_TEXT_CHARS} characters")
    elif isinstance(value, int | float):
        if value and not _SMALLEST <= abs(value) <= _LARGEST:
            raise InputError(f"`{name[:80]}` is out of range")
    elif depth > MAX_DEPTH:
        raise InputError(f"`{name[:80]}` is nested more than {MAX_DEPTH} deep")
    elif isinstance(value, dict):
        for key, item in value.items():
            check_ranges(item, key, depth + 1)
    elif isinstance(value, list):
        for item in value:
            check_ranges(item, name, depth + 1)
