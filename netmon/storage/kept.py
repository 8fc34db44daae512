"""The recordings that a collector keeps beside its store. Each is a folder of gzipped files that `replay` reads."""

from __future__ import annotations

import calendar
import contextlib
import logging
import os
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from netmon.model.health import Episode
from netmon.storage.recording import GZIP, REPORTS

log = logging.getLogger(__name__)
INDEX = "findings.json"
_NAME, _NAME_FORMAT = re.compile(r"\d{8}T\d{6}Z"), "%Y%m%dT%H%M%SZ"
_MAX_RECORDINGS = 1000
_RESERVED_BYTES = 64 << 20  # This much of the disk is left to the database.


class KeptFinding(Struct, kw_only=True, frozen=True, gc=False):
    name: str  # This is its recording's name and a number.
    id: str
    seen_at: float  # This lies within its row of the history, whose start may yet move.
    replay_until: float  # A replay up to this time shows it. A longer one may show that it is over.

    @property
    def recording(self) -> str:
        return self.name.partition("-")[0]


class Index(Struct):
    """It is written last, so whatever it lists is on the disk."""

    findings: list[KeptFinding]
    reports_bytes: Annotated[int, Meta(ge=0)]


class KeptRecordings:
    """`write` waits for the disk, and is for one thread at a time. Any thread may look things up meanwhile."""

    def __init__(self, folder: Path, max_bytes: float) -> None:
        self.folder, self._max_bytes = folder, max_bytes
        self.max_recording_bytes = max_bytes / 4  # One storm must not push out all the others.
        self.indexes: dict[str, Index] = {}
        self._sizes: dict[str, int] = {}
        self._by_id: dict[str, list[KeptFinding]] = {}
        with contextlib.suppress(OSError):  # The first write says what is wrong.
            for name in sorted(filter(_NAME.fullmatch, (path.name for path in folder.iterdir()))):
                self._load(name)
        self._make_room(0, None)

    def _load(self, name: str) -> None:
        reports = self.folder / name / (REPORTS + GZIP)
        try:
            index = msgspec.json.decode((self.folder / name / INDEX).read_bytes(), type=Index)
            if (size := reports.stat().st_size) < index.reports_bytes:
                raise FileNotFoundError("its reports are cut short")
            if size > index.reports_bytes:  # The collector died within a write.
                os.truncate(reports, index.reports_bytes)
            self._sizes[name], self.indexes[name] = self._measure(name), index
        except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError) as error:
            log.warning("the recording %s is incomplete, and is deleted: %s", reports.parent, error)
            self._drop(name)
        except OSError as error:
            log.warning("the recording %s cannot be read: %s", reports.parent, error)

    def new_name(self, now: float) -> str:
        """Names are in order of age, even if the clock has been set back."""
        with contextlib.suppress(ValueError):  # There is none yet.
            now = max(now, calendar.timegm(time.strptime(max(self.indexes), _NAME_FORMAT)) + 1)
        return time.strftime(_NAME_FORMAT, time.gmtime(now))

    def find(self, wanted: str) -> KeptFinding | None:
        """Returns the kept finding of this name, or else the latest one with this id."""
        index = self.indexes.get(wanted.partition("-")[0])
        named = [own for own in index.findings if own.name == wanted] if index else []
        return next(reversed(named or self._by_id.get(wanted, [])), None)

    def of_episode(self, episode: Episode) -> KeptFinding | None:
        """Returns the first that was kept within a row of the history."""
        since, until = episode.finding.since, episode.until
        own = self._by_id.get(episode.finding.id, ())
        return next((kept for kept in own if since <= kept.seen_at and (until is None or kept.seen_at <= until)), None)

    def write(self, name: str, files: Mapping[str, bytes], reports: bytes, findings: Sequence[KeptFinding]) -> None:
        """Replaces these files and appends gzipped reports. After an OSError the recording is as whole as before."""
        folder, before = self.folder / name, self.indexes.get(name)
        committed_bytes = before.reports_bytes if before else 0
        index = Index(list(findings), committed_bytes + len(reports))
        files = {**files, INDEX: msgspec.json.encode(index)}
        more_bytes = len(reports) + sum(map(len, files.values()))
        if self._sizes.get(name, 0) + more_bytes > self.max_recording_bytes:
            raise OSError("it would take more than a quarter of recordings_megabytes")
        self._make_room(more_bytes, name)
        if shutil.disk_usage(self.folder.parent).free < more_bytes + _RESERVED_BYTES:
            raise OSError("the disk is nearly full")
        try:
            if before is None:
                folder.mkdir(parents=True)
            with (folder / (REPORTS + GZIP)).open("ab") as file:
                file.write(reports)
            for own, content in files.items():
                _replace(folder / own, content)
        except OSError:
            self._undo(name, committed_bytes)
            raise
        self._sizes[name] = self._measure(name)
        self._list(self.indexes | {name: index})

    def _undo(self, name: str, committed_bytes: int) -> None:
        if name not in self.indexes:
            self._drop(name)
        with contextlib.suppress(OSError):
            os.truncate(self.folder / name / (REPORTS + GZIP), committed_bytes)

    def _measure(self, name: str) -> int:
        return sum(path.stat().st_size for path in (self.folder / name).rglob("*") if path.is_file())

    def _make_room(self, more_bytes: int, spared: str | None) -> None:
        for name in [name for name in self._sizes if name != spared]:  # The oldest come first.
            if sum(self._sizes.values()) + more_bytes <= self._max_bytes and len(self._sizes) <= _MAX_RECORDINGS:
                break
            self._drop(name)
        self._list({name: index for name, index in self.indexes.items() if name in self._sizes})

    def _drop(self, name: str) -> None:
        self._sizes.pop(name, None)
        shutil.rmtree(self.folder / name, ignore_errors=True)

    def _list(self, indexes: dict[str, Index]) -> None:
        by_id = defaultdict(list)
        for finding in (finding for index in indexes.values() for finding in index.findings):
            by_id[finding.id].append(finding)
        self.indexes, self._by_id = indexes, dict(by_id)


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(".draft")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
