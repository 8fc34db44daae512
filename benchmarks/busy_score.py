"""Scores the diagnosis on simulated busy clusters, as `netmon replay` would judge each at its end."""

from __future__ import annotations

import argparse
import json
import time
from collections import Counter, defaultdict
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import msgspec

from netmon.engine.health import health_of
from netmon.engine.replay import replay
from netmon.formats.routes import parse_routes
from netmon.formats.topology import parse_topology
from netmon.model.thresholds import Thresholds
from netmon.sim import busy_scenario
from netmon.state.recorded import Placed, Recorded
from netmon.topology.routes import Routes

COLUMNS = {
    "faults": "planted faults",
    "root": "faults whose root link is in a warning",
    "kind": "those of them whose warning has a right kind",
    "info": "faults whose root link is only in an info finding",
    "wrong": "warnings that name only links where no queue starts",
    "healthy": "healthy fabrics",
    "alarms": "healthy fabrics with a warning",
}


def has_routes(recording):
    """Many sites give netmon no routes, so a third of the seeds have none."""
    return recording.seed % 3 != 0


def ports(cause):
    return {end for link in cause.links for end in link}


def findings_of(recording):
    topologies = [(None, parse_topology(recording.topology_text))]
    routes = parse_routes(recording.routes_text) if has_routes(recording) else Routes()
    reports = (Placed(report.time, report) for report in recording.reports)
    return health_of(*replay(Recorded("scenario", Thresholds(), topologies, routes, [], [], reports))).findings


def judge(truth, findings):
    """Returns the counts for each row of the table. Either end of a cable names it."""
    named = [(finding, {end for link in finding.links for end in (link.from_, link.to)}) for finding in findings]
    warnings = [(finding, ends) for finding, ends in named if finding.severity != "info"]
    rows = defaultdict(Counter)
    if not truth.causes:
        rows[truth.kind].update(healthy=1, alarms=int(bool(warnings)))
        return rows
    for cause in truth.causes:
        kinds = {finding.kind for finding, ends in warnings if ends & ports(cause)}
        is_info = not kinds and any(ends & ports(cause) for _, ends in named)
        rows[cause.fault].update(
            faults=1, root=int(bool(kinds)), kind=int(bool(kinds & set(cause.kinds))), info=is_info
        )
    fair = {start for start, _ in truth.choked}.union(*map(ports, truth.causes))
    rows[truth.kind].update(wrong=sum(bool(ends) and not ends & fair for _, ends in warnings))
    return rows


def score(seed):
    recording = busy_scenario(seed)
    started = time.process_time()
    findings = findings_of(recording)
    return seed, judge(recording.truth, findings), time.process_time() - started


def write(parent, seed):
    recording = busy_scenario(seed)
    truth, folder = recording.truth, parent / f"{recording.truth.kind}-{seed}"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "reports.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(recording.reports))
    (folder / "topology.txt").write_text(recording.topology_text)
    if has_routes(recording):
        (folder / "routes.txt").write_text(recording.routes_text)
    faults = [
        {
            "fault": cause.fault,
            "kinds": cause.kinds,
            "slowdown": round(1 / (1 - cause.slowdown), 3),
            "job": cause.job,
            "by_job": cause.by_job,
            "root": sorted(start for start, _ in cause.links),
            "accepted": sorted(ports(cause)),
        }
        for cause in truth.causes
    ]
    document = {
        "family": truth.kind,
        "seed": seed,
        "faults": faults,
        "also_choked": sorted(start for start, _ in truth.choked),
        "jobs": truth.jobs,
        "time_ratios": truth.time_ratios,
        "traits": vars(recording.traits),
    }
    (folder / "truth.json").write_text(json.dumps(document, indent=1))


def print_table(results):
    table = defaultdict(Counter)
    for _, rows, _ in results:
        for name, row in rows.items():
            table[name].update(row)
    print("All figures are from simulated fabrics. A wrong warning among several faults has a row of its own.")
    for heading in COLUMNS.items():
        print(*heading, sep=": ")
    print(" " * 20, *(name.rjust(7) for name in COLUMNS))
    for name, row in [*sorted(table.items()), ("all", sum(table.values(), Counter()))]:
        print(f"{name:20}", *(f"{row[column]:7d}" for column in COLUMNS))
    name, _, seconds = max(results, key=lambda result: result[2])
    print(f"The longest replay took {seconds:.1f} CPU seconds, for {name}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=120)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--misses", action="store_true", help="list the seeds that went wrong")
    parser.add_argument("--write", type=Path, metavar="DIR", help="write each recording and its truth, and score none")
    options = parser.parse_args()
    if options.count < 1 or options.processes < 1 or options.first_seed < 0:
        parser.error("--count and --processes must be at least 1, and --first-seed at least 0")
    seeds = range(options.first_seed, options.first_seed + options.count)
    with Pool(options.processes) as pool:
        results = pool.map(partial(write, options.write) if options.write else score, seeds, chunksize=1)
    if options.write:
        return
    print_table(results)
    for seed, rows, _ in results if options.misses else []:
        for name, row in rows.items():
            if row["kind"] < row["faults"] or row["wrong"] or row["alarms"]:
                print(f"seed {seed}, {name}:", *(f"{column} {count:d}" for column, count in row.items()))


if __name__ == "__main__":
    main()
