"""The hook runs as root, so it reads only files that no one else can change."""

from __future__ import annotations

import os
import re
import stat
from pathlib import Path

from netmon.base import text
from netmon.base.errors import InputError

_ASSIGNMENT = re.compile(r"""(?:export\s+)?([A-Za-z_]\w*)=(?:\s*"([^"]*)"|\s*'([^']*)'|(.*?))(?:\s+#.*)?""")


def require_trusted(path: Path) -> None:
    """Raises InputError if another user could change the file.

    Parent folders count too: whoever can write to one can replace the file, unless the folder is sticky.
    """
    for place in {*path.absolute().parents, path.resolve(), *path.resolve().parents}:
        try:
            status = place.stat()
        except FileNotFoundError:
            continue
        except OSError as error:
            raise InputError(f"cannot read {place}: {error.strerror}") from None
        sticky = stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX
        if status.st_uid not in (0, os.geteuid()) or (status.st_mode & 0o022 and not sticky):
            raise InputError(f"{place} must belong to root, and be writable by no one else")


def read_environment(path: Path) -> dict[str, str]:
    """Returns the NAME=VALUE lines of a file. Quotes and comments work as in a shell, but nothing is expanded."""
    if not path.exists():
        return {}
    require_trusted(path)
    try:
        lines = text.to_text(path.read_bytes()).splitlines()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    environment = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if match := _ASSIGNMENT.fullmatch(line):
            environment[match[1]] = (match[2] or match[3] or match[4] or "").strip()
        elif line and not line.startswith("#"):
            raise InputError(f"{path}, line {number}: expected NAME=VALUE")
    return environment
