"""Times the sweep on ibsim: python -m benchmarks.sweep [ratio | selene]

`ratio` compares it with `ibqueryerrors --counters` on 3,072 ports. `selene` sweeps that cluster's 666 switches at the
default settings, with every answer held back for 1 ms and 1 in 1,000 lost.
"""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from contextlib import closing

from netmon.base.text import read_text
from netmon.formats.topology import parse_topology
from netmon_agent.cli.sweep import QUERY_TIMEOUT_SECONDS
from netmon_agent.sources.umad import Umad
from netmon_agent.switches.access import channels_over
from netmon_agent.switches.sweeper import Sweeper
from netmon_agent.switches.uploader import Uploader
from tests.agent.switches.recorder import recording
from tests.lab.ibsim import Lab, fat_tree
from tests.needs import AGENT, ROOT, sample

ROUNDS, TARGET_RATIO = 9, 0.7
SELENE_SWEEPS, TARGET_SECONDS, INTERVAL_SECONDS = 16, 10.0, 10.0
DELAY_SECONDS, LOST_RATIO = 0.001, 0.001
THEIRS, RUNNING = "ibqueryerrors --counters", "each sweep of a running sweeper"


class Distant:
    """A transport whose answers come late, or not at all."""

    def __init__(self, management_class):
        self._umad, self._random = Umad(None, None, management_class), random.Random(management_class)
        self._held, self.lost = deque(), 0
        self.send, self.close = self._umad.send, self._umad.close

    def receive(self, timeout_ms):
        until, held = time.monotonic() + timeout_ms / 1000, self._held
        while True:
            packet = self._umad.receive(0 if held else max(int((until - time.monotonic()) * 1000), 1))
            now = time.monotonic()
            if packet and self._random.random() < LOST_RATIO:
                self.lost += 1
            elif packet:
                held.append((now + DELAY_SECONDS, packet))
            if held and held[0][0] <= now:
                return held.popleft()[1]
            if now >= until:
                return None
            if held and not packet:
                time.sleep(min(held[0][0] - now, DELAY_SECONDS / 5))


def seconds(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def measure_ratio(url):
    """The contenders take turns, so that a busy machine slows them alike. Neither has a rate limit."""

    def run(*command):
        # A timeout would make this poll, and add up to 50 ms. The caller has one.
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)

    rounds, channels = [], channels_over(lambda number: Umad(None, None, number), 1, max_rate=0)
    with closing(channels), closing(Uploader(url, "benchmark", INTERVAL_SECONDS)) as uploader:
        for _ in range(ROUNDS):
            sweeper = Sweeper(channels, uploader)
            calls = {
                "its first sweep (discovery, counters, routes)": sweeper.sweep,
                THEIRS: lambda: run("ibqueryerrors", "--counters"),
                RUNNING: sweeper.sweep,
                "one-shot command, with Python's start": lambda: run(
                    AGENT, "sweep", "--collector", url, "--max-rate", "0"
                ),
            }
            rounds.append({name: seconds(call) for name, call in calls.items()})
    ratios = {name: statistics.median(one[name] / one[THEIRS] for one in rounds) for name in rounds[0]}
    for name, ratio in ratios.items():
        print(f"{name:48}{statistics.median(one[name] for one in rounds):6.2f} s{ratio:7.2f} x")
    return ratios[RUNNING] > TARGET_RATIO


def measure_selene(url):
    channels, times = channels_over(Distant, QUERY_TIMEOUT_SECONDS, max_rate=None), []
    with closing(channels), closing(Uploader(url, "benchmark", INTERVAL_SECONDS)) as uploader:
        sweeper = Sweeper(channels, uploader)
        for number in range(SELENE_SWEEPS):
            before, started, cpu = [channel.sent for channel in channels], time.perf_counter(), time.process_time()
            outcome = sweeper.sweep()
            times.append(time.perf_counter() - started)
            subnet, counters, _ = (channel.sent - sent for channel, sent in zip(channels, before, strict=True))
            print(
                f"sweep {number + 1:2}: {times[-1]:5.1f} s ({time.process_time() - cpu:.1f} s of CPU), "
                f"{subnet:6} subnet and {counters:6} counter queries, "
                f"{outcome.ports_read} ports on {outcome.switches} switches, {len(outcome.unread)} unread"
            )
            time.sleep(max(INTERVAL_SECONDS - times[-1], 0))
        lost = sum(channel.transport.lost for channel in channels)
    print(f"after the first: median {statistics.median(times[1:]):.1f} s, most {max(times[1:]):.1f} s")
    print(f"{lost} answers were lost")
    return max(times[1:]) >= TARGET_SECONDS


def net_of(topology):
    """Returns a topology as ibsim's net file. The first host is node0."""
    names = {
        adapter.guid: f"node{n}" for n, adapter in enumerate(sorted(topology.adapters.values(), key=lambda a: a.kind))
    }
    records = []
    for guid in (*topology.switches, *names):
        if switch := topology.switches.get(guid):
            records.append(f'\nSwitch {switch.port_count} "{guid}"\n')
        else:
            sharp = topology.adapters[guid].kind == "sharp"
            records.append(f'\nHca 1 "{names[guid]}" # "{"Aggregation Node" if sharp else f"{names[guid]} mlx5_0"}"\n')
        for port, far in topology.peers(guid).items():
            near_port, far_port = 1 if guid in names else port, 1 if far.guid in names else far.port
            records.append(f'[{near_port}] "{names.get(far.guid, far.guid)}"[{far_port}] # lid 0 4xHDR\n')
    return "".join(records)


def run_in_lab(part, net, **options):
    """Returns True if a target was missed, or the sweeps did not show the one topology that ibnetdiscover does."""
    with tempfile.TemporaryDirectory() as directory, Lab(directory, net, **options) as lab, recording() as collector:
        lab.env["PYTHONPATH"] = str(ROOT)
        done = lab.run(sys.executable, "-m", "benchmarks.sweep", part, collector.url, timeout=900)
        print(done.stdout + done.stderr, end="")
        cables = [{frozenset((c.a, c.b)) for c in own.cables} for own in (lab.topology, collector.topology)]
        sent = len(collector.bodies["topology"])
    print(f"{len(cables[1])} cables, {'the same as' if cables[0] == cables[1] else 'unlike'} ibnetdiscover's")
    if part == "selene":
        print(f"the topology was sent {'once' if sent == 1 else f'{sent} times'}")
    return bool(done.returncode) or cables[0] != cables[1] or (part == "selene" and sent != 1)


def main(parts):
    missed = "ratio" in parts and run_in_lab("ratio", fat_tree(leaves=32, spines=16, hosts_per_leaf=32))
    if "selene" in parts:
        net = net_of(parse_topology(read_text(sample("ibnetdiscover/hdr-selene-compute.txt.gz"))))
        missed |= run_in_lab("selene", net, sim_options=("-N", 8192, "-S", 1024, "-P", 60000), engine="minhop")
    return missed


if __name__ == "__main__":
    if len(sys.argv) == 3:  # This runs under ibsim's preload.
        sys.exit({"ratio": measure_ratio, "selene": measure_selene}[sys.argv[1]](sys.argv[2]))
    sys.exit(main(sys.argv[1:] or ["ratio", "selene"]))
