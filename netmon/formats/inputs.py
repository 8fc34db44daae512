"""Turns a file or a request's body into text, however it was saved."""

from __future__ import annotations

import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

from netmon.base.errors import InputError
from netmon.base.text import decode, printable

MAX_BYTES = 512 << 20  # dump_fts with descriptions prints about half of this for 666 switches
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def to_text(data: bytes, max_bytes: int = MAX_BYTES) -> str:
    """`max_bytes` bounds the unpacked size, since a small gzip file can hold gigabytes."""
    if data.startswith(b"\x1f\x8b"):
        try:
            with gzip.GzipFile(fileobj=io.BytesIO(data)) as packed:
                data = packed.read(max_bytes + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"the gzip data is damaged or cut short: {error}") from None
    if len(data) > max_bytes:
        raise InputError(f"the text is larger than {max_bytes / 2**20:g} MiB")
    # Files that were joined with `cat` have a byte order mark in the middle.
    return _COLOUR.sub("", decode(data)).replace("\ufeff", "")


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    """`-` is standard input."""
    try:
        if str(path) == "-":
            return to_text(sys.stdin.buffer.read(max_bytes + 1), max_bytes)
        with path.open("rb") as file:
            return to_text(file.read(max_bytes + 1), max_bytes)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped. No tool prints a long one, and a pattern would be slow on it."""
    for number, line in enumerate(text.split("\n"), 1):
        if stripped := line.strip():
            yield number, stripped[:4000]


def bad_line(number: int, problem: str, line: str = "") -> InputError:
    return InputError(f"line {number}: {problem}" + (f": {printable(' '.join(line.split()))[:120]}" if line else ""))
