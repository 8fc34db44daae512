"""Runs the probes on NCCL on a machine with one GPU, where each rank poses as a host of its own.

As root, from the checkout: python -m benchmarks.gpu_lab [--alltoall-perf PROGRAM]
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from tests.lab.cluster import Cluster
from tests.lab.processes import Processes, run
from tests.needs import AGENT

SIZES = {1: ("1M", "64M", "256M"), 2: ("64M", "256M"), 4: ("64M", "256M")}


def as_host(name):
    return {"NCCL_HOSTID": str(name)}


def probe(processes, ranks, *arguments):
    env = {"WORLD_SIZE": str(ranks), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29511"}
    command = [AGENT, "probe", *arguments, "--json", "--probe-interface", "lo", "--deadline", 60]
    started = [
        processes.start("rank", [*command, "--node", f"host{rank}"], {**env, "RANK": str(rank), **as_host(rank)})
        for rank in range(ranks)
    ]
    for process in started:
        process.wait(90)
    assert started[0].out.read_text(), started[0].log.read_text()
    return json.loads(started[0].out.read_text())


def alltoall_perf_us(program, ranks, size, *options):
    one = [program, "-b", size, "-e", size, "-g", 1, "-w", 5, "-n", 20, *options]
    command = ["mpiexec"]
    for rank in range(ranks):
        command += [*([":"] if rank else []), "-n", 1, "env", f"NCCL_HOSTID={rank}", *one]
    done = run(*command, env={"NCCL_TESTS_DEVICE": "0", "NCCL_SOCKET_IFNAME": "lo"}, seconds=90)
    rows = [line.split() for line in done.stdout.splitlines() if " float " in line]
    assert rows, done.stdout + done.stderr
    return float(rows[0][5])


def netmon_us(processes, ranks, size):
    result = probe(processes, ranks, "alltoall", "--size", size, "--measure-seconds", 2)
    assert result["runs"], result["summary"]
    return result["runs"][0]["pass_seconds"] * 1e6


def every_probe(processes):
    for ranks in SIZES:
        for kind in ("allreduce", "ep", *(["pairs"] if ranks > 1 else [])):
            result = probe(processes, ranks, kind, "--size", "16M", "--measure-seconds", 0.2)
            ran = {(run["backend"], run.get("transport"), run["verified"]) for run in result["runs"]}
            print(f"{kind} on {ranks}: {result['summary']} {ran or ''}", flush=True)


def against_nccl_tests(processes, program):
    print("ranks  size  alltoall_perf_us  netmon_us  ratio")
    for ranks, sizes in SIZES.items():
        for size in sizes:
            # Sockets vary by a tenth from launch to launch, so the two take turns.
            turns = [(alltoall_perf_us(program, ranks, size), netmon_us(processes, ranks, size)) for _ in range(3)]
            theirs, ours = map(statistics.median, zip(*turns, strict=True))
            print(f"{ranks:5} {size:>5} {theirs:17.1f} {ours:10.1f} {ours / theirs:6.2f}", flush=True)
    # At this size alltoall_perf's plain loop measures its own launch cost.
    print(f"alltoall_perf -G 20 on 1 rank at 1M: {alltoall_perf_us(program, 1, '1M', '-G', 20):.1f} us")


def shaped_uplink(folder):
    network = {"host_mbit": 1500, "queue": "burst 256k latency 50ms"}
    with Cluster(folder, ("--probe-interface", "eth0"), as_host, **network) as cluster:
        for uplink_mbit in (600, 10_000):
            cluster.network.shape_uplink(uplink_mbit)
            shape = ("--tokens", 1024, "--hidden", 4096, "--size", "16M", "--measure-seconds", 0.5, "--deadline", 120)
            result = cluster.netmon("scale-test", "--nodes", "gpu[01-04]", *shape)
            print(f"uplink {uplink_mbit} Mbit/s: {result['verdict']}: {result['summary']}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alltoall-perf", help="nccl-tests' alltoall_perf, built with MPI")
    parser.add_argument("parts", nargs="*", default=["probes", "compare", "uplink"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Processes(Path(folder)) as processes:
        if "probes" in options.parts:
            every_probe(processes)
        if "compare" in options.parts and options.alltoall_perf:
            against_nccl_tests(processes, options.alltoall_perf)
        if "uplink" in options.parts:
            shaped_uplink(Path(tempfile.mkdtemp(dir=folder)))


if __name__ == "__main__":
    main()
