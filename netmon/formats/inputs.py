"""Helps the parsers to read text line by line, and to name a line in an error."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from netmon.base.errors import InputError
from netmon.base.text import file_name, printable


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yields each line that is not blank, stripped and with its number.

    Long lines are cut, because no tool prints them and a regular expression would be slow on them.
    """
    for number, line in enumerate(text.split("\n"), 1):
        if stripped := line.strip():
            yield number, stripped[:4000]


def bad_line(number: int, problem: str, line: str = "") -> InputError:
    return InputError(
        f"line {number}: {problem[:300]}" + (f": {printable(' '.join(line.split()))[:120]}" if line else "")
    )


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Puts a file's name in front of the message of an InputError."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{file_name(path)}: {error}") from None
