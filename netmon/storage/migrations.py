"""The steps that bring a store to each schema version. A step is never edited once it is released.

The bodies of rows are JSON, to which fields may be added without a step.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Callable

import msgspec

from netmon.base.text import to_text
from netmon.formats.routes import parse_routes


def _execute(db: sqlite3.Connection, script: str) -> None:
    for statement in script.split(";"):  # `executescript` would commit the step's transaction.
        db.execute(statement)


def _first_tables(db: sqlite3.Connection) -> None:
    _execute(
        db,
        """
        CREATE TABLE findings (
            id TEXT NOT NULL, since REAL NOT NULL, until REAL, body BLOB NOT NULL, PRIMARY KEY (id, since));
        CREATE INDEX findings_by_end ON findings (until);
        CREATE TABLE probes (id TEXT PRIMARY KEY, started_at REAL NOT NULL, body BLOB NOT NULL);
        CREATE INDEX probes_by_start ON probes (started_at);
        CREATE TABLE nodes (name TEXT PRIMARY KEY, body BLOB NOT NULL);
        CREATE TABLE documents (name TEXT PRIMARY KEY, body BLOB NOT NULL)
        """,
    )


def _fabrics_and_switches(db: sqlite3.Connection) -> None:
    """Gives each fabric its own topology and each switch its own rows, and lets the history be read in order."""
    _execute(
        db,
        """
        CREATE INDEX findings_by_start ON findings (since, until);
        CREATE TABLE switches (name TEXT PRIMARY KEY, body BLOB NOT NULL);
        CREATE TABLE routes (name TEXT PRIMARY KEY, body BLOB NOT NULL);
        CREATE TABLE topologies (name TEXT PRIMARY KEY, body BLOB NOT NULL);
        INSERT INTO topologies SELECT 'default', body FROM documents WHERE name = 'topology'
        """,
    )
    old = dict(db.execute("SELECT name, CAST(body AS BLOB) FROM documents"))
    db.execute("DELETE FROM documents WHERE name IN ('topology', 'routes', 'sweepers')")
    if "routes" in old:
        db.executemany("INSERT INTO routes VALUES (?, ?)", parse_routes(to_text(old["routes"])).tables.items())
    times = msgspec.json.decode(old.get("sweepers", b"{}"), type=dict[str, tuple[float, float]])
    sweepers = [{"node": node, "fabric": "default", "seen_at": t[0], "stale_at": t[1]} for node, t in times.items()]
    db.execute("INSERT INTO documents VALUES ('sweepers', ?)", (msgspec.json.encode(sweepers),))


def _jobs(db: sqlite3.Connection) -> None:
    _execute(
        db,
        """
        CREATE TABLE jobs (
            id TEXT NOT NULL, since REAL NOT NULL, until REAL, body BLOB NOT NULL, PRIMARY KEY (id, since));
        CREATE INDEX jobs_by_end ON jobs (until)
        """,
    )


MIGRATIONS: list[Callable[[sqlite3.Connection], None]] = [_first_tables, _fabrics_and_switches, _jobs]
