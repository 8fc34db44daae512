"""Times a sweep of 3,072 simulated ports against `ibqueryerrors --counters`: python -m benchmarks.sweep"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing

from netmon_agent.sources.mad import MadPort
from netmon_agent.switches.sweeper import Sweeper
from netmon_agent.switches.uploader import Uploader
from tests.agent.switches.recorder import recording
from tests.lab.ibsim import Lab, fat_tree
from tests.needs import AGENT, ROOT

ROUNDS = 9
TARGET_RATIO = 1.2


def seconds(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def measure(url):
    """Runs under ibsim's preload. The contenders take turns, so that a busy machine slows them alike."""

    def run(*command):
        # A timeout would make this poll, and add up to 50 ms. The caller has one.
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)

    rounds = []
    with closing(MadPort(None, None, timeout_seconds=1)) as mad, closing(Uploader(url, "benchmark", 30)) as uploader:
        for _ in range(ROUNDS):
            sweeper = Sweeper(mad, uploader)
            rounds.append(
                {
                    "first sweep (discovery, counters, routes)": seconds(sweeper.sweep),
                    "ibqueryerrors --counters": seconds(lambda: run("ibqueryerrors", "--counters")),
                    "each later sweep": seconds(sweeper.sweep),
                    "one-shot command, with Python's start": seconds(
                        lambda: run(AGENT, "sweep", "--collector", url, "--max-rate", "0")
                    ),
                }
            )
    print(json.dumps(rounds))


def main():
    net = fat_tree(leaves=32, spines=16, hosts_per_leaf=32)
    with tempfile.TemporaryDirectory() as directory, Lab(directory, net) as lab, recording() as collector:
        lab.env["PYTHONPATH"] = str(ROOT)
        done = lab.run(sys.executable, "-m", "benchmarks.sweep", collector.url, timeout=600)
        if done.returncode:
            sys.exit(done.stderr)
        read = sum(bool(port.counters) for port in collector.ports.values())
        print(f"simulated: {2 * lab.topology.cable_count} ports, of which the sweep read the {read} on switches")
    rounds, ratios = json.loads(done.stdout), {}
    for name in rounds[0]:
        ratios[name] = statistics.median(one[name] / one["ibqueryerrors --counters"] for one in rounds)
        print(f"{name:45}{statistics.median(one[name] for one in rounds):6.2f} s{ratios[name]:7.2f} x")
    return read != 2048 or ratios["each later sweep"] > TARGET_RATIO


if __name__ == "__main__":
    sys.exit(measure(sys.argv[1]) if sys.argv[1:] else main())
