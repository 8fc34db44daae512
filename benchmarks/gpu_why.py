"""Times `netmon why` on NCCL jobs with planted faults, on a machine with one GPU. Each rank poses as a host.

As root, from the checkout: python -m benchmarks.gpu_why [JOB[,JOB]...]...  Jobs joined by commas run at the same time.
"""

import sys
import tempfile
import time
from pathlib import Path

from tests.lab.test_why import explain, traced_cluster

# A GPU that spins for a hung job would slow the others, so those that hang run apart.
RUNS = ("link-2-grid", "late-1-grid,hot-3-grid", "stuck-0-grid,stopped-2-grid,mismatch-1-flat")


def run(folder, names):
    with traced_cluster(folder, host_mbit=2000, uplink_mbit=10_000, queue="burst 256k latency 50ms") as cluster:

        def plant():
            time.sleep(20)
            for name in names:
                result = cluster.netmon("why", name)
                print(f"{name} before its fault: {result['verdict']}: {result['summary']}", flush=True)
                if name.startswith("link"):
                    cluster.network.shape_host(cluster.hosts[int(name.split("-")[1])], 300)

        for name, (seconds, result) in explain(cluster, folder, "nccl", names, plant).items():
            print(f"{name} after {seconds:.0f} s: {result['cause']}: {result['summary']}", flush=True)


if __name__ == "__main__":
    for together in sys.argv[1:] or RUNS:
        with tempfile.TemporaryDirectory() as scratch:
            run(Path(scratch), together.split(","))
