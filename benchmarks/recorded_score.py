"""Scores and times `netmon replay` on archived recordings. Each has a truth.json, as `busy_score --write` gives it."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import msgspec

from benchmarks.busy_score import judge, print_table
from netmon.model.health import Health

NETMON = Path(sys.executable).with_name("netmon")


def child_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def truth_in(folder):
    document = json.loads(Path(folder, "truth.json").read_text())
    causes = [SimpleNamespace(**fault, links=[fault["accepted"]]) for fault in document["faults"]]
    choked = [(start, None) for start in document["also_choked"]]
    return SimpleNamespace(kind=document["family"], causes=causes, choked=choked)


def score(archive):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "xf", archive, "-C", folder], check=True)
        started = child_seconds()
        replayed = subprocess.run([NETMON, "replay", folder, "--json"], stdout=subprocess.PIPE, check=True)
        seconds = child_seconds() - started
        findings = msgspec.json.decode(replayed.stdout, type=Health).findings
        return archive.name, judge(truth_in(folder), findings), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archives", type=Path, nargs="+")
    print_table(list(map(score, parser.parse_args().archives)))


if __name__ == "__main__":
    main()
