"""Finds ibdiagnet's files in its output folder, which is /var/tmp/ibdiagnet2 by default."""

from __future__ import annotations

import os
from pathlib import Path

from netmon.base.errors import InputError

# These files describe the cabling. Those that say most come first.
_CABLING_EXTENSIONS = ("db_csv", "ibnetdiscover", "lst", "net_dump", "net_dump_ext")


def cabling_file(source: Path) -> Path:
    """Returns the file to read a topology from: the source itself, or the best one in a folder of ibdiagnet's."""
    if not os.path.isdir(source):  # noqa: PTH112 (Path.is_dir raises an error for a name that is too long)
        return source
    for extension in _CABLING_EXTENSIONS:
        if found := find_file(source, extension):
            return found
    raise InputError(f"{source} is a folder with none of ibdiagnet's files, such as ibdiagnet2.db_csv")


def find_file(folder: Path, extension: str) -> Path | None:
    """Returns the folder's file with an extension such as `db_csv`, gzipped or not, or None if it has none.

    Raises InputError if there are several, since they would be of different runs.
    """
    try:
        names = {path.name for path in folder.iterdir() if not path.name.startswith(".")}
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror or error}") from None
    stems = sorted({stem for name in names if (stem := name.removesuffix(".gz")).endswith(f".{extension}")})
    if len(stems) > 1:
        raise InputError(f"{folder} holds several runs of ibdiagnet, such as {stems[0]} and {stems[1]}; name one file")
    if not stems:
        return None
    return folder / (stems[0] if stems[0] in names else f"{stems[0]}.gz")
