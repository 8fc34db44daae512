"""SQLite: findings, probe runs, the roster and the topology. Time series are Prometheus's."""

from __future__ import annotations

import contextlib
import fcntl
import sqlite3
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from netmon.base.errors import InputError, NetmonError
from netmon.model.health import Episode, Finding
from netmon.model.probe import ProbeStatus
from netmon.state.roster import KnownNode

# One entry for each schema version, never edited once released. Bodies are JSON, whose fields may be added to.
MIGRATIONS = [
    """
    CREATE TABLE findings (
        id TEXT NOT NULL, since REAL NOT NULL, until REAL, body BLOB NOT NULL, PRIMARY KEY (id, since));
    CREATE INDEX findings_by_end ON findings (until);
    CREATE TABLE probes (id TEXT PRIMARY KEY, started_at REAL NOT NULL, body BLOB NOT NULL);
    CREATE INDEX probes_by_start ON probes (started_at);
    CREATE TABLE nodes (name TEXT PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE documents (name TEXT PRIMARY KEY, body BLOB NOT NULL);
    """,
]
_encode = msgspec.json.encode
T = TypeVar("T")
REPAIR_HINT = "Restore a copy, or move it aside to start with no history"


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
        except InputError:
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
        """So that backups work. SQLite gives up an exclusive lock only outside its write-ahead mode."""
        with contextlib.suppress(sqlite3.Error):  # the next write tries again
            self._db.executescript(
                "PRAGMA journal_mode = DELETE; PRAGMA locking_mode = NORMAL; PRAGMA journal_mode = WAL"
            )
            self._is_exclusive = False

    @staticmethod
    def _prepare(db: sqlite3.Connection) -> None:
        [version] = db.execute("PRAGMA user_version").fetchone()
        if version > len(MIGRATIONS):
            raise InputError(f"a newer netmon wrote it (schema {version}; this one knows {len(MIGRATIONS)})")
        [check] = db.execute("PRAGMA quick_check(1)").fetchone()
        if check != "ok":
            raise sqlite3.DatabaseError(f"it is damaged ({' '.join(check.split())})")
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = NORMAL")
        for number, script in enumerate(MIGRATIONS[version:], version + 1):
            db.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT;")

    def close(self) -> None:
        self._db.close()
        self._lock.close()

    def write(
        self,
        episodes: Iterable[Episode],
        probes: Iterable[ProbeStatus],
        nodes: Mapping[str, KnownNode | None],
        documents: Mapping[str, bytes],
    ) -> None:
        """All or nothing. A node of None is deleted."""
        with self._db as db:
            db.executemany(
                "REPLACE INTO findings VALUES (?, ?, ?, ?)",
                [(e.finding.id, e.finding.since, e.until, _encode(e.finding)) for e in episodes],
            )
            db.executemany("REPLACE INTO probes VALUES (?, ?, ?)", [(p.id, p.started_at, _encode(p)) for p in probes])
            db.executemany("REPLACE INTO nodes VALUES (?, ?)", [(n, _encode(k)) for n, k in nodes.items() if k])
            db.executemany("DELETE FROM nodes WHERE name = ?", [(n,) for n, known in nodes.items() if known is None])
            db.executemany("REPLACE INTO documents VALUES (?, ?)", list(documents.items()))
        if self._is_exclusive:
            self._share_again()

    def prune(self, before: float) -> None:
        with self._db as db:
            db.execute("DELETE FROM findings WHERE until < ?", (before,))
            db.execute("DELETE FROM probes WHERE started_at < ?", (before,))

    def open_findings(self) -> list[Finding]:
        return self._bodies(Finding, "SELECT body FROM findings WHERE until IS NULL")

    def history(self, since: float, limit: int) -> list[Episode]:
        """The findings that were open at some time from `since` on, newest first."""
        query = "SELECT body, until FROM findings WHERE until IS NULL OR until >= ? ORDER BY since DESC LIMIT ?"
        rows = self._rows(query, since, limit)
        return [Episode(finding=self._decode(body, Finding), until=until) for body, until in rows]

    def probes(self, limit: int) -> list[ProbeStatus]:
        """Newest first."""
        return self._bodies(ProbeStatus, "SELECT body FROM probes ORDER BY started_at DESC LIMIT ?", limit)

    def probe(self, probe_id: str) -> ProbeStatus | None:
        return next(iter(self._bodies(ProbeStatus, "SELECT body FROM probes WHERE id = ?", probe_id)), None)

    def nodes(self) -> list[KnownNode]:
        return self._bodies(KnownNode, "SELECT body FROM nodes")

    def document(self, name: str) -> bytes | None:
        rows = self._rows("SELECT CAST(body AS BLOB) FROM documents WHERE name = ?", name)
        return bytes(rows[0][0]) if rows else None

    def _bodies(self, kind: type[T], query: str, *values: object) -> list[T]:
        return [self._decode(body, kind) for [body] in self._rows(query, *values)]

    def _rows(self, query: str, *values: object) -> list[Any]:
        try:
            return self._db.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise StoreError(f"cannot read {self.path}: {error}") from None

    def _decode(self, body: bytes, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(body, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, TypeError) as error:
            raise StoreError(f"{self.path} is damaged: {error}. {REPAIR_HINT}") from None
