"""Reads a TOML settings file into a typed structure."""

from __future__ import annotations

from pathlib import Path
from typing import TypeVar

import msgspec

from netmon.base.errors import InputError
from netmon.base.text import to_text


class Section(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """A table of a settings file. An unknown key is an error, because a mistyped setting would be silently ignored."""


S = TypeVar("S", bound=Section)


def load(kind: type[S], path: Path | None) -> S:
    if path is None:
        return kind()
    try:
        return msgspec.toml.decode(to_text(path.read_bytes()), type=kind)
    except OSError as error:
        raise InputError(f"cannot read the settings file {path}: {error.strerror}") from None
    except RecursionError:
        raise InputError(f"{path}: it is nested too deeply") from None
    except (msgspec.DecodeError, ValueError, InputError) as error:
        raise InputError(f"{path}: {error}") from None
