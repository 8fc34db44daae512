"""Plays seeded random days to the collector and the check, and lists each promise that they break."""

from __future__ import annotations

import argparse
import sys
import time
import traceback
from collections import Counter
from multiprocessing import Pool
from typing import NamedTuple

from tests.days.checker import Violation, violations
from tests.days.draw import draw, fault_of
from tests.days.evidence import evidence_of
from tests.days.play import play
from tests.days.script import NEVER
from tests.days.timeline import timeline


class Outcome(NamedTuple):
    seed: int
    found: list[Violation]
    events: Counter
    totals: Counter
    was_due: bool = False


def run(seed):
    began, script = time.process_time(), draw(seed)
    ordinary = [happening for happening in script.happenings if not happening.is_planted]
    events = Counter(f"{h.kind}, {h.remark}" if h.remark and h.kind != "job" else h.kind for h in ordinary)
    try:
        log = play(script)
    except Exception:  # noqa: BLE001 - one day's crash must not lose the others' results
        return Outcome(seed, [Violation("crash", 0.0, " ".join(traceback.format_exc(-1).split()))], events, Counter())
    found = violations(script, log)
    totals = Counter(
        seconds=script.seconds,
        readings=sum(map(len, log.readings.values())),
        answers=len(log.answers),
        checks=len(log.checks),
        cpu_seconds=time.process_time() - began,
    )
    was_due = bool(script.fault) and evidence_of(script, log, script.fault).due_at < NEVER
    return Outcome(seed, found, events, totals, was_due)


def print_report(outcomes):
    days, totals = len(outcomes), sum((outcome.totals for outcome in outcomes), Counter())
    for outcome in outcomes:
        for rule, at, text in outcome.found:
            print(f"seed {outcome.seed} at {at:.0f} s, {rule}: {text}")
    print(f"\n{'Ordinary event':34} times")
    for kind, count in sorted(sum((outcome.events for outcome in outcomes), Counter()).items()):
        print(f"{kind:34} {count:5}")
    print(f"\n{'Planted fault':34}  days   due wrong")
    for fault in sorted({fault_of(outcome.seed) or "" for outcome in outcomes}):
        own = [outcome for outcome in outcomes if (fault_of(outcome.seed) or "") == fault]
        print(f"{fault or 'none':34} {len(own):5} {sum(o.was_due for o in own):5} {sum(bool(o.found) for o in own):5}")
    if broken := Counter(violation.rule for outcome in outcomes for violation in outcome.found):
        print(f"\n{'Violation':34}  days")
        for rule, count in broken.most_common():
            print(f"{rule:34} {count:5}")
    print(
        f"\n{sum(not outcome.found for outcome in outcomes)} of {days} simulated days were right, in "
        f"{totals['cpu_seconds']:.0f} CPU seconds. "
        f"On average a day had {totals['seconds'] / days:.0f} s before its night, "
        f"{totals['readings'] / days:.0f} readings, {totals['answers'] / days:.0f} health answers and "
        f"{totals['checks'] / days:.0f} checks."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--processes", type=int, help="by default, one for each core")
    parser.add_argument("--replay", type=int, metavar="SEED", help="print this one day's timeline")
    options = parser.parse_args()
    if options.days < 1 or (options.processes is not None and options.processes < 1):
        parser.error("--days and --processes must be 1 or more")
    if min(options.first_seed, options.replay or 0) < 0:
        parser.error("a seed must be 0 or more")
    if options.replay is not None:
        log = play(script := draw(options.replay))
        print(timeline(script, log, found := violations(script, log)))
        sys.exit(bool(found))
    with Pool(options.processes) as pool:
        outcomes = pool.map(run, range(options.first_seed, options.first_seed + options.days), chunksize=5)
    print_report(outcomes)
    sys.exit(any(outcome.found for outcome in outcomes))


if __name__ == "__main__":
    main()
