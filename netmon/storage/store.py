"""The collector's SQLite database: findings, jobs, probes, the roster, topologies and routes."""

from __future__ import annotations

import contextlib
import fcntl
import math
import sqlite3
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec.structs import astuple, replace

from netmon.base.errors import InputError, NetmonError
from netmon.model.health import Episode, Finding
from netmon.model.history import HistoryFilter
from netmon.model.job import JobRecord, Segment
from netmon.storage.migrations import MIGRATIONS

T = TypeVar("T")
REPAIR_HINT = "Restore a copy, or move it aside to start with no history"
_PAGE_ROWS = 500
MAX_ENDED_JOBS, _MAX_FOUND_JOBS = 100_000, 64
# Each of these tables has a name and a body in each row.
Table = Literal["nodes", "switches", "routes", "topologies", "documents"]
EpisodeKey = tuple[str, float]  # These are a finding's id and its `since`.


def by_key(episodes: Iterable[Episode]) -> dict[EpisodeKey, Episode]:
    return {(episode.finding.id, episode.finding.since): episode for episode in episodes}


class ProbeRow(NamedTuple):
    id: str
    started_at: float
    body: bytes  # This is a ProbeStatus in JSON. It can be tens of megabytes, so the collector does not decode it.


class JobRow(NamedTuple):
    id: str
    since: float
    until: float | None
    body: bytes  # This is a JobRecord in JSON.

    @classmethod
    def of(cls, record: JobRecord) -> JobRow:
        # Rounding nearly halves the row.
        segments = [Segment(*(round(value, 3) for value in astuple(own))) for own in record.segments]
        body = msgspec.json.encode(replace(record, segments=segments))
        return cls(record.id, record.since, record.last_seen if record.has_ended else None, body)


class StoreError(NetmonError):
    """What was stored cannot be read."""


