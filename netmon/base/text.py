"""Turns bytes into text, unpacks gzip, and sorts and cleans names. The rest of netmon does these things only here."""

from __future__ import annotations

import codecs
import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TextIO, cast

from netmon.base.errors import DamagedError, InputError, TooLargeError

MAX_BYTES = 512 << 20  # dump_fts with descriptions prints about half of this for 666 switches
_GZIP_START = b"\x1f\x8b"
_MAX_GZIP_FILES = 10_000
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_DIGITS = re.compile(r"\d+")


def is_gzip(data: bytes) -> bool:
    return data.startswith(_GZIP_START)


def unpack(data: bytes, max_bytes: int) -> bytes:
    """Returns the contents of gzip data, and any other data as it is. Raises TooLargeError or DamagedError.

    Unpacking stops at `max_bytes`, because a small gzip file can hold gigabytes. Joined gzip files count as one.
    """
    if is_gzip(data):
        # Millions of empty files would take long to read without ever reaching `max_bytes`.
        if data.count(_GZIP_START + b"\x08") > _MAX_GZIP_FILES:
            raise TooLargeError(f"the data joins more than {_MAX_GZIP_FILES} gzip files")
        with _gunzip(io.BytesIO(data)) as file:
            data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise TooLargeError(f"the data is larger than {max_bytes / 2**20:g} MiB")
    return data


@contextmanager
def _gunzip(packed: io.BufferedIOBase) -> Iterator[gzip.GzipFile]:
    try:
        with gzip.GzipFile(fileobj=packed) as file:
            yield file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DamagedError(f"the gzip data is damaged or cut short: {error}") from None


def decoder(encoding: str = "utf-8") -> io.IncrementalNewlineDecoder:
    """Returns a decoder for bytes that arrive in pieces. It turns CRLF and CR into LF, and replaces invalid bytes."""
    return io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors="replace"), translate=True)


def to_text(data: bytes, max_bytes: int = MAX_BYTES) -> str:
    """Returns the plain text in `data`, which may be gzipped, and in UTF-8 or (as PowerShell saves it) UTF-16."""
    data = unpack(data, max_bytes)
    return plain(decoder(json.detect_encoding(data)).decode(data, final=True))


def plain(text: str) -> str:
    """Removes colour codes and no-break spaces, and the byte order marks that `cat` leaves between joined files."""
    return _COLOUR.sub("", text).replace("\ufeff", "").replace("\xa0", " ")


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    """Returns a whole file as `to_text` decodes it. The path `-` is standard input."""
    with _open(path) as file:
        return to_text(file.read(max_bytes + 1), max_bytes)


def read_bytes(path: Path, max_bytes: int = MAX_BYTES) -> bytes:
    """Returns a whole file, unpacked if it is gzipped."""
    with _open(path) as file:
        return unpack(file.read(max_bytes + 1), max_bytes)


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Opens a file as a stream of lines, in constant memory. It accepts the same files as `read_text`.

    An InputError that is raised inside the `with` block gets the file's name in front of its message.
    """
    with _open(path) as raw, _gunzip(raw) if is_gzip(raw.peek(2)) else nullcontext(raw) as file:
        lines = _Lines(file, json.detect_encoding(file.peek(4)), errors="replace")
        try:
            yield lines
        finally:
            lines.detach()  # so that standard input stays open


class _Lines(io.TextIOWrapper):
    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        """Returns the next line, without the byte order mark that `cat` leaves between joined files."""
        return super().readline(size).replace("\ufeff", "")


def file_name(path: Path) -> str:
    """Returns the name that messages use for a file."""
    return "standard input" if str(path) == "-" else str(path)


@contextmanager
def _open(path: Path) -> Iterator[io.BufferedReader]:
    try:
        with nullcontext(cast(io.BufferedReader, sys.stdin.buffer)) if str(path) == "-" else path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"{file_name(path)}: {error.strerror or error}") from None
    except InputError as error:
        raise type(error)(f"{file_name(path)}: {error}") from None


def natural_key(name: object) -> str:
    """Returns a sort key that orders the numbers in `str(name)` by value, so that mlx5_2 comes before mlx5_10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), str(name))


def printable(text: str) -> str:
    """Replaces control characters with `?`. Names come from nodes and switches, and must not control the terminal."""
    return _CONTROL.sub("?", text)
