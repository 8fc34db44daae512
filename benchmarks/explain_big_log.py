"""Peak memory of `netmon explain` on a 1 GB log against a 10 MB one, and its time against a plain loop over lines.

Run: python benchmarks/explain_big_log.py [MEGABYTES]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CHANNEL = "gpu01:19639:20040 [7] NCCL INFO Channel {0:02}/0 : 8[0] -> 7[7] [receive] via NET/IB/{1}/GDRDMA\n"
COLLECTIVE = "gpu01:19639:20040 [7] NCCL INFO AllReduce: opCount {0:x} sendbuff 0x7f3a count 4096 datatype 7 op 0\n"
OTHER = "[2026-01-05 10:11:12,123] [INFO] [loader.py:88] read shard {0} of the training set in 0.{1} seconds\n"
STEP = " iteration {0}/ 99999999 | elapsed time per iteration (ms): {1}.0 | global batch size: 512 | lm loss: 2.5 |\n"


def write_log(path, megabytes):
    """A training job with NCCL_DEBUG=INFO: one line in 31 is a step."""
    between = "".join(line.format(n, n % 8) for n in range(10) for line in (CHANNEL, COLLECTIVE, OTHER))
    with path.open("w") as file:
        for step in range(megabytes * 10**6 // (len(between) + len(STEP))):
            file.write(between + STEP.format(step, 1990 + step % 21))


def explain(path):
    """Seconds and peak megabytes."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "netmon", "explain", str(path), "--node-counts", "2", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        [run] = json.load(process.stdout)["runs"]
        usage = os.wait4(process.pid, 0)[2]
    if abs(run["step_seconds"] - 2) > 0.002:
        raise SystemExit(f"misread: {run}")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def main():
    megabytes = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "train.log"
        write_log(path, 10)
        _, small_peak = explain(path)
        write_log(path, megabytes)
        seconds, peak = explain(path)
        started = time.perf_counter()
        with path.open() as file:
            steps = sum("per iteration" in line for line in file)
        plain_seconds = time.perf_counter() - started
    print(f"{megabytes} MB, {steps} steps: {peak:.0f} MB at the peak, {peak / small_peak:.2f} times that for 10 MB")
    print(f"{seconds:.1f} s, {seconds / plain_seconds:.1f} times a Python loop that looks for one string in each line")


if __name__ == "__main__":
    main()
