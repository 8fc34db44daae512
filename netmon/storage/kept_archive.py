"""Carries a kept recording from the collector to a folder of the user's, as a tar archive."""

from __future__ import annotations

import io
import os
import re
import tarfile
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from netmon.base.errors import InputError
from netmon.base.text import read_text
from netmon.storage import recording
from netmon.storage.kept import KeptFinding
from netmon.storage.recording import GZIP, REPORTS, RecordingWriter
from netmon.storage.timeline import sorted_on_disk

FINDING, AFTER = "finding.json", "after"
_PIECE_BYTES = 1 << 20
# No other name is packed or unpacked, so an archive cannot write outside its folder.
_MEMBER = re.compile(
    r"(manifest|thresholds|context|finding)\.json|reports\.jsonl|routes\.txt|(fabrics/\w[\w.-]*/)?topology\.txt"
)


class Unpacked(NamedTuple):
    finding: KeptFinding
    report_count: int
    seconds: float
    has_later_reports: bool


def pack(folder: Path, reports_bytes: int, finding: KeptFinding) -> Iterator[bytes]:
    """Yields the archive in pieces, which `tarfile` cannot. The reports may be growing, so their size is given."""
    about = msgspec.json.encode(finding)
    yield from _member(FINDING, io.BytesIO(about), len(about))
    for path in sorted(folder.rglob("*")):
        if _MEMBER.fullmatch((name := str(path.relative_to(folder))).removesuffix(GZIP)):
            with path.open("rb") as file:
                size_bytes = reports_bytes if name == REPORTS + GZIP else os.fstat(file.fileno()).st_size
                yield from _member(name, file, size_bytes)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _member(name: str, file: BinaryIO, size_bytes: int) -> Iterator[bytes]:
    head = tarfile.TarInfo(name)
    head.size = size_bytes
    yield head.tobuf()
    for start in range(0, size_bytes, _PIECE_BYTES):
        yield file.read(min(_PIECE_BYTES, size_bytes - start))
    yield bytes(-size_bytes % tarfile.BLOCKSIZE)


def unpack(archive: bytes, folder: Path) -> Unpacked:
    """Writes a plain recording that ends where the finding shows best, and the later reports as a second one in it."""
    try:
        with tempfile.TemporaryDirectory() as scratch, tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as members:
            files = {}
            for member in members:
                name = member.name.removesuffix(GZIP)
                if member.isfile() and _MEMBER.fullmatch(name) and (file := members.extractfile(member)):
                    files[name] = Path(scratch, name)
                    files[name].parent.mkdir(parents=True, exist_ok=True)
                    files[name].write_bytes(file.read())
            finding = recording.read_json(Path(scratch, FINDING), KeptFinding)
            if finding is None or REPORTS not in files:
                raise InputError("the collector's archive lacks its finding or its reports")
            return _write(files, finding, folder)
    except tarfile.TarError as error:
        raise InputError(f"the collector's archive is damaged: {error}") from None
    except OSError as error:
        raise InputError(f"cannot unpack the recording in a temporary folder: {error}. TMPDIR names it") from None


def _write(files: dict[str, Path], finding: KeptFinding, folder: Path) -> Unpacked:
    reports = sorted_on_disk([recording.read_reports(files[REPORTS])])
    if (first := next(reports, None)) is None:
        raise InputError("the kept recording holds no report")
    count, last_at, later = 0, first.at, None
    with RecordingWriter(folder) as writer:
        for name in files.keys() - {REPORTS, FINDING}:
            writer.put_text(name, read_text(files[name]))
        for placed in chain([first], reports):
            if count and placed.at > finding.replay_until:
                later = placed
                break
            writer.add(placed.report)
            count, last_at = count + 1, placed.at
    if later:
        with RecordingWriter(folder / AFTER) as writer:
            for placed in chain([later], reports):
                writer.add(placed.report)
                count, last_at = count + 1, placed.at
    return Unpacked(finding, count, last_at - first.at, later is not None)
