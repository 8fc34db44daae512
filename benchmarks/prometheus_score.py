"""Compares the diagnosis of simulated incidents, as the exporters would show them, with that of their own reports.

Both sides have stuck wait counters on the hosts, and no routes. The series are held in memory, and not in Prometheus.
"""

import argparse
from collections import Counter

from benchmarks.diagnosis_score import NOT_A_DIAGNOSIS, with_stuck_wait
from netmon.engine.replay import replay
from netmon.formats.topology import parse_topology
from netmon.model.thresholds import Thresholds
from netmon.sim import scenario
from netmon.state.recorded import Placed, Recorded
from netmon.topology.routes import Routes
from tests.importers.exported import Stored, imported


def diagnosis(reports, topologies):
    """Returns the kind and the cable of the first serious finding."""
    placed = (Placed(report.time, report) for report in reports)
    engine, _ = replay(Recorded("", Thresholds(), list(topologies.items()), Routes(), [], [], placed))
    first = next((own for own in engine.findings if own.is_serious and own.kind not in NOT_A_DIAGNOSIS), None)
    ends = [end for link in (first.links[:1] if first else ()) for end in (link.from_end, link.to_end)]
    return first and first.kind, sorted((end.guid or "", end.port) for end in ends if end)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=120)
    parser.add_argument("--misses", action="store_true")
    options, counts = parser.parse_args(), Counter()
    for seed in range(options.first_seed, options.first_seed + options.count):
        made = scenario(seed)
        importer, reports = imported(Stored().add_reports(made.reports, made.topology_text))
        own = diagnosis(map(with_stuck_wait, made.reports), {"default": parse_topology(made.topology_text)})
        theirs = diagnosis(reports, importer.cabling.topologies)
        group = "healthy" if made.truth.kind == "healthy" else "faulty"
        counts.update([group, f"{group}: the same kind and link" * (own == theirs)])
        counts[f"{group}: differs, with factory descriptions"] += own != theirs and not made.traits.named_adapters
        counts[f"{group}: a serious finding"] += bool(theirs[0])
        if options.misses and own != theirs:
            print(seed, made.truth.kind, own, theirs, made.traits)
    print("All figures are from simulated fabrics.")
    for name, count in sorted(counts.items()):
        print(f"{count:5} {name}" * bool(name))


if __name__ == "__main__":
    main()
