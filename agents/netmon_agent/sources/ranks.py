"""Reads the ranks of the jobs that run with tracing on. docs/jobs.md says how."""

from __future__ import annotations

import os
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from netmon_agent.settings import AgentSettings
from netmon_agent.sources.base import Reading, Round, Source, Unavailable
from netmon_agent.trace.hook.netmon_rank import ENTRY_NAME, trace_folder

if TYPE_CHECKING:
    from netmon_agent.trace.watcher import Watcher

MAX_ENTRIES, _MAX_NAMES = 512, 8192


class RankSource(Source):
    """Any user can fill the trace folder, so nothing in it makes this source fail."""

    name = "trace"

    def __init__(self, settings: AgentSettings, sysfs_root: Path) -> None:
        super().__init__(settings, sysfs_root)
        self._folder = Path(trace_folder())
        self._watcher: Watcher | None = None
        self._names: list[str] = []

    def read(self, turn: Round) -> Reading:
        if turn.everything:  # Such a reading is never sent, so it must not use up the calls that are due.
            raise Unavailable("absent", "")
        found = self._list()
        # An entry that is being followed keeps its place, however many more appear.
        self._names = [name for name in self._names if name in found]
        self._names += sorted(found.difference(self._names))[: MAX_ENTRIES - len(self._names)]
        if not self._names:
            self._watcher = None
            raise Unavailable("absent", "")
        if self._watcher is None:
            from netmon_agent.trace.watcher import Watcher

            self._watcher = Watcher(self._folder)
        ranks, notes = self._watcher.read(self._names, turn.started)
        if len(found) > MAX_ENTRIES:
            notes.append(f"{self._folder} has more than {MAX_ENTRIES} entries, and the rest are not read")
        return Reading(ranks=ranks, note="; ".join(notes))

    def _list(self) -> set[str]:
        try:
            with os.scandir(self._folder) as entries:
                return {entry.name for entry in islice(entries, _MAX_NAMES) if ENTRY_NAME.fullmatch(entry.name)}
        except FileNotFoundError:
            return set()
        except OSError as error:
            raise Unavailable("absent", f"{self._folder}: {error.strerror}") from None