class Store:
    def __init__(self, data_dir: Path) -> None:
        self.path = data_dir / "netmon.db"
        self._is_exclusive = False
        try:
            data_dir.mkdir(parents=True, exist_ok=True)
            self._lock = (data_dir / "netmon.lock").open("a")
        except OSError as error:
            raise InputError(f"cannot use the data folder {data_dir}: {error.strerror}") from None
        try:
            self._db = self._open()
        except NetmonError:
            self._lock.close()
            raise

    def _open(self) -> sqlite3.Connection:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another collector is using {self.path.parent}") from None
        try:
            try:
                return self._connect("NORMAL")
            except sqlite3.OperationalError:
                # A full disk has no room for the log's index. With the database to itself, SQLite keeps that in memory.
                self._is_exclusive = True
                return self._connect("EXCLUSIVE")
        except (sqlite3.Error, InputError) as error:
            damaged = type(error) is sqlite3.DatabaseError
            hint = f". {REPAIR_HINT}" if damaged else ""
            raise InputError(f"cannot open {self.path}: {error}{hint}") from None

    def _connect(self, locking_mode: str) -> sqlite3.Connection:
        with contextlib.ExitStack() as on_failure:
            db = sqlite3.connect(self.path, check_same_thread=False)
            on_failure.callback(db.close)
            db.execute(f"PRAGMA locking_mode = {locking_mode}")
            self._prepare(db)
            on_failure.pop_all()
        return db

    def _share_again(self) -> None:
        """Gives up the exclusive lock, so that backups work. SQLite does that only outside its write-ahead mode."""
        with contextlib.suppress(sqlite3.Error):  # the next write tries again
            self._db.executescript(
                "PRAGMA journal_mode = DELETE; PRAGMA locking_mode = NORMAL; PRAGMA journal_mode = WAL"
            )
            self._is_exclusive = False

    def _prepare(self, db: sqlite3.Connection) -> None:
        [version] = db.execute("PRAGMA user_version").fetchone()
        if version > len(MIGRATIONS):
            raise InputError(f"a newer netmon wrote it (schema {version}; this one knows {len(MIGRATIONS)})")
        [check] = db.execute("PRAGMA quick_check(1)").fetchone()
        if check != "ok":
            raise sqlite3.DatabaseError(f"it is damaged ({' '.join(check.split())})")
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = NORMAL")
        for number, migrate in enumerate(MIGRATIONS[version:], version + 1):
            try:
                with db:
                    db.execute("BEGIN")
                    migrate(db)
                    db.execute(f"PRAGMA user_version = {number}")
            except (msgspec.DecodeError, UnicodeDecodeError, InputError) as error:
                raise StoreError(f"{self.path} is damaged: {error}. {REPAIR_HINT}") from None

    def close(self) -> None:
        self._db.close()
        self._lock.close()

    def write(
        self,
        episodes: Mapping[EpisodeKey, Episode | None],
        probes: Iterable[ProbeRow],
        rows: Mapping[tuple[Table, str], bytes | None],
        jobs: Iterable[JobRow] = (),
    ) -> None:
        """Writes all of it or nothing. An episode or a row that is None is deleted."""
        with self._db as db:
            db.executemany(
                "REPLACE INTO findings VALUES (?, ?, ?, ?)",
                [(*key, e.until, msgspec.json.encode(e.finding)) for key, e in episodes.items() if e],
            )
            db.executemany("DELETE FROM findings WHERE id = ? AND since = ?", [k for k, e in episodes.items() if not e])
            db.executemany("REPLACE INTO probes VALUES (?, ?, ?)", probes)
            db.executemany("REPLACE INTO jobs VALUES (?, ?, ?, ?)", jobs)
            for (table, name), body in rows.items():
                if body is None:
                    db.execute(f"DELETE FROM {table} WHERE name = ?", (name,))
                else:
                    db.execute(f"REPLACE INTO {table} VALUES (?, ?)", (name, body))
        if self._is_exclusive:
            self._share_again()

    def prune(self, before: float) -> None:
        with self._db as db:
            db.execute("DELETE FROM findings WHERE until < ?", (before,))
            db.execute("DELETE FROM probes WHERE started_at < ?", (before,))
            oldest_kept = "SELECT until FROM jobs ORDER BY until DESC LIMIT 1 OFFSET ?"
            db.execute(f"DELETE FROM jobs WHERE until < ? OR until <= ({oldest_kept})", (before, MAX_ENDED_JOBS))

    def jobs_since(self, since: float) -> list[JobRecord]:
        """Returns those that were running, or ended from that time on, oldest first."""
        return self._jobs("until IS NULL OR until >= ? ORDER BY since", since)

    def jobs_named(self, job: str) -> list[JobRecord]:
        """Returns the newest first."""
        return self._jobs("id = ? ORDER BY since DESC LIMIT ?", job, _MAX_FOUND_JOBS)

    def job_ids(self, prefix: str, limit: int) -> list[str]:
        query = "SELECT DISTINCT id FROM jobs WHERE id >= ? AND id < ? ORDER BY id LIMIT ?"
        return [job for [job] in self._rows(query, prefix, prefix + "\U0010ffff", limit)]

    def jobs_on(self, node: str, since: float, until: float) -> list[JobRecord]:
        """Returns the last jobs that ran in a period and have ended, and whose records mention a node."""
        clause = "until >= ? AND since <= ? AND instr(body, ?) ORDER BY until DESC LIMIT ?"
        return self._jobs(clause, since, until, msgspec.json.encode(node), _MAX_FOUND_JOBS)

    def _jobs(self, clause: str, *values: object) -> list[JobRecord]:
        return [self.decode(body, JobRecord) for [body] in self._rows(f"SELECT body FROM jobs WHERE {clause}", *values)]

    def open_findings(self) -> list[Finding]:
        return [self.decode(body, Finding) for [body] in self._rows("SELECT body FROM findings WHERE until IS NULL")]

    def history_page(self, wanted: HistoryFilter, before: float = math.inf) -> tuple[list[Episode], float | None]:
        """Returns the matches among the next rows that began before `before`, newest first, and the next `before`.

        That is None after the last page. Pages are short, so that a long search does not hold up writes.
        """
        before = min(before, math.nextafter(wanted.until, math.inf))
        rows = "FROM findings INDEXED BY findings_by_start WHERE (until IS NULL OR until >= ?) AND since < ?"
        edge = self._rows(f"SELECT since {rows} ORDER BY since DESC LIMIT 1 OFFSET ?", wanted.since, before, _PAGE_ROWS)
        oldest = edge[0][0] if edge else -math.inf  # Rows that began at the same moment stay in one page.
        query = f"SELECT body, until {rows} AND since >= ? AND instr(CAST(body AS TEXT), ?) ORDER BY since DESC"
        found = self._rows(query, wanted.since, before, oldest, msgspec.json.encode(wanted.mentions)[1:-1].decode())
        episodes = (Episode(finding=self.decode(body, Finding), until=until) for body, until in found)
        return list(filter(wanted.matches, episodes)), oldest if edge else None

    def probes(self, limit: int) -> list[ProbeRow]:
        """Returns the newest first."""
        return self._probes("ORDER BY started_at DESC LIMIT ?", limit)

    def probe(self, probe_id: str) -> ProbeRow | None:
        return next(iter(self._probes("WHERE id = ?", probe_id)), None)

    def _probes(self, clause: str, value: object) -> list[ProbeRow]:
        query = f"SELECT id, started_at, CAST(body AS BLOB), json_valid(CAST(body AS TEXT)) FROM probes {clause}"
        rows = self._rows(query, value)
        if not all(is_valid for *_, is_valid in rows):
            raise StoreError(f"{self.path} is damaged: a probe is not JSON. {REPAIR_HINT}")
        return [ProbeRow(*row[:3]) for row in rows]

    def table(self, table: Table) -> dict[str, bytes]:
        return dict(self._rows(f"SELECT name, CAST(body AS BLOB) FROM {table}"))

    def _rows(self, query: str, *values: object) -> list[Any]:
        try:
            return self._db.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise StoreError(f"cannot read {self.path}: {error}") from None

    def decode(self, body: bytes, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(body, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, TypeError) as error:
            raise StoreError(f"{self.path} is damaged: {error}. {REPAIR_HINT}") from None
