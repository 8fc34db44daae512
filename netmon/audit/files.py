"""Makes an audit's source from a topology file or a run of ibdiagnet, by putting it through the engine."""

from __future__ import annotations

import time
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from netmon.audit.verdict import Source
from netmon.base.text import read_text
from netmon.base.units import count_text
from netmon.engine.engine import Engine
from netmon.engine.health import health_of
from netmon.formats.ibdiagnet import cabling, readings
from netmon.formats.ibdiagnet.database import Database
from netmon.formats.ibdiagnet.folder import cabling_file
from netmon.formats.inputs import naming
from netmon.formats.topology import parse_topology
from netmon.importers.sweeps import PORTS_PER_REPORT, sweep_report
from netmon.model.health import Health
from netmon.model.thresholds import Thresholds
from netmon.rules.audit.survey import Survey
from netmon.rules.fabric.cable_findings import some
from netmon.topology.graph import Topology

# A file holds one reading, so a fault in it cannot be asked to last.
_AT_ONCE = Thresholds(state_seconds=1e-9)
_NOT_LIVE = "A file shows neither traffic, congestion, GPUs nor which nodes have an agent."


def from_file(source: Path) -> Source:
    text = read_text(path := cabling_file(source))
    with naming(path):
        if cabling.MARK.search(text):
            return _from_database(Database(text))
        topology = parse_topology(text)
    health = _judged(_engine(topology, now := time.time()), now)
    health.blind_spots = [
        "The subnet manager, adaptive routing, the routes and the cables' signal are not checked, since a topology "
        "does not show them. An ibdiagnet folder or a collector does.",
        _NOT_LIVE,
    ]
    return Source(health, [Survey(topology)])


def _engine(topology: Topology, now: float) -> Engine:
    engine = Engine(_AT_ONCE, now)
    engine.set_topology(topology)
    return engine


def _judged(engine: Engine, now: float) -> Health:
    """No agent is due to report to this engine, so it is no doubt that none has."""
    engine.assess(now)
    health = health_of(engine, now)
    return replace(health, status="healthy") if health.status == "unknown" else health


def _from_database(database: Database) -> Source:
    topology, now = cabling.topology_of(database), readings.run_time(database) or time.time()
    engine, ports = _engine(topology, now), list(readings.switch_ports(database, topology))
    for number, start in enumerate(range(0, len(ports), PORTS_PER_REPORT)):
        # Reports with one time would pass for repeats.
        report = sweep_report(
            cabling.SOURCE, cabling.SOURCE, now + number / 1000, ports[start : start + PORTS_PER_REPORT], []
        )
        report.subnet = None if number else readings.subnet(database, topology)
        engine.ingest(report, now)
    health = _judged(engine, now)
    health.blind_spots = [*_unread(database), _NOT_LIVE]
    devices, totals = list(readings.devices(database, topology)), readings.port_totals(database, topology)
    return Source(health, [Survey(topology, devices=devices, totals=totals)])


def _unread(database: Database) -> Iterator[str]:
    for table, what in (("SM_INFO", "The subnet manager"), ("AR_INFO", "Adaptive routing")):
        if table not in database:
            yield f"{what} is not checked, since this run has no table {table}."
    yield "The spread of the routes is not checked, since ibdiagnet's forwarding tables are not read."
    counts = {table: len(list(database.rows(table))) for table in database if table.startswith("ERRORS_")}
    if tables := [f"{count_text(count, 'row')} in {table}" for table, count in counts.items() if count]:
        yield f"ibdiagnet reported errors of its own, which netmon does not judge: {some(tables)}. Read its log."
