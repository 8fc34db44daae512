"""Makes an audit's source from a topology file or a run of ibdiagnet, by putting it through the engine."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from netmon.audit.unchecked import unrouted_leaves
from netmon.audit.verdict import Source
from netmon.base.text import read_text
from netmon.base.units import count_text
from netmon.engine.engine import Engine
from netmon.engine.health import health_of
from netmon.formats.ibdiagnet import cabling, readings
from netmon.formats.ibdiagnet.database import Database
from netmon.formats.ibdiagnet.folder import cabling_file
from netmon.formats.ibdiagnet.modules import read_cable_ends, run_time
from netmon.formats.inputs import naming
from netmon.formats.routes import parse_routes
from netmon.formats.topology import parse_topology
from netmon.importers.sweeps import PORTS_PER_REPORT, cable_reports, sweep_report
from netmon.model.report import CableReading, Report, Subnet, SwitchPort
from netmon.model.thresholds import Thresholds
from netmon.rules.audit.survey import Survey
from netmon.rules.fabric.cable_findings import some
from netmon.topology.graph import Topology
from netmon.topology.routes import Routes

# A file holds one reading, so a fault in it cannot be asked to last.
_AT_ONCE = Thresholds(state_seconds=1e-9)
_NOT_LIVE = "A file shows neither traffic, congestion, GPUs nor which nodes have an agent."


class Run(NamedTuple):
    """An engine that has judged all that some files hold."""

    engine: Engine
    now: float
    survey: Survey
    cables: list[CableReading]


def read_run(source: Path, route_files: Sequence[Path] = ()) -> Run:
    routes = Routes()
    for path in route_files:
        text = read_text(path)
        with naming(path):
            routes.update(parse_routes(text))
    text = read_text(path := cabling_file(source))
    with naming(path):
        survey, reports = _of_database(Database(text)) if cabling.MARK.search(text) else _of_topology(text)
    cables = read_cable_ends(path, text)
    survey.unread += [*unrouted_leaves(survey.topology, routes.tables), *_unread_cables(cables, survey.topology)]
    engine = Engine(_AT_ONCE, now := reports[0].time)
    engine.set_topology(survey.topology)
    engine.add_routes(routes)
    for report in (*reports, *cable_reports("audit", "files", now, cables)):
        engine.ingest(report, now)
    engine.assess(now)
    return Run(engine, now, survey, cables)


def from_file(source: Path, route_files: Sequence[Path] = ()) -> Source:
    run = read_run(source, route_files)
    health = replace(health_of(run.engine, run.now), blind_spots=[_NOT_LIVE])
    # No agent is due to report to this engine, so it is no doubt that none has.
    return Source(replace(health, status="healthy") if health.status == "unknown" else health, [run.survey])


def _report(now: float, ports: list[SwitchPort], subnet: Subnet | None) -> Report:
    report = sweep_report("audit", "files", now, ports, [])
    report.subnet = subnet
    return report


def _of_topology(text: str) -> tuple[Survey, list[Report]]:
    unread = "The subnet manager and adaptive routing are not checked, since a topology does not show them"
    return Survey(parse_topology(text), unread=[unread]), [_report(run_time(text) or time.time(), [], Subnet())]


def _of_database(database: Database) -> tuple[Survey, list[Report]]:
    topology, now = cabling.topology_of(database), readings.run_time(database) or time.time()
    ports, reports = (
        list(readings.switch_ports(database, topology)),
        [_report(now, [], readings.subnet(database, topology))],
    )
    for start in range(0, len(ports), PORTS_PER_REPORT):  # Reports with one time would pass for repeats.
        reports.append(_report(now + len(reports) / 1e4, ports[start : start + PORTS_PER_REPORT], None))
    devices, totals = list(readings.devices(database, topology)), readings.port_totals(database, topology)
    return Survey(topology, devices=devices, totals=totals, unread=list(_unread(database))), reports


def _unread_cables(cables: list[CableReading], topology: Topology) -> Iterator[str]:
    modules, ends = sum(bool(own.serial_number) for own in cables), 2 * topology.cable_count
    rates = sum(own.raw_bit_error_ratio is not None or own.uncorrected[0] is not None for own in cables)
    for what, count, option in (("Modules", modules, "--get_cable_info"), ("Bit error rates", rates, "--get_phy_info")):
        if count < ends:
            yield f"{what} are not checked at {ends - count} of {ends} cable ends. ibdiagnet {option} reads them"
    if (days := max((own.age_seconds for own in cables), default=0.0) / 86400) >= 2:
        yield f"The cables' readings are from a run of ibdiagnet {days:.0f} days before this one"


def _unread(database: Database) -> Iterator[str]:
    for table, what in (("SM_INFO", "The subnet manager"), ("AR_INFO", "Adaptive routing")):
        if table not in database:
            yield f"{what} is not checked, since this run has no table {table}"
    counts = {table: len(list(database.rows(table))) for table in database if table.startswith("ERRORS_")}
    if tables := [f"{count_text(count, 'row')} in {table}" for table, count in counts.items() if count]:
        yield f"ibdiagnet reported errors of its own, which netmon does not judge: {some(tables)}. Read its log"
