"""Scores the diagnosis on seeded, simulated scenarios, at each level of visibility."""

from __future__ import annotations

import argparse
from collections import Counter, defaultdict
from multiprocessing import Pool
from typing import NamedTuple

from msgspec.structs import replace

from netmon.engine.engine import Engine
from netmon.formats.routes import parse_routes
from netmon.formats.topology import parse_topology
from netmon.model.thresholds import Thresholds
from netmon.sim import scenario

STUCK = "switches, stuck host counters"
LEVELS = ("switches+routes", "switches", STUCK, "hosts+topology", "hosts")
NOT_A_DIAGNOSIS = ("counter_saturated", "uplinks_missing")
ASSESS_SECONDS = 5.0


class Outcome(NamedTuple):
    seed: int
    level: str
    truth: str
    said: str  # the kind of the first finding at the end
    right_link: bool
    right_kind: bool
    ever_warned: bool
    blamed_innocent: bool
    traits: dict


def with_stuck_wait(report):
    """Returns a node's report as an agent gives it that can read only the 32-bit wait counter, long since full."""

    def stuck(port):
        counters = {name: count for name, count in port.counters.items() if "xmit_wait" not in name}
        return replace(port, counters=counters | {"port_xmit_wait": 2**32 - 1})

    return replace(report, ports=list(map(stuck, report.ports)))


def play(recording, level):
    """Feeds a scenario to an engine. Returns it, and every warning that it ever held."""
    engine = Engine(Thresholds(), started_at=recording.reports[0].time)
    if level != "hosts":
        engine.set_topology(parse_topology(recording.topology_text))
    if level == "switches+routes":
        engine.add_routes(parse_routes(recording.routes_text))
    warnings, due = [], recording.reports[0].time + ASSESS_SECONDS
    for report in recording.reports:
        if report.switch_ports and not level.startswith("switches"):
            continue
        engine.ingest(with_stuck_wait(report) if level == STUCK else report, report.time)
        if report.time >= due or report is recording.reports[-1]:
            engine.assess(report.time)
            warnings += [finding for finding in engine.findings if finding.severity != "info"]
            due = report.time + ASSESS_SECONDS
    engine.assess(recording.reports[-1].time)
    return engine, warnings


def score(seed, levels=LEVELS):
    recording = scenario(seed)
    causes = recording.truth.causes
    guilty = {node for cause in causes for node in cause.nodes}
    outcomes = []
    for level in levels:
        engine, warnings = play(recording, level)
        first = next((finding for finding in engine.findings if finding.kind not in NOT_A_DIAGNOSIS), None)
        link = first.links[0] if first and first.links else None
        outcomes.append(
            Outcome(
                seed,
                level,
                recording.truth.kind,
                first.kind if first else "nothing",
                right_link=bool(link) and any(_names(cause, link) for cause in causes),
                right_kind=bool(first) and any(cause.kind == first.kind for cause in causes),
                ever_warned=bool(warnings),
                blamed_innocent=any(set(f.nodes) - guilty for f in warnings if f.kind != "node_stale"),
                traits=vars(recording.traits),
            )
        )
    return outcomes


def _names(cause, link):
    if link.to is None:  # with no topology, a host knows only its own end
        return any(link.from_ in ends for ends in cause.links)
    return cause.names(link.from_, link.to)


def share(outcomes, field):
    return f"{sum(getattr(o, field) for o in outcomes) / len(outcomes):6.1%}" if outcomes else "     -"


def print_scores(title, outcomes):
    faulty = [o for o in outcomes if o.truth != "healthy"]
    healthy = [o for o in outcomes if o.truth == "healthy"]
    print(
        f"{title:32} {len(faulty):4} faulty: link {share(faulty, 'right_link')}  kind {share(faulty, 'right_kind')}  "
        f"warned {share(faulty, 'ever_warned')} | {len(healthy):4} healthy: warned {share(healthy, 'ever_warned')} | "
        f"innocent node blamed {share(outcomes, 'blamed_innocent')}"
    )


def print_matrix(outcomes):
    counts = defaultdict(Counter)
    for outcome in outcomes:
        counts[outcome.truth][outcome.said] += 1
    said = sorted({outcome.said for outcome in outcomes})
    print(f"  {'planted / first finding':24}" + "".join(f"{kind:>17}" for kind in said))
    for truth in sorted(counts):
        print(f"  {truth:24}" + "".join(f"{counts[truth][kind] or '.':>17}" for kind in said))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--processes", type=int, help="by default, one for each core")
    parser.add_argument("--misses", action="store_true", help="list the seeds that went wrong at the first level")
    options = parser.parse_args()
    with Pool(options.processes) as pool:
        results = pool.map(score, range(options.first_seed, options.first_seed + options.count), chunksize=10)
    print("All figures are from simulated fabrics.")
    for index, level in enumerate(LEVELS):
        outcomes = [result[index] for result in results]
        print()
        print_scores(level, outcomes)
        if level in (LEVELS[0], STUCK):
            for trait in ("duty", "switch_wait", "switch_period_seconds"):
                for value in sorted({o.traits[trait] for o in outcomes}):
                    print_scores(f"  {trait} {value}", [o for o in outcomes if o.traits[trait] == value])
        print_matrix(outcomes)
    for outcome, *_ in results if options.misses else []:
        if outcome.ever_warned if outcome.truth == "healthy" else not (outcome.right_link and outcome.right_kind):
            print(outcome)


if __name__ == "__main__":
    main()
